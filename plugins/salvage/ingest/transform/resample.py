"""Pivoting, gridding and holding a table, one stretch of time after another, whichever files its readings are in."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Array, Floats
from salvage.errors import InputError
from salvage.ingest.cache.parts import Part
from salvage.ingest.cache.schema import types_of, unite
from salvage.ingest.reporting import add_cells
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.grid import BAD_QUALITY, HELD, Stretch
from salvage.ingest.transform.long_columns import check_width
from salvage.ingest.transform.periods import OUTSIDE, Window, as_datetime, find_runs
from salvage.ingest.transform.table import CachedTable, Cursor, take_ascending
from salvage.settings.source import Source

STRETCH_ROWS = 2_000_000
STRETCH_CELLS = 16_000_000
MAX_GRID_ROWS = 50_000_000
_SETTINGS = {"long", "grid", "aggregate", "hold", "columns", "range", "missing", "decimal", "target", "ignore"}


def resample(table: CachedTable, source: Source, window: Window, periods: Floats, findings: Findings) -> CachedTable:
    """Return the wide table of the readings in the window.

    A grid has rows for the empty steps in `periods` only, so that a stray time adds one row and not millions.
    """
    _check(table, source, periods.clip(*window))
    grid = ticks(source.step)
    hold = ticks(source.longest_hold)
    keeps_rows = not grid and not table.layout
    key = table.key if keeps_rows else table.key.model_copy(update={"time": table.key.time[:1]})
    wide = replace(table, key=key, layout=None)
    size = min(STRETCH_ROWS, STRETCH_CELLS // len(table.schema))
    runs = find_runs(table, size)
    # A large file that is not in time order is read once for each stretch, so it gets fewer and larger ones.
    if np.any((np.diff(table.part_of(runs["first"])) == 0) & (runs["end"][1:] < runs["start"][:-1])):
        size = int(np.clip(np.diff(table.offsets).max() // 16, size, 3 * size))
    worded = findings.worded
    settings = source.model_dump_json(include=_SETTINGS), table.key, table.layout, worded
    cursor = Cursor(table)

    def write(low: float, high: float) -> Part:
        near = _between(runs, low - hold, high)
        inside = periods[(periods[:, 1] >= low) & (periods[:, 0] < high)].clip(low, high) if grid else periods[:0]
        stretch = Stretch(table, source, low, high, inside, worded, {}, {})
        tables = stretch.batches(lambda: _read(table, cursor, near, low - hold, high))
        read = table.with_parts(table.parts[number] for number in np.unique(table.part_of(near["first"])))
        inputs = "resample", read.open().stored.fingerprint, low, high, inside, settings
        return wide.write(tables, *inputs, markers=stretch.markers, words=stretch.words)

    def without_time(_: int, batch: pa.Table) -> pa.Table:
        return batch.filter(np.isnan(moments(batch, key.time)))

    parts = [write(*bounds) for bounds in _stretches(runs, periods, grid, size, window)]
    add_cells(parts, findings)
    findings.held = {name: counts.pop(HELD) for name, counts in findings.markers.items() if HELD in counts}
    findings.markers = {name: counts for name, counts in findings.markers.items() if counts}
    if keeps_rows:  # no stretch has the rows without a time, and no hold can fill them
        findings.drop(OUTSIDE, runs["rows"].sum() - wide.with_parts(parts).rows)
        undated = [table.rewrite(part, without_time, "undated") for part in table.parts if part.undated]
        return wide.with_parts(parts + undated)
    findings.drop("no tag", sum(part.untagged for part in table.parts))
    findings.drop("no time", sum(part.undated for part in table.parts))
    is_empty = all(set(types_of(part)) <= {*key.columns, *part.empty} for part in parts)
    if table.layout and is_empty and any(BAD_QUALITY in counts for counts in findings.markers.values()):
        raise InputError(
            f"{source.title}: no reading has a good flag in {table.layout.quality!r}; "
            "list the good flags, as in good: [1]"
        )
    wide = wide.with_parts(parts)
    return replace(wide, schema=unite(wide.parts, key.series))


def _check(table: CachedTable, source: Source, periods: Floats) -> None:
    if (source.step or source.longest_hold) and not table.has_clock:
        raise InputError(f"{source.title}: grid and hold need time, the name of a column of dates and times")
    if table.layout:
        tags = {tag for part in table.parts for tag in part.tags}
        check_width(len(tags), table.layout)
        for tag in tags.intersection(table.key.columns):
            raise InputError(f"{source.title}: the tag {tag!r} has the name of a role column; rename one")
    if source.step and np.diff(periods).sum() / ticks(source.step) > MAX_GRID_ROWS:
        first, last = (as_datetime(time, table.time_type) for time in (periods.min(), periods.max()))
        raise InputError(
            f"{source.title} spans over {MAX_GRID_ROWS:,} steps, from {first} to {last}; "
            "set a coarser grid, or a window"
        )


def _between(runs: Array, low: float, high: float) -> Array:
    return runs[(runs["end"] >= low) & (runs["start"] < high)]


def _stretches(runs: Array, periods: Floats, grid: int, size: int, window: Window) -> Iterator[tuple[float, float]]:
    """Halve all time until each stretch is small. A new day then leaves the earlier ones, and their parts, alone."""
    start, stop = np.nextafter(window, np.inf)
    if grid and window.start > -np.inf:
        start = (window.start // grid + 1) * grid
    step = grid or 1
    width = step * 2.0 ** np.ceil(np.log2(np.abs(np.r_[runs["start"], runs["end"]]).max(initial=0) / step + 2))
    waiting = [(0.0, width), (-width, 0.0)]
    while waiting:
        low, high = waiting.pop()
        own = _between(runs, low, high)
        steps = np.diff(periods.clip(low, high)).sum() / grid if grid else 0
        if high <= start or low >= stop or not (len(own) or steps):
            continue
        share = (own["end"].clip(low, high) - own["start"].clip(low, high) + 1) / (own["end"] - own["start"] + 1)
        if high - low > step and (own["rows"] @ share > size or steps > STRETCH_ROWS):
            waiting += [((low + high) / 2, high), (low, (low + high) / 2)]
        else:
            yield float(max(low, start)), float(min(high, stop))


def _read(table: CachedTable, cursor: Cursor, runs: Array, low: float, high: float) -> tuple[pa.Table, Floats]:
    """Return the readings of these runs from `low` up to `high` in time order, and their times."""
    pieces = [table.schema.empty_table()]
    found = [np.zeros(0)]
    ranges = dict.fromkeys(runs[["first", "stop"]].tolist())
    for number, own in groupby(ranges, lambda rows: int(table.part_of(rows[0]))):
        part = table.parts[number]
        for piece in cursor.pieces(np.concatenate([np.arange(*rows) for rows in own])):
            times = moments(piece, table.key.time)
            wanted = (times >= low) & (times < high)
            if table.layout and part.untagged:
                wanted &= np.asarray(pc.is_in(piece[table.layout.tag], pa.array(part.tags, pa.string())))
            pieces.append(take_ascending(piece, np.flatnonzero(wanted)))
            found.append(times[wanted])
    readings = pa.concat_tables(pieces)
    times = np.concatenate(found)
    if np.all(times[1:] >= times[:-1]):
        return readings, times
    order = np.argsort(times, kind="stable")
    return readings.take(order), times[order]
