"""From new rows to a published batch of scores."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from salvage.core.keys import row_keys
from salvage.core.parts import IngestedTable
from salvage.core.records import StoredFile
from salvage.core.rows import gather, window_rows
from salvage.core.storage import Connections, Location, token
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.guard.results import GuardResult
from salvage.guard.suite import load_suite, users_own
from salvage.ingest import Ingested, ingest
from salvage.pipeline import describe_scoring, live_accuracy, scoring_guards
from salvage.pipeline.changed_history import with_changed_history
from salvage.pipeline.new_rows import KeyedTable, current_watermark, input_hashes, unscored
from salvage.pipeline.progress import report_progress
from salvage.pipeline.retention import prune_after_scoring
from salvage.pipeline.second_pass import moved_to_second_pass
from salvage.store import registry, score_log, watermark
from salvage.store.attempt import Attempt, Skipped
from salvage.store.keys import save_keys
from salvage.store.manifest import Manifest
from salvage.store.publishing import require_intact
from salvage.store.score_log import KEY, TRAINED_ON
from salvage.store.scoring_records import Batch, LiveAccuracy, Scores, ScoringPlan, SensorReport
from salvage.store.subsets import ROW, stored
from salvage.store.tables import load_table, save_table
from salvage.store.training_records import ModelCard, require_a_feature
from salvage.training.trained_rows import trained_flags

if TYPE_CHECKING:
    from salvage.scoring.model import Model

log = logging.getLogger(__name__)


def plan(attempt: Attempt, connections: Connections, settled_only: bool = False) -> ScoringPlan | Skipped:
    """Ingest, take in the new labels, and find the rows that have no score or whose inputs have changed."""
    dataset = attempt.dataset
    with attempt.stage("ingest"):
        card = registry.current(attempt.root)
        if card is None:
            return attempt.save(Skipped(reason=f"no model of {dataset.name} is promoted yet"))
        require_intact(attempt.root, [card.file])
        attempt.save(load_suite(dataset.guards, "scores"), "scores")
        attempt.save(users_own(dataset.guards, "source"), "source")
        ingested = attempt.save(_ingest(attempt, connections, card, settled_only))
        moved = moved_to_second_pass(_keyed_table(attempt), attempt.folder / "second-pass.parquet")
        if moved:
            ingested.table = moved
            ingested.notes.append("The rows are read as the second pass of the hour that the clocks repeat")
            attempt.save(ingested)
        rows = _keyed_table(attempt)
        require_a_feature(card.features, rows.table.schema.names, unlabelled(dataset).title)
        score_log.remove_leftovers(attempt.root)
        ending = _find_new_rows(attempt, rows, card)
        live_accuracy.update(rows)
        return ending


def unlabelled(dataset: Dataset) -> Dataset:
    """Return where and how the rows to score are read, without their labels."""
    return _scoring_source(dataset).updated(target=None, labels=None)


def _scoring_source(dataset: Dataset) -> Dataset:
    changes = {}
    if dataset.scoring.source:
        conn_id = None if dataset.query else dataset.conn_id
        changes = {"source": dataset.scoring.source, "query": None, "conn_id": conn_id}
    conditions = {name: condition for name, condition in dataset.filter.items() if name != dataset.target}
    return dataset.updated(until=None, filter=conditions, **changes)


def _ingest(attempt: Attempt, connections: Connections, card: ModelCard, settled_only: bool) -> Ingested:
    """Read the rows with their labels. Labels that cannot be read do not hold up scoring: preparing reports them."""

    def read(source: Dataset) -> Ingested:
        return ingest(
            source,
            attempt.root,
            connections,
            settled_only=settled_only,
            allow_absent=True,
            whole_history=True,  # `window` limits what is learnt from, not what is scored
            text=card.text_columns,
            progress=report_progress,
        )

    if attempt.dataset.target is None:
        return read(unlabelled(attempt.dataset))
    try:
        return read(_scoring_source(attempt.dataset))
    except InputError as error:
        labels_error = error
    ingested = read(unlabelled(attempt.dataset))
    log.warning("Scoring without the labels: %s", labels_error)
    return ingested


def score_shard(attempt: Attempt, shard: int) -> None:
    """Do one mapped task's share. `predict` does the shards that no task has done."""
    if not _ending(attempt):
        scoring = attempt.load(ScoringPlan)
        attempt.save(_score(attempt, scoring, _model(attempt, scoring), shard), f"{scoring.after}-{shard}")


def predict(attempt: Attempt) -> None:
    """Score the new rows, and compare their sensors with the training rows."""
    if _ending(attempt):
        return
    from salvage.scoring import summaries

    with attempt.stage("predict"):
        scoring = attempt.load(ScoringPlan)
        model = _model(attempt, scoring)
        shares = [
            attempt.find(Scores, f"{scoring.after}-{shard}") or _score(attempt, scoring, model, shard)
            for shard in range(len(scoring.shards))
        ]
        scores = summaries.merge(shares)
        scores.rescored_rows = scoring.rescored_rows
        scores.sensors = attempt.save(_sensor_report(attempt, scoring, model)).sensors
        attempt.save(scores)


