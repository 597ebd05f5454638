"""Runs of missing cells along time."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.mask import Bits, count, pack, unpack
from salvage.core.records import Record
from salvage.core.tables import Array, Column, Flags, Floats, Integers, numbers
from salvage.core.time import in_microseconds

Rows = Integers

_SILENT_STEPS = 10  # a gap of this many usual spacings is no jitter and no late sample
_HABITUAL_GAPS = 3  # a sensor that has come back from this many similar gaps will probably come back again
_NO_ROWS = np.zeros(0, np.int64)


class Outage(Record):
    columns: list[str]
    """Empty where the source has no rows at all for a time."""
    first_row: int
    rows: int
    start: str | None = None
    """The time of the first missing reading. Where there are no rows, that of the last row before."""
    end: str | None = None
    """The time at which readings resume. None if they have not, or without a time column."""
    seconds: float | None = None
    """From `start` until readings resume. None without a time column."""
    last_row: int | None = None
    machine: str | None = None
    ongoing: bool = False
    """Whether it lasts until the machine's last row."""

    @property
    def length(self) -> float:
        return self.rows if self.seconds is None else self.seconds


class Runs(NamedTuple):
    """Runs of missing cells, by their positions along a `TimeAxis`."""

    starts: Rows
    stops: Rows
    """The position after each run's last cell."""
    lengths: Array
    """In seconds if the axis has them, else in rows."""

    def select(self, which: Array | slice) -> "Runs":
        return Runs(self.starts[which], self.stops[which], self.lengths[which])

    def longest(self, limit: int) -> "Runs":
        return self.select(largest_first(self.lengths, limit))


def gap_runs(bits: Bits, rows: int) -> tuple[Rows, Rows]:
    """Return where each run of missing rows starts, and where it has ended. Only words with an edge are unpacked."""
    # Each row's bit is compared with that of the row before. The row before the first counts as observed.
    before = bits << np.uint64(1)
    before[1:] |= bits[:-1] >> np.uint64(63)
    before[:1] |= np.uint64(1)
    changes = bits ^ before
    words = np.flatnonzero(changes)
    positions = np.flatnonzero(unpack(changes[words], len(words) * 64))
    edges = words[positions >> 6] * 64 + (positions & 63)
    if len(edges) % 2:
        edges = np.append(edges, rows)
    starts = edges[::2]
    stops = edges[1::2]
    is_real = starts < rows  # the padding after the last row reads as a gap
    return starts[is_real], np.minimum(stops[is_real], rows)


def true_runs(flags: Flags) -> tuple[Rows, Rows]:
    """Return where each run of True starts, and where it has ended."""
    return gap_runs(pack(~flags), len(flags))


def as_numbers(time: Column) -> Floats:
    """Return timestamps as seconds, and a numeric time as it is."""
    return numbers(in_microseconds(time)) / (1e6 if pa.types.is_temporal(time.type) else 1)


def largest_first(values: Array, limit: int) -> Rows:
    """Return the positions of the `limit` largest values. Of equal ones, the earlier comes first."""
    top = np.argpartition(-values, limit)[:limit] if len(values) > limit else np.arange(len(values))
    return top[np.lexsort((top, -values[top]))]


