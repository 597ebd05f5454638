"""Rows that several files hold. Each stays once, where it first stands, with the newest file's values.

Losing a row is worse than repeating one. So rows are taken for the same only where their time, id and group say so
beyond doubt; in doubt, only if all their cells are equal.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from salvage.core.parts import BATCH_CELLS
from salvage.core.tables import Flags, is_number
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache
from salvage.ingest.cache.schema import sensor_columns, types_of
from salvage.ingest.read.convert import holds_text
from salvage.ingest.transform.columns import Codes, Floats, codes_of, moments, numbers, place_in_run, starts, time_type
from salvage.ingest.transform.likeness import unrelated

HOUR = 3_600_000_000
COMPARED_COLUMNS = 100
_PIECE = re.compile(r"(.*/)?part[-._]?\d[^/]*\.parquet")
# Times without a zone may come from any zone. These hold each hour that is repeated in the populous ones.
_CHANGING_CLOCKS = ("Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York", "Australia/Sydney")


@dataclass(frozen=True)
class Identity:
    """What tells one row from another."""

    time: list[str]
    keys: list[str]
    declared: bool
    """False where the time column is only inferred, so that it proves nothing."""
    one_machine: bool
    """Whether files may be taken to revise one another, however little their readings have in common."""
    measured: Sequence[str | None]
    """Columns that never name a machine."""
    timezone: str | None


@dataclass
class Rows:
    """Rows that may repeat one another, in the table's order. Those with equal codes have not been told apart."""

    file: Codes
    row: Codes
    time: Floats
    code: Codes

    def where(self, flags: Flags) -> "Rows":
        return Rows(self.file[flags], self.row[flags], self.time[flags], self.code[flags])

    def any(self, flags: Flags) -> Flags:
        """Whether each row's code is that of a flagged row."""
        return (np.bincount(self.code, flags) > 0)[self.code]

    def differ(self, values: Codes) -> Flags:
        """Whether the values differ among the rows of each row's code."""
        sample = np.zeros(self.code.max(initial=0) + 1, values.dtype)
        sample[self.code] = values
        return self.any(values != sample[self.code])

    def shared(self) -> "Rows":
        return self.where(self.differ(self.file))

    def by_file(self) -> Iterator[tuple[int, Codes]]:
        edges = np.flatnonzero(starts(self.file))
        return zip(self.file[edges].tolist(), np.split(self.row, edges[1:]), strict=bool(len(edges)))


