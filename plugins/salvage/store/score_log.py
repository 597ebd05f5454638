"""The published batches of scores. They are only ever added to, and a row's newest score is the one that stands."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import RowKey, is_among, key_text, mix
from salvage.core.parts import conform
from salvage.core.records import StoredFile
from salvage.core.storage import Connections, Location, Place
from salvage.core.tables import Column, is_number, is_text
from salvage.errors import InputError
from salvage.store import watermark
from salvage.store.attempt import Attempt
from salvage.store.keys import last_of_each, load_keys
from salvage.store.ledger import Ledger
from salvage.store.publishing import require_intact
from salvage.store.scoring_records import Batch, Upgrade
from salvage.store.subsets import ROW, read_files, to_pandas

if TYPE_CHECKING:
    import pandas as pd

KEY = "_key"
BATCH = "_batch"
TRAINED_ON = "trained_on"
SEPARATOR = ", "
"""Between the names in one cell."""
_WORK = "scores/work"
_WORK_LIFETIME = timedelta(days=1)
"""An unfinished attempt that is younger than this may still be running."""


def ledger(root: Location) -> Ledger[Batch]:
    return Ledger(root / "scores/batches", Batch)


def published(root: Location) -> list[Batch]:
    """Oldest first."""
    return ledger(root).entries()


def newest(root: Location) -> Batch | None:
    number = ledger(root).last()
    return ledger(root).read(number) if number else None


def work_folder(attempt: Attempt) -> Location:
    """Where an attempt keeps its scores until they are published."""
    return attempt.root / f"{_WORK}/{attempt.id}"


def batch_folder(attempt: Attempt, number: int) -> Location:
    return attempt.root / f"scores/{number:08}-{attempt.id}"


def upgrade_file(root: Location, number: int) -> Location:
    """The `Upgrade` that covers the batches up to this one."""
    return root / f"scores/upgrades/{number:08}.json"


def newest_upgrade(root: Location) -> Upgrade | None:
    files = [file for file in upgrade_file(root, 0).parent.children() if file.name.endswith(".json")]
    return Upgrade.load(files[-1]) if files else None


def stored_files(root: Location) -> list[StoredFile]:
    batches = published(root)
    files = [file for batch in batches for file in [*batch.files, batch.replaces] if file]
    upgrade = newest_upgrade(root)
    if upgrade:
        files += [upgrade.batches, *upgrade.watermark]
    return files + (batches[-1].watermark if batches else [])


def watermark_files(root: Location, number: int) -> list[StoredFile] | None:
    """Return the watermark after this batch, or None if the batch has format 1 and has not been upgraded."""
    if not number:
        return []
    batch = ledger(root).read(number)
    if batch.key is not None:
        return batch.watermark
    upgrade = Upgrade.find(upgrade_file(root, number))
    return upgrade.watermark if upgrade else None


def load_watermark(root: Location) -> watermark.Watermark | None:
    """Return the newest watermark, or None if it has format 1."""
    while True:
        number = ledger(root).last()
        with unless_overtaken(root, number):
            files = watermark_files(root, number)
            return None if files is None else watermark.Watermark(number, watermark.load(root, files))


@contextmanager
def unless_overtaken(root: Location, number: int) -> Iterator[None]:
    """Give up work that builds on this batch if it fails once a later one exists, which may have removed its files."""
    try:
        yield
    except (InputError, OSError):
        if ledger(root).last() == number:
            raise


def remove_leftovers(root: Location) -> None:
    """Remove what no batch can name any more: replaced watermarks, and the files of runs that were killed or beaten.

    Files that are numbered past the last batch may be about to be named, so they stay.
    """
    batch = newest(root)
    if batch:
        ledger(root).folder.sync()  # or a power cut could undo the batch that made the files needless
        named = {file.path for file in batch.watermark}
        for files in _by_number(root / watermark.FOLDER, batch.number).values():
            for file in files:
                if file.relative_to(root) not in named:
                    file.remove()
        _remove_unpublished(root, batch.number)
    upgrade = newest_upgrade(root) if batch and batch.key is not None else None
    if upgrade:
        named = {file.path for file in [upgrade.batches, *upgrade.watermark]}
        for file in upgrade_file(root, 0).parent.children():
            if file.name.endswith(".parquet") and file.relative_to(root) not in named:
                file.remove()
    for folder in (root / _WORK).children():
        if Attempt.is_id(folder.name) and datetime.now(UTC) - Attempt(root, folder.name).started > _WORK_LIFETIME:
            folder.remove()


def _remove_unpublished(root: Location, last: int) -> None:
    for number, folders in _by_number(root / "scores", last).items():
        # The batch's own folder is always there, so a single one needs no look. Format 1 did not number its own.
        if len(folders) > 1:
            own = batch_folder(Attempt(root, ledger(root).read(number).attempt), number)
            for folder in folders:
                if folder != own and Attempt.is_id(folder.name.partition("-")[2]):
                    folder.remove()


def _by_number(folder: Location, last: int) -> dict[int, list[Location]]:
    found = defaultdict(list)
    for child in folder.children():
        number = child.name.partition("-")[0]
        if number.isdecimal() and 0 < int(number) <= last:
            found[int(number)].append(child)
    return found


def key_columns(key: RowKey, rows: pa.Table) -> dict[str, Column]:
    """Return the key's columns in the types that every batch has. A time of day stays beside its date, as text."""
    cells = key.cells(rows)
    return {name: cells[name] if name in cells.column_names else key_text(rows[name]) for name in key.columns}


