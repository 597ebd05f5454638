"""Finding the rows to score: those without a score, and those whose inputs have changed since."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.grammar import parse_numbers
from salvage.core.keys import Keys, RowKey, is_among, key_text, key_time, row_keys, value_hashes
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, taken
from salvage.core.storage import Location, token
from salvage.core.tables import Column, Flags, observed_flags
from salvage.dataset import Dataset
from salvage.pipeline import unnamed_machines
from salvage.store import registry, score_log, watermark
from salvage.store.attempt import Attempt
from salvage.store.keys import last_of_each, load_keys, positions
from salvage.store.publishing import require_intact
from salvage.store.scoring_records import Batch, ScoringPlan, Upgrade
from salvage.store.subsets import ROW, read_files, write_table
from salvage.store.training_records import ModelCard
from salvage.training import keys_format1


@dataclass(frozen=True)
class KeyedTable:
    """An ingested table, and what its rows are known by."""

    table: IngestedTable
    key: RowKey
    dataset: Dataset

    @property
    def root(self) -> Location:
        return self.table.root

    @cached_property
    def keys(self) -> Keys:
        return row_keys(self.table, self.key, self.dataset.target)

    def flags(self, rows: Rows) -> Flags:
        flags = np.zeros(self.table.rows, bool)
        flags[rows] = True
        return flags


def input_hashes(table: IngestedTable, card: ModelCard, wanted: Flags) -> Keys:
    """Hash what the model reads of each wanted row. Labels, other columns and the files' types do not count."""
    hashes = np.zeros(table.rows, np.uint64)
    present = set(table.schema.names)
    features = [name for name in card.features if name in present]
    for rows, batch in taken(table, features, wanted) if features else ():
        cells = {name: _as_input(batch[name], card.features[name]) for name in features}
        hashes[rows] = value_hashes(cells, len(rows))
    return hashes[wanted]


def _as_input(column: Column, kind: str) -> Column:
    if kind == "category":
        return key_text(column)
    if not pa.types.is_floating(column.type):
        column = parse_numbers(column)
    # Single precision, so that the same reading from a CSV and from a Parquet file is equal.
    return column.cast(pa.float32(), safe=False)


def _inputs_by_model(rows: KeyedTable, numbers: Rows, models: Column) -> Keys:
    """Hash each of these rows, which are in order, for its own model."""
    hashes = np.zeros(len(numbers), np.uint64)
    for model in pc.unique(models).to_pylist():
        is_own = np.asarray(pc.equal(models, model))
        card = ModelCard.load(registry.card_file(rows.root, model))
        hashes[is_own] = input_hashes(rows.table, card, rows.flags(numbers[is_own]))
    return hashes


def current_watermark(rows: KeyedTable) -> watermark.Watermark:
    """Return the newest watermark. One of format 1 is upgraded first, by the rows of this table."""
    while (found := score_log.load_watermark(rows.root)) is None:
        _upgrade(rows, score_log.published(rows.root))
    return found


def unscored(rows: KeyedTable, scored: watermark.Watermark) -> tuple[Flags, Flags]:
    """Flag the rows that have no score, and those whose inputs have changed since they got one."""
    has_score = is_among(rows.keys, np.asarray(scored.entries["key"]))
    may_differ = has_score.copy()
    settled = set(score_log.ledger(rows.root).read(scored.after).parts) if scored.after else set()
    for part, span in zip(rows.table.stored.parts, rows.table.spans(), strict=True):
        if part.checksum in settled:
            may_differ[span.offset : span.offset + span.rows] = False
    numbers = np.flatnonzero(may_differ)
    entries = scored.entries.take(positions(rows.keys[numbers], scored.entries["key"]))
    before = np.asarray(entries["inputs"])
    differs = (_inputs_by_model(rows, numbers, entries["model"]) != before) & (before != watermark.UNKNOWN_INPUTS)
    return ~has_score, rows.flags(numbers[differs])


