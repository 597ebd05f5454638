"""Rows that several files hold. Each stays once, where it first stands, and no guess drops a value."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import hashes, key_text, value_hashes
from salvage.core.tables import Column, Flags, Integers, is_text, observed_flags, plain, value_type, with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import moments, places_of, take_or_null
from salvage.ingest.transform.periods import find_overlaps
from salvage.ingest.transform.table import CachedTable, Cursor
from salvage.settings.source import Source

NOTED_PAIRS = 20
# Each holds a batch in memory while a part takes cells from it.
OPEN_FILES = 2
# A column with more values than this in one file is not suggested as the name of a machine.
MOST_MACHINES = 20


class DisagreementError(InputError):
    """Two files have different values for one cell."""


class Merge:
    """The merge of `files`, which are in time order. The first copy of a row is its home, and takes all its values.

    With `by_values`, the key does not tell one row from another, so only rows with equal values are the same.
    """

    def __init__(self, table: CachedTable, files: Sequence[Parsed], source: Source, by_values: bool) -> None:
        self.table = table.with_parts(file.part for file in files)
        self.files = files
        self.source = source
        self.by_values = by_values
        self.identity = table.key.columns + ([table.layout.tag] if table.layout else [])
        self.may_differ = {*table.key.columns, *table.calendar, *source.ignore}

    def parts(self, findings: Findings) -> list[Part]:
        """Return what is left of the files."""
        table = self.table
        rows = pl.concat(self._candidates())
        rows = self._with_turns(rows.filter(pl.col("file").min().over("key") < pl.col("file").max().over("key")))
        rows = rows.with_columns(home=pl.col("row").first().over("key", "turn"))
        rows = rows.with_columns(home_file=table.part_of(rows["home"].to_numpy()))
        repeats = rows.filter(pl.col("row") != pl.col("home"))
        findings.drop("in more than one file", len(repeats))
        pairs = repeats.group_by("home_file", "file").len().sort("home_file", "file")
        for home, file, count in pairs.tail(NOTED_PAIRS).rows():
            findings.notes.append(f"{self.files[home].name} and {self.files[file].name} share {count:,} row(s)")
        if len(repeats) and self.by_values:
            findings.notes.append("no role names the rows, so only equal ones are merged; for corrections, set time")
        keep = np.ones(table.rows, bool)
        keep[repeats["row"]] = False
        by_home = rows.filter(pl.col("home").is_duplicated()).partition_by("home_file", as_dict=True)
        parts = []
        for number, kept in enumerate(np.split(keep, table.offsets[1:-1])):
            if kept.all() and (number,) not in by_home:
                parts.append(table.parts[number])
            elif kept.any():
                parts.append(self._rewrite(number, kept, by_home.get((number,), rows.clear())))
        return parts

    def _candidates(self) -> Iterator[pl.DataFrame]:
        """Yield the `row`, `file` and `key` of the rows that lie in another file's period, or have only an id."""
        table = self.table
        numbers, before, after = find_overlaps(table, self.files)
        contested = table.select(self.identity).with_parts(table.parts[number] for number in numbers)
        for offset, batch in contested.open().batches():
            rows = offset + np.arange(len(batch))
            nth = contested.part_of(rows)
            files = numbers[nth]
            times = moments(batch, table.key.time)
            wanted = (times <= before[files]) | (times >= after[files])
            if table.key.id:
                wanted |= np.isnan(times) & observed_flags(batch[table.key.id])
            named = batch.filter(wanted)
            keys = table.key.hashes(named) + (hashes(named[table.layout.tag]) if table.layout else 0)
            rows += table.offsets[files] - contested.offsets[nth]
            yield pl.DataFrame({"row": rows[wanted], "file": files[wanted], "key": keys})

    def _with_turns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the `turn`, which tells apart the rows of a key that repeats inside a file.

        Such rows are matched by their values if one file holds them all, and else by their order.
        """
        table = self.table
        turn = pl.int_range(pl.len(), dtype=pl.UInt64)
        rows = rows.with_columns(turn=turn.over("key", "file"))
        if not (self.by_values and len(rows)) and not rows["turn"].max():
            return rows
        unclear = rows.filter((pl.col("turn").max().over("key") > 0) | self.by_values)
        common = set.intersection(*(set(table.columns_of(table.parts[number])) for number in unclear["file"].unique()))
        names = [name for name in common - self.may_differ if not table.schema.field(name).type.num_fields]
        pieces = Cursor(table.select(self.identity + names)).pieces(unclear["row"].to_numpy())
        values = np.concatenate([value_hashes({name: piece[name] for name in names}, len(piece)) for piece in pieces])
        unclear = unclear.with_columns(value=values).with_columns(pl.col("value") + turn.over("key", "file", "value"))
        has_all = (pl.col("value").n_unique() == pl.col("turn").max() + 1).over("key")
        by_value = unclear.filter(has_all | self.by_values).select("row", turn="value")
        return rows.update(by_value, on="row")

    def _rewrite(self, home: int, keep: Flags, copies: pl.DataFrame) -> Part:
        """Return the kept rows of a file, with all `copies` of them laid one over another, the newest last."""
        table = self.table
        start = table.offsets[home]
        layers: dict[int, Integers] = {}
        for number in sorted(copies["file"].unique(), key=lambda number: self.files[number].age):
            own = copies.filter(file=number)
            if number != home or layers:  # the home lies at the bottom already
                layers[number] = np.array([own["row"] - table.offsets[number], own["home"] - start])
        names = list(dict.fromkeys(name for number in layers for name in table.columns_of(table.parts[number])))
        cursor = lru_cache(OPEN_FILES)(lambda number: Cursor(table.select(names).with_parts([table.parts[number]])))

        def edit(offset: int, batch: pa.Table) -> pa.Table:
            merged = dict(zip(batch.column_names, map(plain, batch.columns), strict=True))
            for number, layer in layers.items():
                rows, homes = layer[:, (layer[1] >= offset) & (layer[1] < offset + len(batch))]
                places = places_of(homes, offset, len(batch))
                taken = pa.array(homes - offset)
                laid = cursor(number).take(rows)
                for name, cells in zip(names, laid.columns, strict=True) if len(rows) else ():
                    ours = merged[name].take(taken)
                    if ours.equals(cells):
                        continue
                    if self.source.overlap == "auto" and name not in self.may_differ:
                        for row in start + homes[_differ(ours, cells)]:
                            raise self._disagreement(name, copies.filter(home=row)["row"].to_numpy())
                    merged[name] = pc.coalesce(take_or_null(with_nulls(cells), places), merged[name])
            return pa.table(merged).filter(keep[offset : offset + len(batch)])

        rule = self.source.overlap, sorted(self.may_differ), [table.parts[number].file.checksum for number in layers]
        return table.rewrite(table.parts[home], edit, "merge", rule, keep, *layers.values(), also=names)

    def _disagreement(self, name: str, copies: Integers) -> DisagreementError:
        """Return the refusal for the copies of a row, which differ in this column."""
        table = self.table
        rows = Cursor(table.select([*self.identity, name])).take(copies)
        cells = rows[name]
        first = int(observed_flags(cells).argmax())
        second = int(_differ(cells, cells.take([first] * len(cells))).argmax())
        files = [self.files[number] for number in table.part_of(copies[[first, second]])]
        where = ", ".join(f"{column} {rows[column][0]}" for column in self.identity)
        groups = (f"add `group: {field.name}`" for field in table.schema if self._tells_apart(field, files))
        machine = next(
            groups, "put each machine's files in a folder such as machine=A, or name its column with `group`"
        )
        advice = "" if table.key.time else " If one id has several rows, name the `time` column."
        if table.has_clock and not table.time_type.tz:
            advice = " If the clocks went back at that time, set `timezone`."
        return DisagreementError(
            f"{files[0].name} and {files[1].name} disagree at {where}: {name!r} is {cells[first]} in one and "
            f"{cells[second]} in the other. If the newer file corrects the older, add `overlap: replace`. If they are "
            f"two machines, {machine}.{advice} To keep every row of every file, add `overlap: keep`."
        )

    def _tells_apart(self, field: pa.Field, files: list[Parsed]) -> bool:
        is_name = is_text(value_type(field.type)) or pa.types.is_integer(field.type)
        if self.source.group or field.name in self.identity or not is_name:
            return False
        columns = [key_text(self.table.select([field.name]).open(file.part).read()[0]) for file in files]
        ours, theirs = (set(column.unique()[: MOST_MACHINES + 1].to_pylist()) for column in columns)
        most = 1 if pa.types.is_integer(field.type) else MOST_MACHINES
        return ours.isdisjoint(theirs) and None not in ours | theirs and max(len(ours), len(theirs)) <= most


def disagree(table: CachedTable, first: Parsed, second: Parsed, source: Source) -> bool:
    """Tell whether two files have different values for one cell."""
    files = sorted([first, second], key=lambda file: file.part.start or 0)
    try:
        if len(find_overlaps(table, files)[0]):
            Merge(table, files, source.model_copy(update={"overlap": "auto"}), by_values=False).parts(Findings())
    except DisagreementError:
        return True
    return False


def _differ(ours: Column, theirs: Column) -> Flags:
    """Return where both have a value, and not the same."""
    both = observed_flags(ours) & observed_flags(theirs)
    if pa.types.is_nested(ours.type):
        return both & np.array([a != b for a, b in zip(ours.to_pylist(), theirs.to_pylist(), strict=True)])
    if is_text(value_type(ours.type)):  # a column of numbers in one file and words in another has both 20 and 20.0
        ours = key_text(ours)
        theirs = key_text(theirs)
    return both & np.asarray(pc.not_equal(ours, theirs).fill_null(False)) if both.any() else both