def guard(attempt: Attempt) -> None:
    """Run the user's own `source` suite on the rows, and the `scores` suite on their scores."""
    if not attempt.is_done("predict"):
        predict(attempt)
    if _ending(attempt):
        return
    with attempt.stage("guard scores"):
        rows = _keyed_table(attempt)
        scoring_guards.guard_rows(attempt, rows.table, rows.flags(_new_rows(attempt)[ROW].to_numpy()))
        scoring_guards.guard_scores(attempt)


def publish(attempt: Attempt) -> Batch | Skipped:
    """Add the batch, after any stage that has not run. If another run was first, score only the rows that it left."""
    root = attempt.root
    ledger = score_log.ledger(root)
    while (ending := _ending(attempt)) is None:
        scoring = attempt.load(ScoringPlan)
        if ledger.last() > scoring.after:
            if _ending(attempt):  # another try of this same task has just added it
                continue
            with attempt.stage("ingest"):
                _find_new_rows(attempt, _keyed_table(attempt), _card(attempt, scoring))
        elif not attempt.is_done("guard scores"):
            guard(attempt)
        else:
            with attempt.stage("publish"), score_log.unless_overtaken(root, scoring.after):
                ledger.add(scoring.after + 1, _keep_files(attempt, scoring))
    attempt.save(ending)
    score_log.remove_leftovers(root)
    score_log.work_folder(attempt).remove()
    if isinstance(ending, Batch):
        live_accuracy.update(_keyed_table(attempt))  # for rows that came with their labels
    prune_after_scoring(attempt)
    return ending


def summary(attempt: Attempt) -> list[str]:
    """Describe the attempt's scores in a few lines."""
    lines = describe_scoring.scored(attempt.find(Batch) or attempt.load(Scores))
    lines += describe_scoring.accuracy(LiveAccuracy.of(attempt.root).of_model(attempt.load(ScoringPlan).model))
    for scope in "source", "scores":
        result = attempt.find(GuardResult, scope)
        lines += [f"  Warning: {check}" for check in result.warnings] if result else []
    return lines


def _ending(attempt: Attempt) -> Batch | Skipped | None:
    skipped = attempt.find(Skipped)
    if skipped:
        return skipped
    later = score_log.ledger(attempt.root).entries(attempt.load(ScoringPlan).after)
    return next((batch for batch in later if batch.attempt == attempt.id), None)


def _card(attempt: Attempt, scoring: ScoringPlan) -> ModelCard:
    return ModelCard.load(registry.card_file(attempt.root, scoring.model))


def _model(attempt: Attempt, scoring: ScoringPlan) -> "Model":
    from salvage.scoring.model import open_model  # a run with no new row need not load SciPy

    return open_model(attempt.root, _card(attempt, scoring), attempt.dataset.scoring.floor)


def _keyed_table(attempt: Attempt) -> KeyedTable:
    ingested = attempt.load(Ingested)
    table = IngestedTable(attempt.root, ingested.table)
    return KeyedTable(table, ingested.row_key, ingested.with_roles(attempt.dataset))


def _previous(root: Location, after: int) -> Batch | None:
    return score_log.ledger(root).read(after) if after else None


def _new_rows_file(attempt: Attempt) -> Location:
    return score_log.work_folder(attempt) / "new.arrow"


def _new_rows(attempt: Attempt) -> pa.Table:
    return load_table(_new_rows_file(attempt))