def _upgrade(rows: KeyedTable, batches: list[Batch]) -> None:
    """Store today's keys of the rows that batches of format 1 have scored. Their inputs are taken as they are now."""
    root = rows.root
    last = batches[-1]
    if last.key is not None:
        return  # another run has upgraded it, and added a batch
    pieces = [_scored_rows(rows, batch) for batch in batches]
    sizes = [batch.rows for batch in batches]
    numbers = np.repeat([batch.number for batch in batches], sizes)
    is_known = np.repeat([piece is not None for piece in pieces], sizes)
    keys = np.zeros(len(numbers), np.uint64)
    if is_known.any():
        known = [piece for piece in pieces if piece is not None]
        keys[is_known] = keys_format1.todays_keys(known, rows.table, rows.key, rows.dataset.target, rows.keys)

    # Where the stored rows cannot tell, the old watermark must. But it holds a time or an id without its partition.
    lacks_partitions = bool(rows.key.time or rows.key.id) and bool(set(rows.key.machine) - {rows.dataset.group})
    is_unsure = _is_unnamed(rows) if is_known.all() or lacks_partitions else np.ones(rows.table.rows, bool)
    unknown = [batch for batch, piece in zip(batches, pieces, strict=True) if piece is None and lacks_partitions]
    for model in {batch.model for batch in unknown}:
        own = [batch for batch in unknown if batch.model == model]
        card = ModelCard.load(registry.card_file(root, model))
        found = unnamed_machines.scored_rows(rows.table, rows.key, card, [read_files(root, one.files) for one in own])
        is_own = np.isin(numbers, [batch.number for batch in own])
        keys[is_own] = rows.keys[found]
        is_known[is_own] = found >= 0
    if is_unsure.any():
        is_unsure &= is_among(keys_format1.old_keys(rows.table, rows.dataset), load_keys(root, last.watermark))
    scored = np.concatenate([rows.keys[is_unsure], keys[is_known]])
    scored_in = np.concatenate([np.full(is_unsure.sum(), last.number), numbers[is_known]])
    stands = last_of_each(scored)
    scored = scored[stands]
    scored_in = scored_in[stands]
    models = pa.array([batch.model for batch in batches]).take(scored_in - 1)

    places = positions(rows.keys, scored)
    present = np.flatnonzero(places >= 0)
    inputs = np.full(len(scored), watermark.UNKNOWN_INPUTS)
    inputs[places[present]] = _inputs_by_model(rows, present, models.take(places[present]))
    file = score_log.upgrade_file(root, last.number)
    upgraded = {"batch": numbers, "key": pa.array(keys, mask=~is_known)}
    if rows.key.time:
        today = positions(keys, rows.keys)
        upgraded["time"] = key_time(rows.table.read(rows.key.time), rows.key.time).take(pa.array(today, mask=today < 0))
    tables = {
        "batches": pa.table(upgraded),
        "watermark": watermark.entries(scored, inputs, pa.array(scored_in), models),
    }
    stored = {name: write_table(root, file.parent / f"{name}-{token()}.parquet", tables[name]) for name in tables}
    for written in stored.values():
        (root / written.path).sync()
    upgrade = Upgrade(key=rows.key, batches=stored["batches"], watermark=[stored["watermark"]])
    if not file.create(upgrade.to_bytes()):
        for written in stored.values():
            (root / written.path).remove()


def _scored_rows(rows: KeyedTable, batch: Batch) -> pa.Table | None:
    """Return what the rows of a batch of format 1 are known by: from its scores, or else from its ingested table."""
    names = keys_format1.identifying_columns(rows.table, rows.key, rows.dataset.target)
    require_intact(rows.root, batch.files)
    scores = read_files(rows.root, batch.files)
    roles = scores.column_names[: scores.column_names.index(ROW)]
    if set(names) <= set(roles):
        return scores.select(names)
    plan = Attempt(rows.root, batch.attempt).find(ScoringPlan)
    if plan is None:
        return None
    old = IngestedTable(rows.root, plan.table)
    return keys_format1.stored_rows(old, names, np.isin(np.arange(old.rows), scores[ROW]))


def _is_unnamed(rows: KeyedTable) -> Flags:
    """Flag the rows that lack the time and the id which others are known by."""
    names = [*rows.key.time[:1], *filter(None, [rows.key.id])]
    if not names:
        return np.zeros(rows.table.rows, bool)
    return ~np.logical_or.reduce([observed_flags(column) for column in rows.table.read(names).columns])
