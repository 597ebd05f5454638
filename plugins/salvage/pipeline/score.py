"""From new rows to a published batch of scores."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from salvage.core.keys import Keys, identity_columns, is_among, row_keys
from salvage.core.parts import IngestedTable
from salvage.core.rows import gather, window_rows
from salvage.core.storage import Connections, token
from salvage.dataset import Dataset
from salvage.guard.evidence import Evidence
from salvage.guard.results import GuardResult
from salvage.guard.suite import Suite, load_suite
from salvage.ingest import ingest
from salvage.pipeline import describe_scoring
from salvage.pipeline.progress import report_progress
from salvage.store import registry, score_log
from salvage.store.attempt import Attempt, Skipped
from salvage.store.keys import load_keys
from salvage.store.publishing import require_intact
from salvage.store.scoring_records import Batch, Scores, ScoringPlan
from salvage.store.subsets import ROW, stored
from salvage.store.tables import load_table, save_table
from salvage.store.training_records import ModelCard, require_a_feature
from salvage.wording import some

if TYPE_CHECKING:
    from salvage.scoring.model import Model

TRAINED_ON = "trained_on"


def plan(attempt: Attempt, connections: Connections, settled_only: bool = False) -> ScoringPlan | Skipped:
    """Ingest, and find the rows that no batch has scored."""
    with attempt.stage("ingest"):
        if (card := registry.current(attempt.root)) is None:
            return attempt.save(Skipped(reason=f"no model of {attempt.dataset.name} is promoted yet"))
        require_intact(attempt.root, [card.file])
        attempt.save(load_suite(attempt.dataset.guards, "scores"), "scores")
        source = unlabelled(attempt.dataset)
        found = ingest(
            source,
            attempt.root,
            connections,
            settled_only=settled_only,
            allow_absent=True,
            text=card.text_columns,
            progress=report_progress,
        )
        attempt = attempt.with_settings(time=attempt.save(found).time)
        table = IngestedTable(attempt.root, found.table)
        require_a_feature(card.features, table.schema.names, source.title)
        return _find_new_rows(attempt, table, card)


def unlabelled(dataset: Dataset) -> Dataset:
    """Where and how the rows to score are read. They need not have a target."""
    conditions = {name: condition for name, condition in dataset.filter.items() if name != dataset.target}
    elsewhere = {"source": dataset.scoring.source, "query": None, "conn_id": None if dataset.query else dataset.conn_id}
    changes = elsewhere if dataset.scoring.source else {}
    return dataset.updated(target=None, labels=None, until=None, filter=conditions, **changes)


def score_shard(attempt: Attempt, shard: int) -> None:
    """One mapped task's share. `predict` does the shards that no task has done."""
    if not _ending(attempt):
        scoring = attempt.load(ScoringPlan)
        attempt.save(_score(attempt, scoring, shard), f"{scoring.after}-{shard}")


def predict(attempt: Attempt) -> None:
    if _ending(attempt):
        return
    with attempt.stage("predict"):
        scoring = attempt.load(ScoringPlan)
        shards = range(len(scoring.shards))
        shares = [attempt.find(Scores, f"{scoring.after}-{n}") or _score(attempt, scoring, n) for n in shards]
        attempt.save(Scores.merge(shares))


def guard(attempt: Attempt) -> None:
    from salvage.guard.validation import validate  # Great Expectations takes seconds to import

    if not attempt.is_done("predict"):
        predict(attempt)
    if _ending(attempt):
        return
    with attempt.stage("guard scores"):
        scoring, settings, files = attempt.load(ScoringPlan), attempt.dataset.scoring, attempt.load(Scores).files
        require_intact(attempt.root, files)
        most = settings.max_review_share
        parameters = settings.model_dump(mode="json") | {
            "planned_rows": scoring.rows,
            "min_share_above_floor": None if most is None else round(1 - most, 12),
            "absent_sensors": [f"no column {some(scoring.absent)}"] if scoring.absent else [],
        }
        checks = validate(attempt.load(Suite, "scores"), parameters, Evidence.of_files(attempt.root, files), "scores")
        attempt.save(GuardResult(checks=checks), "scores").raise_on_failure()


def publish(attempt: Attempt) -> Batch | Skipped:
    """Add the batch, after any stage that has not run. If another run was first, score only the rows that it left."""
    root, ledger = attempt.root, score_log.ledger(attempt.root)
    while not (ending := _ending(attempt)):
        scoring = attempt.load(ScoringPlan)
        if ledger.last() > scoring.after:
            if _ending(attempt):  # another try of this same task has just added it
                continue
            (root / f"scores/{attempt.id}").remove()
            with attempt.stage("ingest"):
                _find_new_rows(attempt, IngestedTable(root, scoring.table), _card(attempt, scoring))
        elif not attempt.is_done("guard scores"):
            guard(attempt)
        else:
            with attempt.stage("publish"), score_log.unless_overtaken(root, scoring.after):
                ledger.add(scoring.after + 1, _keep_files(attempt, scoring))
    attempt.save(ending)
    score_log.trim_watermark(root)
    (attempt.folder / "work").remove()
    return ending


def summary(attempt: Attempt) -> list[str]:
    result = attempt.find(GuardResult, "scores")
    warnings = [f"  Warning: {check}" for check in result.warnings] if result else []
    return [*describe_scoring.scored(attempt.find(Batch) or attempt.load(Scores)), *warnings]


def _ending(attempt: Attempt) -> Batch | Skipped | None:
    if skipped := attempt.find(Skipped):
        return skipped
    later = score_log.ledger(attempt.root).entries(attempt.load(ScoringPlan).after)
    return next((batch for batch in later if batch.attempt == attempt.id), None)


