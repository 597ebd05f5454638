"""Runs of missing cells along time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.mask import Bits, count, pack, unpack
from salvage.core.records import Record
from salvage.core.tables import Column
from salvage.core.time import in_microseconds

Rows = NDArray[np.int64]


class Outage(Record):
    columns: list[str]
    """Empty where the source has no rows at all for a time."""
    first_row: int
    rows: int
    start: str | None = None
    seconds: float | None = None
    """From the first missing reading until readings resume. None without a time column."""

    @property
    def length(self) -> float:
        return self.rows if self.seconds is None else self.seconds


def gap_runs(bits: Bits, rows: int) -> tuple[Rows, Rows]:
    """Where each run of missing rows starts, and where it has ended. Only words with an edge are unpacked."""
    before = bits << np.uint64(1)
    before[1:] |= bits[:-1] >> np.uint64(63)
    before[:1] |= np.uint64(1)
    changes = bits ^ before
    words = np.flatnonzero(changes)
    places = np.flatnonzero(unpack(changes[words], len(words) * 64))
    edges = words[places >> 6] * 64 + (places & 63)
    if len(edges) % 2:
        edges = np.append(edges, rows)
    starts, stops = edges[::2], edges[1::2]
    return starts[starts < rows], np.minimum(stops[starts < rows], rows)  # the padding reads as a gap


def as_numbers(time: Column) -> NDArray[np.float64]:
    """Timestamps as seconds, and a numeric time as it is."""
    ticks = in_microseconds(time).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return ticks / (1e6 if pa.types.is_temporal(time.type) else 1)


@dataclass(frozen=True)
class TimeAxis:
    """The rows in the order in which outages run: by time, one group after another."""

    rows: int
    order: Rows | None = None
    """None where that is the table's own order."""
    time: Column | None = None
    seconds: NDArray[np.float64] | None = None
    step: float = 0
    restarts: Rows | None = None
    """The places where time goes back, because another machine's rows begin."""

    @classmethod
    def of(cls, rows: int, time: Column | None = None, group: Column | None = None) -> Self:
        if time is None or np.isnan(values := as_numbers(time)).all():
            return cls(rows)
        order = np.argsort(values, kind="stable")[: int(np.count_nonzero(~np.isnan(values)))]
        if group is not None:
            labels = group.take(order).cast(pa.string())
            order = order[np.argsort(pc.index_in(labels, pc.unique(labels)).to_numpy(), kind="stable")]
        steps = np.diff(values[order])
        return cls(
            len(order),
            None if np.array_equal(order, np.arange(rows)) else order,
            time,
            values[order] if pa.types.is_temporal(time.type) else None,
            float(np.median(steps[steps > 0])) if (steps > 0).any() else 0,
            np.flatnonzero(steps < 0) + 1,
        )

    def longest(self, column: str, bits: Bits, limit: int = 1, by_rows: bool = False) -> list[Outage]:
        """A column's longest outages, longest first."""
        starts, stops = gap_runs(self._ordered(bits), self.rows)
        if self.restarts is not None and len(self.restarts) and len(starts):
            run = np.searchsorted(starts, self.restarts) - 1
            cuts = self.restarts[(run >= 0) & (self.restarts < stops[run])]
            starts, stops = np.sort(np.append(starts, cuts)), np.sort(np.append(stops, cuts))
        seconds = None if self.seconds is None else self._resumes(self.seconds, stops) - self.seconds[starts]
        return [
            self._outage([column], starts[i], stops[i] - starts[i], None if seconds is None else seconds[i])
            for i in _largest(stops - starts if by_rows or seconds is None else seconds, limit)
        ]

    def silences(self, limit: int) -> list[Outage]:
        """The longest times without any row, from ten usual steps up. `start` is the last row before."""
        if self.seconds is None:
            return []
        steps = np.diff(self.seconds)
        return [self._outage([], i, 0, steps[i]) for i in _largest(steps, limit) if steps[i] > 10 * self.step]

    def is_silent(self, bits: Bits) -> bool:
        """Whether it ends in a gap of ten times its usual spacing, and is not in the habit of such gaps."""
        ordered = self._ordered(bits)
        if not self.rows or not (readings := count(ordered)):
            return True
        if unpack(ordered[-1:], (self.rows - 1) % 64 + 1)[-1]:
            return False
        starts, stops = gap_runs(ordered, self.rows)
        lengths = stops - starts
        return bool(lengths[-1] >= 10 * starts[-1] / readings and (2 * lengths[:-1] > lengths[-1]).sum() < 3)

    def time_at(self, place: int) -> str | None:
        return None if self.time is None else str(self.time[self._row(place)].as_py())

    def _ordered(self, bits: Bits) -> Bits:
        return bits if self.order is None else pack(unpack(bits, len(bits) * 64)[self.order])

    def _row(self, place: int) -> int:
        return int(place if self.order is None else self.order[place])

    def _resumes(self, seconds: NDArray[np.float64], stops: Rows) -> NDArray[np.float64]:
        following, last = seconds[np.minimum(stops, self.rows - 1)], seconds[stops - 1]
        return np.where((stops < self.rows) & (following >= last), following, last + self.step)

    def _outage(self, columns: list[str], place: Any, rows: Any, seconds: Any) -> Outage:
        return Outage(
            columns=columns, first_row=self._row(place), rows=rows, start=self.time_at(place), seconds=seconds
        )


def _largest(values: NDArray[Any], limit: int) -> Rows:
    top = np.argpartition(-values, limit)[:limit] if len(values) > limit else np.arange(len(values))
    return top[np.lexsort((top, -values[top]))]