@dataclass
class Overlaps:
    """Row `row` of file `file` repeats row `home_row` of the earlier file `home`."""

    file: Codes
    row: Codes
    home: Codes
    home_row: Codes
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Files:
    cache: Cache
    schema: pa.Schema
    files: Sequence[Parsed]

    def read(self, number: int, names: Sequence[str]) -> pa.Table:
        schema = pa.schema([self.schema.field(name) for name in names])
        return self.cache.table(schema, [self.files[number].part]).read()

    def columns(self, rows: Rows, names: Sequence[str]) -> Iterator[tuple[str, pa.ChunkedArray]]:
        largest = max(len(rows.row), *(file.part.file.rows for file in self.files))
        step = max(1, BATCH_CELLS // largest)
        for first in range(0, len(names) if len(rows.row) else 0, step):
            some = names[first : first + step]
            table = pa.concat_tables(self.read(number, some).take(wanted) for number, wanted in rows.by_file())
            yield from zip(some, table.columns, strict=True)

    def cells(self, rows: Rows, names: Sequence[str]) -> Iterator[tuple[str, Codes]]:
        """Each column's values as codes. Where a file lacks the column, its rows agree with the others."""
        for name, column in self.columns(rows, names):
            values = codes_of(column)
            held = np.array([name in types_of(file.part) for file in self.files])[rows.file]
            sample = np.zeros(rows.code.max() + 1, np.int64)
            sample[rows.code[held]] = values[held]
            yield name, np.where(held, values, sample[rows.code])


def find_overlaps(cache: Cache, schema: pa.Schema, files: Sequence[Parsed], identity: Identity) -> Overlaps | None:
    """`files` are in time order."""
    table = _Files(cache, schema, files)
    if not (contested := _contested(table, identity)):
        return None
    rows, crowded = contested
    others = [f.name for f in schema if f.name not in identity.time + identity.keys and not pa.types.is_nested(f.type)]
    notes = []
    for name, values in _machine_columns(table, rows, others, crowded, identity).items():
        rows.code, crowded = codes_of(rows.code, values), np.zeros_like(crowded)
        notes.append(
            f"rows of one time that differ in {name!r} are all kept; make it the group, "
            "or list it under ignore if such rows correct one another"
        )
    rows = rows.shared()
    doubtful = _doubtful(table, rows, crowded, identity)
    foreign = _foreign(table, rows, others, identity) & ~doubtful
    if foreign.any():
        first, second = (files[number].name for number in np.unique(rows.file[rows.code == rows.code[foreign][0]])[:2])
        notes.append(
            f"{first} and {second} have the same times but other readings, as different machines do, so all rows are "
            "kept; name the machine, as in folders machine=A, or set overlap: replace if they correct one another"
        )
    only_if_equal = doubtful | foreign
    unsure = rows.where(only_if_equal)
    code = unsure.code
    for _, values in table.cells(unsure, others):
        code = codes_of(code, values)
        if not replace(unsure, code=code).differ(unsure.file).any():
            break
    if differing := np.count_nonzero(~replace(unsure, code=code).differ(unsure.file) & doubtful[only_if_equal]):
        way_out = "set id or group" if identity.declared else "set time"
        notes.append(
            f"{differing:,} rows repeat a time of another file but differ, and are kept; for corrections, {way_out}"
        )
    rows.code[only_if_equal] = rows.code.max(initial=0) + 1 + code
    return _pair(rows, notes)


def _contested(table: _Files, identity: Identity) -> tuple[Rows, Flags] | None:
    """The rows whose keys are in several files, and the files in which the keys mostly repeat."""
    names = list(dict.fromkeys(identity.time + identity.keys))
    # The pieces that Spark, Dask or Arrow write are one table, whose rows are all meant.
    if not names or all(_PIECE.fullmatch(file.name) for file in table.files):
        return None
    extents = [(file.part.start, file.part.end) if identity.time else (0.0, 0.0) for file in table.files]
    spans = {n: (start, end) for n, (start, end) in enumerate(extents) if start is not None and end is not None}
    reached = accumulate((end for _, end in spans.values()), max, initial=-np.inf)
    following = [*(start for start, _ in spans.values()), np.inf][1:]
    crowded, found, keys = np.zeros(len(table.files), bool), [], []
    for (number, (start, end)), before, after in zip(spans.items(), reached, following, strict=False):
        if start > before and end < after:
            continue
        columns = table.read(number, names)
        codes = codes_of(*columns.columns)
        crowded[number] = np.mean(np.bincount(codes)[codes] > 1) > 0.5
        times = moments(columns, identity.time) if identity.time else np.where(columns[0].is_valid(), 0, np.nan)
        wanted = np.flatnonzero((times <= before) | (times >= after))
        found.append((np.full(len(wanted), number), wanted, times[wanted]))
        keys.append(columns.take(wanted))
    if not found:
        return None
    file, row, time = map(np.concatenate, zip(*found, strict=True))
    rows = Rows(file, row, time, codes_of(*pa.concat_tables(keys).columns)).shared()
    return (rows, crowded) if len(rows.row) else None


def _machine_columns(
    table: _Files, rows: Rows, names: list[str], crowded: Flags, identity: Identity
) -> dict[str, Codes]:
    """The columns that seem to name a machine, though no role says so: text that is no sensor's, and integers."""
    sensors = sensor_columns([file.part for file in table.files])
    types = {name: table.schema.field(name).type for name in names if name not in identity.measured}
    text = {name for name, kind in types.items() if holds_text(kind) and name not in sensors}
    suspects = [name for name, kind in types.items() if name in text or pa.types.is_integer(kind)]
    found, told_apart = {}, rows
    for name, values in table.cells(rows, suspects):
        if _names_machines(told_apart, values, name in text, crowded):
            found[name], told_apart = values, replace(rows, code=codes_of(told_apart.code, values))
    # Different machines give different readings. An integer that alone differs is a corrected setpoint or flag.
    readings = table.cells(rows, [name for name in names if name not in found])
    if text.issuperset(found) or any(rows.differ(values).any() for _, values in readings):
        return found
    return {name: values for name, values in found.items() if name in text}


def _names_machines(rows: Rows, values: Codes, text: bool, crowded: Flags) -> bool:
    """A correction changes some cells. A machine's name differs at most times, or is one value to a file."""
    differing = rows.differ(values)
    if not differing.any():
        return False
    first = starts(rows.file)
    if np.array_equal(starts(rows.file, values), first) and (text or not first.all()):
        return True
    return bool((text or crowded[rows.file].any()) and differing.mean() > 0.5)


def _foreign(table: _Files, rows: Rows, names: list[str], identity: Identity) -> Flags:
    """The rows of times at which a file has the readings of another machine, though no column names it."""
    if identity.one_machine or not identity.declared or not len(rows.row):
        return np.zeros(len(rows.row), bool)
    sensors = [name for name in names if is_number(table.schema.field(name).type)]
    start, end = _extents(table, rows)
    is_open = (rows.time == end) & (start < end)  # an export's last row may be the mean of an unfinished interval
    compared = table.columns(rows, sensors[:: len(sensors) // COMPARED_COLUMNS + 1])
    readings = (np.where(is_open, np.nan, numbers(column)) for _, column in compared)
    by_age = sorted(range(len(table.files)), key=lambda number: table.files[number].age)
    flagged = unrelated(rows.code, np.argsort(by_age)[rows.file], rows.row, readings)
    return rows.any(np.isin(rows.file, rows.file[flagged]))


def _extents(table: _Files, rows: Rows) -> Floats:
    """The first and the last time of each row's file."""
    return np.array([(file.part.start, file.part.end) for file in table.files], float)[rows.file].T


def _doubtful(table: _Files, rows: Rows, crowded: Flags, identity: Identity) -> Flags:
    if not identity.declared:
        return np.ones(len(rows.row), bool)
    in_file = codes_of(rows.code, rows.file)
    doubtful = rows.differ(np.bincount(in_file)[in_file])
    if not identity.time:
        return doubtful | rows.any(crowded[rows.file])
    # Where one file ends as the next begins, a time that repeats may be divided between them.
    start, end = _extents(table, rows)
    doubtful |= rows.any(crowded[rows.file]) & rows.any(rows.time == end) & rows.any(rows.time == start)
    if pa.types.is_timestamp(kind := time_type(table.schema, identity.time)) and (identity.timezone or not kind.tz):
        begins = [time for time in np.unique(start) if _is_repeated_hour(time, kind.tz, identity.timezone)]
        doubtful |= rows.any(np.isin(start, begins) & (rows.time - start < HOUR))
    return doubtful


def _is_repeated_hour(time: float, stored_zone: str | None, timezone: str | None) -> bool:
    if not 0 < time < 9e15:
        return False
    moment = datetime(1970, 1, 1) + timedelta(microseconds=time)
    if stored_zone and timezone:
        moment = datetime.fromtimestamp(time / 1e6, ZoneInfo(timezone))
    zones = map(ZoneInfo, [timezone] if timezone else _CHANGING_CLOCKS)
    readings = ([moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)] for zone in zones)
    return any(first < second for first, second in readings)


def _pair(rows: Rows, notes: list[str]) -> Overlaps:
    """Match the first row of a code in each file, then the second, and so on."""
    order = np.argsort(rows.code, kind="stable")
    code, file, row = rows.code[order], rows.file[order], rows.row[order]
    turn = place_in_run(starts(code, file))
    order = np.lexsort((turn, code))
    file, row, behind = file[order], row[order], place_in_run(starts(code[order], turn[order]))
    later = np.flatnonzero(behind)
    home = later - behind[later]
    return Overlaps(file[later], row[later], file[home], row[home], notes)
