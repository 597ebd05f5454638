"""Where in time a table's rows lie: which files overlap, which rows are stray, and which the window holds."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from salvage.core.tables import Array, Flags, Floats, Integers
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.results import Findings, StrayTime
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Source

OUTSIDE = "outside the window"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = ticks(timedelta(days=1))
YEAR = 366 * DAY
PAUSE = 2 * DAY
"""A longer pause ends a run of rows. Time zones and a wrong clock put no row further ahead of its file than this."""
STRAY_PAUSE = 30 * DAY
"""With a window, a few last rows that follow a longer pause than this do not move its end."""
STRAY_SHARE = 0.1
"""If more rows than this stand alone in time, that is how the source is, and they are no strays."""
MOST_STRAYS = 20
CHUNK_ROWS = 1 << 14
RUN = np.dtype([("first", int), ("stop", int), ("start", float), ("end", float), ("rows", int)])
"""`rows` without a pause, from the time `start` to `end`. They are among the table's rows from `first` up to `stop`."""


class Window(NamedTuple):
    """The times after `start`, up to and including `end`."""

    start: float = -np.inf
    end: float = np.inf

    def covers(self, part: Part) -> bool:
        return self.end == np.inf or (not part.undated and all(self.holds(np.array([part.start, part.end], float))))

    def meets(self, part: Part) -> bool:
        if part.start is None or part.end is None:
            return self.end == np.inf
        return part.end > self.start and part.start <= self.end

    def holds(self, times: Floats) -> Flags:
        return (times > self.start) & (times <= self.end)


def find_window(
    table: CachedTable, files: Sequence[Parsed], source: Source, findings: Findings
) -> tuple[Window, Floats]:
    """Return the window that the settings ask for, and the periods in which rows are not stray."""
    kind = table.time_type
    if not table.has_clock and (source.window or source.until):
        raise InputError(f"{source.title}: window and until need time, the name of a column of dates and times")
    if not table.has_clock:
        return Window(), np.zeros((0, 2))
    runs = find_runs(table)
    file_of = table.part_of(runs["first"])
    written = np.array([file.version.arrived * 1e6 for file in files])[file_of]
    is_stray = _strays(runs, written, max(STRAY_PAUSE, ticks(source.window)) if source.window else YEAR)
    for number in sorted(set(file_of[is_stray]))[:MOST_STRAYS]:
        own = runs[is_stray & (file_of == number)]
        time = str(as_datetime(own["start"].min(), kind) or "a year beyond 1 to 9999")
        findings.stray_times.append(StrayTime(file=files[number].name, time=time, rows=int(own["rows"].sum())))
    periods = _periods(runs[~is_stray], YEAR)
    oldest, newest = (periods[0, 0], periods[-1, 1]) if len(periods) else (np.nan, np.nan)
    end = _on_clock(source.until, source.timezone, kind) if source.until else newest
    start = end - ticks(source.window) if source.window else -np.inf
    findings.window = as_datetime(start if source.window else oldest, kind), as_datetime(end, kind)
    if source.step:
        findings.open_step = as_datetime(newest - newest % ticks(source.step), kind)
    return Window(start, end) if source.window or source.until else Window(), periods


def find_runs(table: CachedTable, most_rows: float = np.inf) -> Array:
    """Return the table's runs. A part too short to hold a pause is one, and is not read, unless it is a large one."""
    pause = PAUSE if table.has_clock else np.inf
    clock = table.select(table.key.time)
    runs: list[tuple] = []
    for first, part in zip(table.offsets.tolist(), table.parts, strict=False):
        if part.start is None or part.end is None:
            continue
        if part.end - part.start <= pause and part.file.rows <= most_rows:
            runs.append((first, first + part.file.rows, part.start, part.end, part.file.rows - part.undated))
            continue
        for _, batch in clock.open(part).batches():
            for chunk in np.split(moments(batch, table.key.time), range(CHUNK_ROWS, len(batch), CHUNK_ROWS)):
                times = np.sort(chunk[np.isfinite(chunk)], kind="stable")  # which is quickest on times in order
                pieces = np.split(times, np.flatnonzero(np.diff(times) > pause) + 1)
                runs += [(first, first + len(chunk), run[0], run[-1], len(run)) for run in pieces if len(run)]
                first += len(chunk)
    return np.array(runs, RUN)


