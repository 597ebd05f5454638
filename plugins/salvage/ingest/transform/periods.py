"""Where in time a table's rows lie, so that steps can read one stretch at a time and stray times are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from salvage.core.arrays import from_numpy
from salvage.core.keys import RowKey
from salvage.core.tables import Flags, Floats, numbers
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.results import StrayTime
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.table import CachedTable

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = ticks(timedelta(days=1))
YEAR = 366 * DAY
PAUSE = 2 * DAY
"""A longer pause ends a run of rows. Time zones and a wrong clock put no row further ahead of its file than this."""
CHUNK_ROWS = 1 << 14
STRAY_SHARE = 0.1
"""If more rows than this stand alone in time, that is how the source is, and they are no strays."""
MOST_STRAYS = 20
_FIRST_MOMENT = ticks(datetime(1, 1, 1, tzinfo=UTC) - EPOCH)
_LAST_MOMENT = ticks(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC) - EPOCH)


@dataclass(frozen=True)
class Runs:
    """Runs of rows without a pause. Each lies in one chunk of `CHUNK_ROWS` rows of one part."""

    part: Floats
    chunk: Floats
    start: Floats
    end: Floats
    rows: Floats

    @classmethod
    def of(cls, table: CachedTable, chunked: bool = True) -> "Runs":
        """Unless `chunked`, a part that is too short to hold a pause counts as one run, and is not read."""
        found = [np.zeros((0, 5))]
        is_clock = pa.types.is_timestamp(table.time_type)
        for number, part in enumerate(table.parts):
            if part.start is None or part.end is None:
                continue
            if (is_clock and part.end - part.start > PAUSE) or (chunked and part.file.rows > CHUNK_ROWS):
                found.append(np.insert(_runs_of(table, part), 0, number, axis=1))
            else:
                found.append(np.array([[number, 0, part.start, part.end, part.file.rows - part.undated]]))
        return cls(*np.concatenate(found).T)

    def where(self, flags: Flags) -> "Runs":
        return Runs(self.part[flags], self.chunk[flags], self.start[flags], self.end[flags], self.rows[flags])

    def between(self, low: float, high: float) -> "Runs":
        return self.where((self.end >= low) & (self.start < high))

    def periods(self, pause: float) -> Floats:
        """Return the start and end of each stretch of time that has no longer pause than this."""
        order = np.argsort(self.start)
        start = self.start[order]
        end = np.maximum.accumulate(self.end[order])
        breaks = np.flatnonzero(start[1:] - end[:-1] > pause)
        return np.column_stack([np.r_[start[:1], start[breaks + 1]], np.r_[end[breaks], end[-1:]]])


def _runs_of(table: CachedTable, part: Part) -> Floats:
    """Return the chunk, start, end and rows of each run of one part."""
    pause = PAUSE if pa.types.is_timestamp(table.time_type) else np.inf
    schema = pa.schema(dict.fromkeys(["chunk", "start", "end", "rows"], pa.float64()))

    def runs() -> Iterator[tuple[Floats, ...]]:
        for offset, batch in table.open(part, table.key.time).batches():
            times = moments(batch, table.key.time)
            for first in range(-(offset % CHUNK_ROWS), len(times), CHUNK_ROWS):
                own = times[max(first, 0) : first + CHUNK_ROWS]
                own = np.sort(own[np.isfinite(own)])
                edges = np.r_[np.flatnonzero(np.diff(own, prepend=-np.inf) >= pause), len(own)]
                chunk = np.full(len(edges) - 1, (offset + first) // CHUNK_ROWS, float)
                yield chunk, own[edges[:-1]], own[edges[1:] - 1], np.diff(edges).astype(float)

    def make() -> tuple[pa.Schema, list[pa.Table]]:
        columns = [from_numpy(column, pa.float64()) for column in np.concatenate(list(runs()), axis=1)]
        return schema, [pa.Table.from_arrays(columns, schema=schema)]

    if part.file.rows <= CHUNK_ROWS:
        return np.concatenate(list(runs()), axis=1).T
    index = replace(table, schema=schema, key=RowKey(), layout=None)
    inputs = "runs", part.file.checksum, table.key.time, CHUNK_ROWS
    stored = index.write(inputs, make)
    return np.column_stack([numbers(column) for column in index.open(stored).read().columns])


def find_strays(runs: Runs, files: Sequence[Parsed], pause: float) -> Flags:
    """Return which runs are dated wrongly, as by a typo or a clock that was reset.

    Those are the last ones, if they begin after a pause and after their file was written. And they are a few rows at
    either end that last under a day, and lie a year before the others, or `pause` after them.
    """
    periods = runs.periods(PAUSE)
    period = np.searchsorted(periods[:, 0], runs.start, "right") - 1
    written = np.array([file.version.arrived * 1e6 for file in files])[runs.part.astype(int)]
    last = period[runs.start <= written + PAUSE].max(initial=-1)
    is_ahead = (period > last) & (last >= 0)
    periods = periods[: period[~is_ahead].max(initial=-1) + 1]
    is_short = periods[:, 1] - periods[:, 0] <= DAY
    pauses = periods[1:, 0] - periods[:-1, 1]
    leading = np.logical_and.accumulate(is_short[:-1]) & (pauses > YEAR)
    trailing = np.logical_and.accumulate(is_short[:0:-1])[::-1] & (pauses > pause)
    # The periods before the n-th pause are those up to the n-th.
    candidates = [period <= n for n in np.flatnonzero(leading)[:MOST_STRAYS]]
    candidates += [(period > n) & ~is_ahead for n in np.flatnonzero(trailing)[-MOST_STRAYS:]]
    few = [flags for flags in candidates if runs.rows[flags].sum() <= STRAY_SHARE * runs.rows.sum()]
    return np.logical_or.reduce([is_ahead, *few])


def describe_strays(strays: Runs, files: Sequence[Parsed], kind: pa.DataType) -> list[StrayTime]:
    found = []
    for number in np.unique(strays.part)[:MOST_STRAYS]:
        own = strays.where(strays.part == number)
        time = str(as_datetime(own.start.min(), kind) or "a year beyond 1 to 9999")
        found.append(StrayTime(file=files[int(number)].name, time=time, rows=int(own.rows.sum())))
    return found


def as_datetime(moment: float, kind: pa.DataType) -> datetime | None:
    if not pa.types.is_timestamp(kind) or not _FIRST_MOMENT <= moment <= _LAST_MOMENT:
        return None
    found = EPOCH + timedelta(microseconds=moment)
    return found if kind.tz else found.replace(tzinfo=None)