@dataclass(frozen=True)
class TimeAxis:
    """The rows in the order in which outages run: by time, one machine after another.

    A position is a place in that order. Rows without a time are left out.
    """

    rows: int
    order: Rows | None = None
    """The table's row at each position. None where that is the table's own order."""
    time: Column | None = None
    machine: Column | None = None
    seconds: Floats | None = None
    """By position. None unless the time column holds timestamps."""
    step: float = 0
    """The usual time from one row to the next."""
    machine_starts: Rows | None = None
    """The positions at which another machine's rows begin."""

    @classmethod
    def of(cls, rows: int, time: Column | None = None, machine: Column | None = None) -> Self:
        if time is None:
            return cls(rows)
        times = as_numbers(time)
        timed_rows = int(np.count_nonzero(~np.isnan(times)))
        if not timed_rows:
            return cls(rows)
        order = np.argsort(times, kind="stable")[:timed_rows]
        machine_starts = _NO_ROWS
        if machine is not None:
            labels = machine.take(order).cast(pa.string())
            codes = pc.index_in(labels, pc.unique(labels)).to_numpy()
            order = order[np.argsort(codes, kind="stable")]
            machine_starts = np.bincount(codes).cumsum()[:-1]
        steps = np.diff(times[order])
        return cls(
            rows=len(order),
            order=None if np.array_equal(order, np.arange(rows)) else order,
            time=time,
            machine=machine,
            seconds=times[order] if pa.types.is_temporal(time.type) else None,
            step=float(np.median(steps[steps > 0])) if (steps > 0).any() else 0,
            machine_starts=machine_starts if len(machine_starts) else None,
        )

    def in_order(self, bits: Bits) -> Bits:
        """Return a column's bits by position."""
        return bits if self.order is None else pack(unpack(bits, len(bits) * 64)[self.order])

    def machine_ends(self, positions: Rows) -> Rows:
        """Return, for each position, the one after its machine's last row."""
        if self.machine_starts is None:
            return np.full(len(positions), self.rows)
        return np.append(self.machine_starts, self.rows)[np.searchsorted(self.machine_starts, positions, "right")]

    def runs(self, bits: Bits) -> Runs:
        """Return a column's runs of missing cells. None goes on from one machine to the next."""
        starts, stops = gap_runs(self.in_order(bits), self.rows)
        if self.machine_starts is not None and len(starts):
            run = np.searchsorted(starts, self.machine_starts) - 1
            cuts = self.machine_starts[(run >= 0) & (self.machine_starts < stops[run])]
            starts = np.sort(np.append(starts, cuts))
            stops = np.sort(np.append(stops, cuts))
        if self.seconds is None:
            return Runs(starts, stops, stops - starts)
        # A run that never ends is taken to last one step beyond its last row.
        resumes = stops < self.machine_ends(starts)
        ends = np.where(resumes, self.seconds[np.minimum(stops, self.rows - 1)], self.seconds[stops - 1] + self.step)
        return Runs(starts, stops, ends - self.seconds[starts])

    def outages(self, runs: Runs, columns: list[list[str]]) -> list[Outage]:
        """Describe each run, with its own list of columns."""
        is_ongoing = runs.stops == self.machine_ends(runs.starts)
        first_rows = self._rows_at(runs.starts).tolist()
        last_rows = self._rows_at(runs.stops - 1).tolist()
        starts = self._cells_at(self.time, runs.starts)
        ends = self._cells_at(self.time, np.minimum(runs.stops, self.rows - 1))
        machines = self._cells_at(self.machine, runs.starts)
        return [
            Outage(
                columns=columns[i],
                first_row=first_rows[i],
                last_row=last_rows[i],
                rows=runs.stops[i] - runs.starts[i],
                start=starts[i],
                end=None if is_ongoing[i] else ends[i],
                seconds=None if self.seconds is None else runs.lengths[i],
                machine=machines[i],
                ongoing=bool(is_ongoing[i]),
            )
            for i in range(len(columns))
        ]

    def longest(self, column: str, bits: Bits, limit: int = 1, by_rows: bool = False) -> list[Outage]:
        """Return a column's longest outages, longest first."""
        runs = self.runs(bits)
        runs = runs.select(largest_first(runs.stops - runs.starts if by_rows else runs.lengths, limit))
        return self.outages(runs, [[column]] * len(runs.starts))

    def silences(self, limit: int) -> list[Outage]:
        """Return the longest times without any row, from ten usual steps up."""
        if self.seconds is None:
            return []
        steps = np.diff(self.seconds)
        if self.machine_starts is not None:
            steps[self.machine_starts - 1] = 0
        before = largest_first(steps, limit)
        before = before[steps[before] > _SILENT_STEPS * self.step]
        starts = self._cells_at(self.time, before)
        ends = self._cells_at(self.time, before + 1)
        machines = self._cells_at(self.machine, before)
        return [
            Outage(
                columns=[], first_row=row, rows=0, start=starts[i], end=ends[i], seconds=seconds, machine=machines[i]
            )
            for i, (row, seconds) in enumerate(zip(self._rows_at(before), steps[before], strict=True))
        ]

    def is_silent(self, bits: Bits) -> bool:
        """Return whether a column ends in a gap of ten times its usual spacing, and has no habit of such gaps."""
        ordered = self.in_order(bits)
        readings = count(ordered)
        if not readings:
            return True
        has_last_row = unpack(ordered[-1:], (self.rows - 1) % 64 + 1)[-1]
        if has_last_row:
            return False
        starts, stops = gap_runs(ordered, self.rows)
        lengths = stops - starts
        usual_spacing = starts[-1] / readings
        similar_gaps = np.count_nonzero(2 * lengths[:-1] > lengths[-1])
        return bool(lengths[-1] >= _SILENT_STEPS * usual_spacing and similar_gaps < _HABITUAL_GAPS)

    def time_at(self, position: int) -> str | None:
        return self._cells_at(self.time, np.array([position]))[0]

    def _rows_at(self, positions: Rows) -> Rows:
        return positions if self.order is None else self.order[positions]

    def _cells_at(self, column: Column | None, positions: Rows) -> list[str | None]:
        if column is None:
            return [None] * len(positions)
        cells = (column[row].as_py() for row in self._rows_at(positions).tolist())
        return [None if cell is None else str(cell) for cell in cells]