def find_overlaps(table: CachedTable, files: Sequence[Parsed]) -> tuple[Integers, Floats, Floats]:
    """Return which of these files, which are in time order, may share rows.

    With them come, for all files, the times `before` and `after` between which a file has its machine to itself.
    """
    named = [name for name in table.key.machine if all(name in file.version.file.partition for file in files)]
    machines = defaultdict(list)
    for number, file in enumerate(files):
        machines[tuple(file.version.file.partition[name] for name in named)].append(number)
    start, end = np.array([(file.part.start, file.part.end) for file in files], float).T
    before, after = np.full((2, len(files)), np.nan)
    for numbers in machines.values():
        before[numbers[1:]] = np.fmax.accumulate(end[numbers])[:-1]
        after[numbers[:-1]] = start[numbers[1:]]
    has_bare_ids = [bool(table.key.id and (file.part.undated or not table.key.time)) for file in files]
    contested = np.flatnonzero((start <= before) | (end >= after) | has_bare_ids)
    return contested if len(contested) > 1 else contested[:0], before, after


def _periods(runs: Array, pause: float) -> Floats:
    """Return the start and end of each stretch of time that has no longer pause than this."""
    order = np.argsort(runs["start"])
    start = runs["start"][order]
    end = np.maximum.accumulate(runs["end"][order])
    breaks = np.flatnonzero(start[1:] - end[:-1] > pause)
    return np.column_stack([np.r_[start[:1], start[breaks + 1]], np.r_[end[breaks], end[-1:]]])


def _strays(runs: Array, written: Floats, pause: float) -> Flags:
    """Return which runs are dated wrongly, as by a typo or a clock that was reset.

    Those are the last ones, if they begin after a pause and after their file was `written`. And they are a few rows at
    either end that last under a day, and lie a year before the others, or `pause` after them.
    """
    periods = _periods(runs, PAUSE)
    period = np.searchsorted(periods[:, 0], runs["start"], "right") - 1
    last = period[runs["start"] <= written + PAUSE].max(initial=-1)
    is_ahead = (period > last) & (last >= 0)
    periods = periods[: period[~is_ahead].max(initial=-1) + 1]
    is_short = periods[:, 1] - periods[:, 0] <= DAY
    pauses = periods[1:, 0] - periods[:-1, 1]
    leading = np.logical_and.accumulate(is_short[:-1]) & (pauses > YEAR)
    trailing = np.logical_and.accumulate(is_short[:0:-1])[::-1] & (pauses > pause)
    # The periods before the n-th pause are those up to the n-th.
    candidates = [period <= n for n in np.flatnonzero(leading)[:MOST_STRAYS]]
    candidates += [(period > n) & ~is_ahead for n in np.flatnonzero(trailing)[-MOST_STRAYS:]]
    few = [flags for flags in candidates if runs["rows"][flags].sum() <= STRAY_SHARE * runs["rows"].sum()]
    return np.logical_or.reduce([is_ahead, *few])


def _on_clock(time: datetime, timezone: str | None, kind: pa.DataType) -> float:
    """Return a time as the data's clock reads it. Times without a zone are stored as if that clock were UTC."""
    if not kind.tz:
        time = time.replace(tzinfo=UTC)
    elif not time.tzinfo:
        zone = timezone or kind.tz  # Arrow may name it by its offset
        time = time.replace(tzinfo=datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone))
    return ticks(time - EPOCH)


def as_datetime(moment: float, kind: pa.DataType) -> datetime | None:
    """Return None for NaN, and for a time beyond the years 1 to 9999."""
    try:
        return (EPOCH if kind.tz else EPOCH.replace(tzinfo=None)) + timedelta(microseconds=moment)
    except (ValueError, OverflowError):
        return None