def read_batches(root: Location, batches: list[Batch]) -> Iterator[pa.Table]:
    """Yield all the scores of each batch, checked against their checksums. Those of format 1 come in today's form."""
    require_intact(root, [file for batch in batches for file in batch.files])
    upgrade = newest_upgrade(root) if any(batch.key is None for batch in batches) else None
    upgraded = None
    if upgrade:
        require_intact(root, [upgrade.batches])
        upgraded = read_files(root, [upgrade.batches])
    for batch in batches:
        scores = read_files(root, batch.files)
        if batch.key is None:
            scores = _from_format_1(scores, batch.number, upgrade, upgraded)
        yield scores.append_column(BATCH, pa.repeat(batch.number, batch.rows))


def _from_format_1(scores: pa.Table, number: int, upgrade: Upgrade | None, upgraded: pa.Table | None) -> pa.Table:
    columns = dict(zip(scores.column_names, scores.columns, strict=True))
    for name in "missing", "filled":
        columns[name] = pc.binary_join(columns[name], SEPARATOR)
    # A score whose row is not known gets a key of its own, so it always stands.
    keys = pa.array(mix(np.arange(len(scores), dtype=np.uint64) + np.uint64(number << 32)))
    if upgrade and upgraded:
        known = upgraded.filter(pc.equal(upgraded["batch"], number))
        keys = pc.coalesce(known["key"], keys) if len(known) else keys
        time = upgrade.key.time[0] if upgrade.key.time else None
        # Format 1 kept epoch seconds and the like as numbers.
        if time in columns and len(known) and is_number(columns[time].type) and not known["time"].null_count:
            columns[time] = known["time"]
        for name in upgrade.key.series:
            if name in scores.column_names[: scores.column_names.index(ROW)]:
                columns[name] = key_text(columns[name])
    return pa.table(columns | {KEY: np.asarray(keys).view(np.int64)})


def read_scores(root: Location, after: int = 0, replaced: bool = False) -> pa.Table | None:
    """Return the scores of the batches past `after`, or None if there is no such batch. See `load_scores`."""
    batches = ledger(root).entries(after)
    if not batches:
        return None
    scores = _stacked(list(read_batches(root, batches)))
    if replaced:
        return scores
    keys = np.asarray(scores[KEY]).view(np.uint64)
    stands = last_of_each(keys)
    for batch in batches:
        if batch.replaces:
            stands &= ~(is_among(keys, load_keys(root, [batch.replaces])) & (np.asarray(scores[BATCH]) < batch.number))
    return scores if stands.all() else scores.filter(stands)


def _stacked(tables: list[pa.Table]) -> pa.Table:
    """Stack batches whose columns differ, as they do when the roles or the target change, and in format 1."""
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    for table in reversed(tables):
        for field in table.schema:
            types[field.name].add(field.type)
    schema = pa.schema({name: _common_type(kinds - {pa.null()}) for name, kinds in types.items()})
    aligned = []
    for table in tables:
        for position, field in enumerate(table.schema):
            if schema.field(field.name).type == pa.string() and not is_text(field.type):
                table = table.set_column(position, field.name, key_text(table[position]))
        aligned.append(conform(table, schema))
    return pa.concat_tables(aligned)


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if kinds and all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
        return pa.timestamp("us", "UTC" if any(getattr(kind, "tz", None) for kind in kinds) else None)
    if kinds and all(map(pa.types.is_integer, kinds)):
        return next(iter(kinds)) if len(kinds) == 1 else pa.int64()
    if kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.float64()
    return pa.bool_() if kinds == {pa.bool_()} else pa.string()


def load_scores(out_dir: Place, after: int = 0, *, replaced: bool = False) -> "pd.DataFrame":
    """Return the standing score of each row, checked against the checksums.

    Args:
        out_dir: The Dataset's output folder.
        after: Read only the batches past this number. `_batch` holds each score's number.
        replaced: Also return the scores that a later one of the same row (`_key`) has replaced.

    Example:
        >>> scores = salvage.load_scores("salvaged")
        >>> to_review = scores.loc[scores.review, ["prediction", "review_reason"]]
    """
    root = Connections().locate(out_dir)
    scores = read_scores(root, after, replaced)
    if scores is None:
        raise InputError(f"{root} holds no published scores" + (f" after batch {after}" if after else ""))
    return to_pandas(scores)