def _find_new_rows(attempt: Attempt, rows: KeyedTable, card: ModelCard) -> ScoringPlan | Skipped:
    root = attempt.root
    table = rows.table
    scored = current_watermark(rows)
    is_unscored, has_changed = unscored(rows, scored)
    if not (is_unscored | has_changed).any():
        return attempt.save(Skipped(reason=f"no row is new: all {table.rows:,} have been scored"))
    has_changed |= with_changed_history(rows, scored, is_unscored | has_changed)
    is_new = is_unscored | has_changed
    spans = zip(table.stored.parts, table.spans(), strict=True)
    require_intact(root, [part for part, span in spans if is_new[span.offset : span.offset + span.rows].any()])

    trained = trained_flags(root, card, table, rows.key, rows.keys)
    new = {
        ROW: np.flatnonzero(is_new),
        "key": rows.keys[is_new],
        "inputs": input_hashes(table, card, is_new),
        TRAINED_ON: pa.nulls(int(is_new.sum()), pa.bool_()) if trained is None else trained[is_new],
    }
    previous = _previous(root, scored.after)
    if previous and previous.key not in (None, rows.key) and set(previous.key.columns) <= set(table.schema.names):
        new["earlier_key"] = row_keys(table, previous.key, rows.dataset.target)[is_new]
    save_table(_new_rows_file(attempt), pa.table(new))

    size = window_rows(table)
    edges = sorted({shard[0].offset // size * size for shard in table.shards(attempt.dataset.cells_per_task)})
    vanished = {change.column for change in attempt.load(Ingested).schema_changes if change.change == "vanished"}
    present = set(table.schema.names) - vanished
    scoring = ScoringPlan(
        model=card.id,
        table=table.stored,
        key=rows.key,
        after=scored.after,
        rows=is_new.sum(),
        rescored_rows=has_changed.sum(),
        absent=[name for name in card.features if name not in present],
        shards=[(start, stop) for start, stop in pairwise([*edges, table.rows]) if is_new[start:stop].any()],
    )
    return attempt.save(scoring)


def _score(attempt: Attempt, scoring: ScoringPlan, model: "Model", shard: int) -> Scores:
    from salvage.scoring import summaries

    rows = _keyed_table(attempt)
    new = _new_rows(attempt)
    start, stop = np.searchsorted(new[ROW].to_numpy(), scoring.shards[shard])
    file = score_log.work_folder(attempt) / f"{shard:05}-{token()}.parquet"
    shares = []
    writer = None
    with ExitStack() as stack, threadpool_limits(1):  # as in training, tasks run side by side
        for scores, share in _scored(model, rows, new[start:stop]):
            writer = writer or stack.enter_context(pq.ParquetWriter(file.path, scores.schema, filesystem=file.fs))
            writer.write_table(scores)
            shares.append(share)
            report_progress(scores[ROW][-1].as_py() + 1, rows.table.rows)
    total = summaries.merge(shares)
    total.files = [stored(attempt.root, file, total.rows)]
    return total


def _scored(model: "Model", rows: KeyedTable, new: pa.Table) -> Iterator[tuple[pa.Table, Scores]]:
    """Yield the scores of these new rows piece by piece, as they are stored, each piece with its figures."""
    from salvage.scoring import summaries

    wanted = rows.flags(new[ROW].to_numpy())
    key_columns = {}
    if rows.key.columns:
        key_columns = score_log.key_columns(rows.key, gather(rows.table, rows.key.columns, wanted))
    done = 0
    for window in model.windows(rows.table, wanted):
        own = slice(done, done + len(window.rows))
        done = own.stop
        scored = model.score_columns(window.columns, window.own, window.history)
        scores = scored.table.add_column(0, ROW, [window.rows])
        scores = scores.append_column(TRAINED_ON, new[TRAINED_ON][own])
        scores = scores.append_column(KEY, [new["key"][own].to_numpy().view(np.int64)])
        taken = {*scores.column_names, score_log.BATCH}
        names = [f"source_{name}" if name in taken else name for name in key_columns]
        for position, column in enumerate(key_columns.values()):
            scores = scores.add_column(position, names[position], column[own])
        yield scores, summaries.summarize(scored, scores, names)


def _sensor_report(attempt: Attempt, scoring: ScoringPlan, model: "Model") -> SensorReport:
    from salvage.scoring.monitoring import Monitor, NewReadings

    rows = _keyed_table(attempt)
    run = Manifest.find(Manifest.location(attempt.root, _card(attempt, scoring).run))
    new = NewReadings.read(model, rows.table, rows.flags(_new_rows(attempt)[ROW].to_numpy()))
    known = {*(run.features if run else model.features), *rows.key.columns, *rows.dataset.role_columns}
    return Monitor(model, rows.table, new, scoring.absent, known, _previous(attempt.root, scoring.after)).report()


def _keep_files(attempt: Attempt, scoring: ScoringPlan) -> Batch:
    """Copy the guarded scores to where the batch will name them."""
    root = attempt.root
    number = scoring.after + 1
    scores = attempt.load(Scores)
    new = _new_rows(attempt)
    folder = score_log.batch_folder(attempt, number)
    for file in scores.files:
        source = root / file.path
        kept = folder / source.name
        kept.make_parents()
        root.fs.cp_file(source.path, kept.path)
        file.path = kept.relative_to(root)
    require_intact(root, scores.files)
    replaces: StoredFile | None = None
    if "earlier_key" in new.column_names:
        replaces = save_keys(root, folder, new["earlier_key"].to_numpy())
    for file in filter(None, [*scores.files, replaces]):
        (root / file.path).sync()
    folder.sync()
    sensors = attempt.load(SensorReport)
    batches = pa.repeat(number, len(new))
    entries = watermark.entries(new["key"], new["inputs"], batches, pa.repeat(scoring.model, len(new)))
    return Batch(
        **dict(scores),
        number=number,
        attempt=attempt.id,
        model=scoring.model,
        published=datetime.now(UTC),
        floor=attempt.dataset.scoring.floor,
        key=scoring.key,
        replaces=replaces,
        parts=[part.checksum for part in scoring.table.parts],
        faults=sensors.open_faults,
        machines=sensors.machines,
        watermark=watermark.extend(root, score_log.watermark_files(root, scoring.after) or [], entries, number),
    )
