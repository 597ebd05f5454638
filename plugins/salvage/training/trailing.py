"""Columns derived from a row's past: trailing means, a slow sensor's latest reading, and the time of day."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from salvage.core.rows import Rows
from salvage.training.features import Matrix, bounded
from salvage.training.series import Clock, Series

WINDOWS = {
    # Windows that follow one another find a dead time, or a quick response.
    "recent": [(1, 1), (2, 2), (4, 4), (8, 8), (16, 16)],
    # Windows that all end at the row smooth out noise, and follow slow changes.
    "slow": [(0, 4), (0, 16), (0, 64), (0, 256)],
}
"""The lag and the length of each window, in rows. Lengths are powers of two."""

MAX_HOLD_ROWS = 1_000
_FEWEST_READINGS = 0.25
"""The share of a window's rows that must have a reading. With fewer, its mean is a gap."""
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Derived:
    """One derived column."""

    stored_as = "derived"

    kind: Literal["mean", "latest", "sine", "cosine", "weekday"]
    sensor: str | None = None
    lag: int = 0
    length: int = 1
    """The rows in a mean's window, the rows for which a reading stands, or a wave's cycles in a day."""

    @property
    def reach(self) -> int:
        """How many earlier rows it reads."""
        return self.lag + self.length - 1 if self.sensor else 0


def hold_rows(readings: Matrix, depth: Rows) -> int:
    """Return for how many rows a reading should stand, or 0 for a sensor that reports in nearly every row."""
    places = np.flatnonzero(~np.isnan(readings))
    distances = np.diff(places)
    distances = distances[(distances > 1) & (depth[places[1:]] >= distances)]
    if len(distances) < max(3, 0.05 * len(places)):
        return 0
    return int(min(MAX_HOLD_ROWS, 2 * np.median(distances)))


def derive(derived: list[Derived], read: Callable[[str], Matrix], clock: Clock, series: Series, rows: Rows) -> Matrix:
    """Return the derived columns for these of the table's rows. `read` gives a sensor's readings in all its rows."""
    values = np.empty((len(rows), len(derived)), order="F")
    places = series.places[rows]
    by_sensor: dict[str, list[int]] = defaultdict(list)
    days = None
    for at, column in enumerate(derived):
        if column.sensor:
            by_sensor[column.sensor].append(at)
        else:
            days = clock.local_days(series.times[places]) if days is None else days
            values[:, at] = _calendar(column, days)
    sensors = list(by_sensor)
    at_once = max(1, _CELLS_AT_ONCE // max(1, len(series.rows)))
    for start in range(0, len(sensors), at_once):
        batch = sensors[start : start + at_once]
        readings = np.column_stack([read(sensor) for sensor in batch])[series.rows]
        wanted = [(at, position) for position, sensor in enumerate(batch) for at in by_sensor[sensor]]
        windows = {(derived[at].lag, derived[at].length) for at, _ in wanted if derived[at].kind == "mean"}
        means = _means(readings, series.depth, places, windows)
        for at, position in wanted:
            column = derived[at]
            if column.kind == "mean":
                values[:, at] = means[column.lag, column.length][:, position]
            else:
                values[:, at] = _latest(readings[:, position], series.depth, places, column.length)
    return bounded(values)


def _means(readings: Matrix, depth: Rows, places: Rows, windows: set[tuple[int, int]]) -> dict[tuple[int, int], Matrix]:
    """Sum each window by doubling. Unlike a running total, that gives the same bits wherever the table starts."""
    counts = (~np.isnan(readings)).astype(np.float32)
    sums = np.nan_to_num(readings)
    means = {}
    summed = 1
    for lag, length in sorted(windows, key=lambda window: window[1]):
        while summed < length:
            is_inside = depth[summed:, None] >= summed
            sums[summed:] += sums[:-summed] * is_inside
            counts[summed:] += counts[:-summed] * is_inside
            summed *= 2
        ends = np.maximum(places - lag, 0)
        is_known = (counts[ends] >= _FEWEST_READINGS * length) & (depth[places, None] >= lag)
        means[lag, length] = np.where(is_known, sums[ends] / np.maximum(counts[ends], 1), np.nan)
    return means


def _latest(readings: Matrix, depth: Rows, places: Rows, length: int) -> Matrix:
    last = np.maximum.accumulate(np.where(np.isnan(readings), 0, np.arange(len(readings))))[places]
    return np.where(places - last <= np.minimum(depth[places], length - 1), readings[last], np.nan)


def _calendar(column: Derived, days: Matrix) -> Matrix:
    if column.kind == "weekday":
        return (np.floor(days) + 3) % 7  # 1970 began on a Thursday, and Monday is 0
    wave = np.sin if column.kind == "sine" else np.cos
    # Rounded, so that one time of day has one value on every date.
    return wave(2 * np.pi * column.length * (days % 1)).round(6)
