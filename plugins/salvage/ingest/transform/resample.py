"""Pivoting, gridding and holding a table, one stretch of time after another, whichever files its readings are in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Floats
from salvage.errors import InputError
from salvage.ingest.cache.parts import Part
from salvage.ingest.cache.schema import types_of, unite
from salvage.ingest.reporting import add_words
from salvage.ingest.results import Counts, Findings, add_counts
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.grid import HELD, Stretch
from salvage.ingest.transform.long_columns import check_width
from salvage.ingest.transform.periods import CHUNK_ROWS, Runs, as_datetime
from salvage.ingest.transform.pivot import BAD_QUALITY, WORD
from salvage.ingest.transform.table import CachedTable, Cursor, fingerprint
from salvage.ingest.transform.window import OUTSIDE, Window
from salvage.settings.source import Source

STRETCH_ROWS = 2_000_000
STRETCH_CELLS = 16_000_000
MAX_GRID_ROWS = 50_000_000
_SETTINGS = {"long", "grid", "aggregate", "hold", "columns", "range", "missing", "decimal", "target", "ignore"}


def resample(table: CachedTable, source: Source, window: Window, periods: Floats, findings: Findings) -> CachedTable:
    """Return the wide table of the readings in the window.

    A grid has rows for the empty steps in `periods` only, so that a stray time adds one row and not millions.
    """
    grid = ticks(source.step)
    hold = ticks(source.longest_hold)
    _check(table, source, np.clip(periods, window.start, window.end))
    keeps_rows = not grid and not table.layout
    if table.layout:
        findings.drop("no tag", sum(part.untagged for part in table.parts))
    if not keeps_rows:
        findings.drop("no time", sum(part.undated for part in table.parts))
    key = table.key if keeps_rows else table.key.model_copy(update={"time": table.key.time[:1]})
    wide = replace(table, key=key, layout=None)
    reader = _Reader(table)
    start = (window.start // grid + 1) * grid if grid and window.start > -np.inf else np.nextafter(window.start, np.inf)
    stop = np.nextafter(window.end, np.inf)
    settings = source.model_dump_json(include=_SETTINGS), table.key, table.layout, fingerprint(table.schema)

    def stretch(low: float, high: float) -> Part:
        runs = reader.runs.between(low - hold, high)
        inside = periods[(periods[:, 1] >= low) & (periods[:, 0] < high)].clip(low, high) if grid else periods[:0]
        counts: Counts = {}

        def make() -> tuple[pa.Schema, Iterator[pa.Table]]:
            made = Stretch(table, source, *reader.read(runs, low - hold, high), (low, high), inside, counts)
            return made.schema, made.batches()

        checksums = [table.parts[int(number)].file.checksum for number in np.unique(runs.part)]
        return wide.write(("resample", checksums, low, high, inside.tolist(), settings), make, counts)

    size = min(STRETCH_ROWS, STRETCH_CELLS // len(table.schema))
    # A large file that is not in time order is read once for each stretch, so it gets fewer and larger ones.
    if np.any((np.diff(reader.runs.part) == 0) & (reader.runs.end[1:] < reader.runs.start[:-1])):
        size = int(np.clip(max(part.file.rows for part in table.parts) // 16, size, 3 * size))
    parts = [stretch(*bounds) for bounds in _stretches(reader.runs, periods, grid, size, start, stop)]
    _report(parts, findings)
    if keeps_rows:
        findings.drop(OUTSIDE, reader.runs.rows.sum() - sum(part.file.rows for part in parts))
        parts += [_undated_rows(table, part) for part in table.parts if part.undated]
    wide = wide.with_parts(parts)
    schema = unite(wide.parts, key.series)
    is_empty = all(set(types_of(part)) <= {*key.columns, *part.empty} for part in parts)
    if table.layout and is_empty and any(BAD_QUALITY in counts for counts in findings.markers.values()):
        raise InputError(
            f"{source.title}: no reading has a good flag in {table.layout.quality!r}; "
            "list the good flags, as in good: [1]"
        )
    return replace(wide, schema=table.schema if keeps_rows else schema)


def _check(table: CachedTable, source: Source, periods: Floats) -> None:
    if (source.step or source.longest_hold) and not pa.types.is_timestamp(table.time_type):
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


def _report(parts: list[Part], findings: Findings) -> None:
    """Add up what the stretches have counted."""
    counts: Counts = {}
    words: Counts = {}
    for part in parts:
        add_counts(counts, part.markers)
    for name, own in counts.items():
        if HELD in own:
            findings.held[name] = own.pop(HELD)
        add_counts(
            words, {name: {word.removeprefix(WORD): own.pop(word) for word in list(own) if word.startswith(WORD)}}
        )
    add_counts(findings.markers, counts)
    add_words(words, findings)


def _undated_rows(table: CachedTable, part: Part) -> Part:
    """Return the rows without a time, which no stretch has and no hold can fill."""
    batches = (batch.filter(np.isnan(moments(batch, table.key.time))) for _, batch in table.open(part).batches())
    return table.write(("undated", part.file.checksum, fingerprint(table.schema)), lambda: (table.schema, batches))


def _stretches(
    runs: Runs, periods: Floats, grid: int, size: int, start: float, stop: float
) -> Iterator[tuple[float, float]]:
    """Halve all time until each stretch is small. A new day then leaves the earlier ones, and their parts, alone."""
    step = grid or 1
    width = step * 2.0 ** np.ceil(np.log2(np.abs(np.r_[runs.start, runs.end]).max(initial=0) / step + 2))
    waiting = [(0.0, width), (-width, 0.0)]
    while waiting:
        low, high = waiting.pop()
        inside = runs.between(low, high)
        steps = np.diff(periods.clip(low, high)).sum() / grid if grid else 0
        if high <= start or low >= stop or not (len(inside.rows) or steps):
            continue
        share = (inside.end.clip(low, high) - inside.start.clip(low, high) + 1) / (inside.end - inside.start + 1)
        if high - low > step and (inside.rows @ share > size or steps > STRETCH_ROWS):
            waiting += [((low + high) / 2, high), (low, (low + high) / 2)]
        else:
            yield float(max(low, start)), float(min(high, stop))


class _Reader:
    """Reads a table by time. It keeps its place in the last part, where the next stretch is likely to go on."""

    def __init__(self, table: CachedTable) -> None:
        self.table = table
        self.runs = Runs.of(table)
        self.cursors: dict[float, Cursor] = {}

    def read(self, runs: Runs, low: float, high: float) -> tuple[pa.Table, Floats]:
        """Return the readings from `low` up to `high` in time order, and their times."""
        table = self.table
        pieces = [table.schema.empty_table()]
        found = [np.zeros(0)]
        for number in np.unique(runs.part):
            part = table.parts[int(number)]
            self.cursors = {number: self.cursors.get(number) or Cursor(table.open(part))}
            chunks = np.unique(runs.chunk[runs.part == number]).astype(np.int64)
            rows = (chunks[:, None] * CHUNK_ROWS + np.arange(min(CHUNK_ROWS, part.file.rows))).ravel()
            for piece in self.cursors[number].pieces(rows[rows < part.file.rows]):
                times = moments(piece, table.key.time)
                wanted = (times >= low) & (times < high)
                if table.layout and part.untagged:
                    wanted &= np.asarray(pc.is_in(piece[table.layout.tag], pa.array(part.tags, pa.string())))
                kept = np.flatnonzero(wanted)
                is_slice = len(kept) and kept[-1] - kept[0] == len(kept) - 1
                pieces.append(piece.slice(kept[0], len(kept)) if is_slice else piece.take(kept))
                found.append(times[kept])
        readings = pa.concat_tables(pieces)
        times = np.concatenate(found)
        if np.all(times[1:] >= times[:-1]):
            return readings, times
        order = np.argsort(times, kind="stable")
        return readings.take(order), times[order]