def _card(attempt: Attempt, scoring: ScoringPlan) -> ModelCard:
    return ModelCard.load(registry.card_file(attempt.root, scoring.model))


def _find_new_rows(attempt: Attempt, table: IngestedTable, card: ModelCard) -> ScoringPlan | Skipped:
    root, keys = attempt.root, row_keys(table, attempt.dataset)
    after, scored = score_log.scored_keys(root)
    is_new = ~is_among(keys, scored)
    if not is_new.any():
        return attempt.save(Skipped(reason=f"no row is new: all {table.rows:,} have been scored"))
    spans = zip(table.stored.parts, table.spans(), strict=True)
    require_intact(root, [part for part, span in spans if is_new[span.offset : span.offset + span.rows].any()])
    new = {ROW: np.arange(table.rows), "key": keys, TRAINED_ON: _trained_on(attempt, table, card, keys)}
    save_table(attempt.folder / "work/new.arrow", pa.table(new).filter(is_new))
    size, present = window_rows(table), set(table.schema.names)
    edges = sorted({shard[0].offset // size * size for shard in table.shards(attempt.dataset.cells_per_task)})
    scoring = ScoringPlan(
        model=card.id,
        table=table.stored,
        after=after,
        rows=is_new.sum(),
        absent=[name for name in card.features if name not in present],
        shards=[(start, stop) for start, stop in pairwise([*edges, table.rows]) if is_new[start:stop].any()],
    )
    return attempt.save(scoring)


def _trained_on(attempt: Attempt, table: IngestedTable, card: ModelCard, keys: Keys) -> pa.Array:
    """The model knows its rows by the roles that it was trained with. Without those columns, there is no telling."""
    then, now = Dataset.parse(card.settings), attempt.dataset
    if (then.time, then.id, then.group, then.target) != (now.time, now.id, now.group, now.target):
        if not set(identity_columns(then)) <= set(table.schema.names):
            return pa.nulls(table.rows, pa.bool_())
        keys = row_keys(table, then)
    return pa.array(is_among(keys, load_keys(attempt.root, [card.trained_on])))


def _score(attempt: Attempt, scoring: ScoringPlan, shard: int) -> Scores:
    from salvage.scoring.model import open_model  # a run with no new row need not load scikit-learn

    table, (start, stop) = IngestedTable(attempt.root, scoring.table), scoring.shards[shard]
    new = load_table(attempt.folder / "work/new.arrow")
    new = new[slice(*np.searchsorted(new[ROW].to_numpy(), [start, stop]))]
    file, shares, writer = attempt.folder / f"work/{shard:05}-{token()}.parquet", [], None
    model = open_model(attempt.root, _card(attempt, scoring))
    with ExitStack() as stack, threadpool_limits(1):  # as in training, tasks run side by side
        for scores in _scored(model, attempt.dataset, table, new):
            writer = writer or stack.enter_context(pq.ParquetWriter(file.path, scores.schema, filesystem=file.fs))
            writer.write_table(scores)
            shares.append(_summarize(scores))
            report_progress(scores[ROW][-1].as_py() + 1, table.rows)
    total = Scores.merge(shares)
    return total.model_copy(update={"files": [stored(attempt.root, file, total.rows)]})


def _scored(model: "Model", dataset: Dataset, table: IngestedTable, new: pa.Table) -> Iterator[pa.Table]:
    names, done, wanted = identity_columns(dataset), 0, np.zeros(table.rows, bool)
    wanted[new[ROW].to_numpy()] = True
    roles = gather(table, names, wanted) if names else pa.table({})
    for rows, answers in model.fitted.answer_rows(table, wanted, []):
        scores = model.describe(answers, dataset.scoring.floor).add_column(0, ROW, [rows])
        scores = scores.append_column(TRAINED_ON, new[TRAINED_ON].slice(done, len(rows)))
        for name in reversed(names):
            label = f"source_{name}" if name in scores.column_names else name
            scores = scores.add_column(0, label, roles[name].slice(done, len(rows)))
        done += len(rows)
        yield scores


def _summarize(scores: pa.Table) -> Scores:
    def counted(names: pa.Array) -> Counter[str]:
        return Counter({entry["values"]: entry["counts"] for entry in names.value_counts().to_pylist()})

    confidence = scores["confidence"].to_numpy()
    return Scores(
        files=[],
        rows=len(scores),
        review_rows=scores["review"].to_numpy().sum(),
        trained_rows=scores[TRAINED_ON].combine_chunks().true_count,
        mean_confidence=confidence.mean(),
        mean_weighted_confidence=scores["weighted_confidence"].to_numpy().mean(),
        confidence_counts=np.histogram(confidence, 20, (0, 100))[0].tolist(),
        answered_by=counted(scores["answered_by"]),
        missing=counted(scores["missing"].combine_chunks().flatten()),
    )


def _keep_files(attempt: Attempt, scoring: ScoringPlan) -> Batch:
    """Copy the guarded scores out of the attempt, which retention removes."""
    root, scores, folder = attempt.root, attempt.load(Scores), attempt.root / f"scores/{attempt.id}"
    for file in scores.files:
        source = root / file.path
        (kept := folder / source.name).make_parents()
        root.fs.cp_file(source.path, kept.path)
        file.path = kept.relative_to(root)
    require_intact(root, scores.files)
    keys = load_table(attempt.folder / "work/new.arrow")["key"].to_numpy()
    for written in *(root / file.path for file in scores.files), folder:
        written.sync()
    return Batch(
        **dict(scores),
        number=scoring.after + 1,
        attempt=attempt.id,
        model=scoring.model,
        published=datetime.now(UTC),
        floor=attempt.dataset.scoring.floor,
        watermark=score_log.raise_watermark(root, scoring.after, keys),
    )
