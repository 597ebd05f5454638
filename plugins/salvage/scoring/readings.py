"""Telling which readings cannot be trusted, by comparing them with a model's training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.arrays import whole, without
from salvage.core.keys import Keys, RowKey, key_time
from salvage.core.rows import Rows
from salvage.core.tables import Column, Flags, Floats, numbers, plain, row_count
from salvage.core.time import in_microseconds
from salvage.errors import InputError
from salvage.scoring.peers import disagreement
from salvage.store.safeguards import Safeguards

WINDOW = 16
"""A shift is judged over this many changes of a reading: enough to rule out chance, and fewer than a day has hours."""
_FAR_RUN = 3
"""So many far readings in a row are a shift. Fewer are spikes."""
_SHIFT_MEMORY = 4
"""A shift ends with so many usual readings in a row."""
_MAX_CONTEXT_ROWS = 1_000
_MAX_WATCHED = 50
_MIN_WATCHED_RELIANCE = 0.005

Statuses = NDArray[np.uint8]


class Status(IntEnum):
    """What is known of one cell. The faulty readings, from FAR on, are treated as gaps."""

    TRUSTED = 0
    """A sound reading, or none from a sensor that this machine never had."""
    GAP = 1
    DEAD = 2
    FAR = 3
    SHIFTED = 4
    STUCK = 5


def watched_sensors(reliance: Floats) -> Rows:
    """Return the positions of the sensors whose readings are followed over time, the most relied on first."""
    order = np.argsort(-reliance, kind="stable")[:_MAX_WATCHED]
    return order[reliance[order] >= _MIN_WATCHED_RELIANCE]


@dataclass(frozen=True)
class MachineTimes:
    """Which machine each row belongs to, and when it was read."""

    machines: Keys
    times: Floats
    """NaN where a row has no time. Such rows keep their order."""

    @classmethod
    def of(cls, pieces: Sequence[Mapping[Any, Column]], machine: list[str], time: list[str]) -> Self:
        """Stack consecutive tables. A key column that one of them lacks is not used."""
        machine = [name for name in machine if all(name in piece for piece in pieces)]
        time = time if all(name in piece for name in time for piece in pieces) else []
        machines = []
        times = []
        for piece in pieces:
            roles = pa.table({name: piece[name] for name in [*machine, *time]})
            rows = row_count(piece)
            machines.append(RowKey(machine=machine).machine_hashes(roles) if machine else np.zeros(rows, np.uint64))
            times.append(_times(roles, time, rows))
        return cls(np.concatenate(machines), np.concatenate(times))

    @property
    def is_timed(self) -> bool:
        """Whether the rows are readings along time, and not, say, variants of one row."""
        return len(np.unique(self.times[np.isfinite(self.times)])) * len(np.unique(self.machines)) > len(self.times) / 2

    def in_order(self) -> tuple[Rows, Rows]:
        """Return the rows by machine and then by time, and the number of the machine at each of those places."""
        order = np.lexsort((self.times, self.machines))
        return order, np.cumsum(_starts(self.machines[order])) - 1


def _times(roles: pa.Table, time: list[str], rows: int) -> Floats:
    if time:
        try:
            return numbers(in_microseconds(key_time(roles, time)))
        except InputError:
            pass  # a caller's own table may hold its times as text
    return np.full(rows, np.nan)


@dataclass(frozen=True)
class Runs:
    """The readings of several sensors, with each run of equal ones as one entry. Gaps do not end a run."""

    values: Floats
    lengths: Rows
    sensors: Rows
    places: Rows
    """How many runs of the same sensor and machine come before each."""
    cells: tuple[Rows, Rows]
    """The sensor and the row of each reading."""

    @classmethod
    def of(cls, by_sensor: Floats, machines: Rows) -> Self:
        """`by_sensor` has a row for each sensor, with its readings in the order of `MachineTimes.in_order`."""
        is_observed = ~np.isnan(by_sensor)
        sensors, rows = np.nonzero(is_observed)
        readings = by_sensor[is_observed]
        is_first = _starts(sensors) | _starts(machines[rows])
        starts = np.flatnonzero(is_first | _starts(readings))
        index = np.arange(len(starts))
        places = index - np.maximum.accumulate(index * is_first[starts])
        return cls(readings[starts], np.diff(starts, append=len(readings)), sensors[starts], places, (sensors, rows))

    def window_sums(self, amounts: Floats | Flags, length: int) -> Floats:
        """Sum each run's amount with those of the runs just before it, `length` runs at most."""
        totals = np.concatenate([[0], np.cumsum(amounts)])
        ends = np.arange(1, len(totals))
        return totals[1:] - totals[ends - np.minimum(self.places + 1, length)]

    def mean_steps(self, scales: Floats) -> Floats:
        """Return the mean change over the window that ends at each run, in `scales`. It is NaN for a short window."""
        # The cap keeps one wild reading from swamping the running sum.
        steps = np.minimum(np.abs(np.diff(self.values, prepend=0)) / scales, WINDOW)
        return np.where(self.places >= WINDOW, self.window_sums(steps, WINDOW) / WINDOW, np.nan)

    def covered(self, is_end: Flags, length: int) -> Flags:
        """Flag the runs of each window that ends at a flagged run."""
        ends = np.flatnonzero(is_end)
        starts = ends - np.minimum(self.places[ends], length - 1)
        size = len(is_end) + 1
        return np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends + 1, minlength=size))[:-1] > 0


def unexpected_gaps(values: Floats, machines: Keys, unequipped: dict[int, list[int]]) -> Flags:
    """Flag the missing cells, but for those of sensors that a row's machine never had."""
    is_gap = np.isnan(values)
    for machine, sensors in unequipped.items():
        is_gap[np.ix_(machines == np.uint64(machine), sensors)] = False
    return is_gap


def blank_rows(values: Floats) -> Flags:
    return np.asarray(np.isnan(values).all(axis=1))


def gap_lengths(is_gap: Flags, machines: Rows) -> tuple[Rows, Rows]:
    """Return the length of each run of gaps, and its sensor. `is_gap` has a row for each sensor."""
    sensors, rows = np.nonzero(is_gap)
    starts = np.flatnonzero(_starts(sensors) | _starts(rows - np.arange(len(rows))) | _starts(machines[rows]))
    return np.diff(starts, append=len(rows)), sensors[starts]


def _starts(values: NDArray[np.generic]) -> Flags:
    """Flag each value that differs from the one before it, and the first."""
    flags = np.ones(len(values), bool)
    flags[1:] = values[1:] != values[:-1]
    return flags


class ReadingChecker:
    """Gives each cell its `Status`.

    A fault covers its whole run, so the first few readings of a stuck sensor pass only if they are scored before
    the run is long enough to tell.
    """

    def __init__(self, safeguards: Safeguards, reliance: Floats) -> None:
        unlimited = (-np.inf, np.inf)
        self.watched = watched_sensors(reliance)
        self.safeguards = safeguards
        self.far = np.array([sensor.far or unlimited for sensor in safeguards.sensors]).T
        self.unseen = np.array([sensor.unseen for sensor in safeguards.sensors], float)
        self.references = [safeguards.sensors[position] for position in self.watched]
        self.usual = np.array([sensor.usual or unlimited for sensor in self.references]).reshape(-1, 2).T
        self.min_steps = np.array([sensor.min_step or np.nan for sensor in self.references])
        self.stuck_rows = np.array([sensor.stuck_rows or np.inf for sensor in self.references])
        self.gap_rows = np.array([sensor.gap_rows for sensor in self.references])

    @property
    def context_rows(self) -> int:
        """How many earlier rows of a machine it takes to tell a fault."""
        limits = [self.safeguards.outage_rows, 4 * WINDOW]
        for sensor in self.references:
            limits += [sensor.gap_rows, sensor.stuck_rows or 0, sensor.resting_rows or 0]
        return min(max(limits), _MAX_CONTEXT_ROWS)

    def check(self, values: Floats, series: MachineTimes, follow_runs: bool = True) -> Statuses:
        """`values` has a column for each of the model's features, and NaN for a gap."""
        is_gap = unexpected_gaps(values, series.machines, self.safeguards.unequipped)
        statuses = is_gap.astype(np.uint8)
        statuses[(values < self.far[0]) | (values > self.far[1]) | (values == self.unseen)] = Status.FAR
        if not follow_runs or len(values) < _FAR_RUN or not len(self.watched):
            return statuses
        order, machines = series.in_order()
        by_sensor = values.T[self.watched][:, order]
        found = np.zeros(by_sensor.shape, np.uint8)
        runs = Runs.of(by_sensor, machines)
        of_runs = np.where(self._stuck(runs), Status.STUCK, Status.SHIFTED * self._shifted(runs)).astype(np.uint8)
        if of_runs.any():
            found[runs.cells] = np.repeat(of_runs, runs.lengths)
        is_gap = is_gap.T[self.watched][:, order]
        if is_gap.any():
            found[is_gap & self._dead(is_gap, blank_rows(values)[order], machines)] = Status.DEAD
        sensors, rows = np.nonzero(found)
        statuses[order[rows], self.watched[sensors]] = found[sensors, rows]
        for position, distances in self.disagreements(values, statuses).items():
            if (np.abs(distances) > 1).sum() >= WINDOW / 2:
                runs = Runs.of(distances[None, order], machines)
                is_shifted = np.repeat(_stays_outside(runs, np.abs(runs.values) > 1), runs.lengths)
                rows = order[runs.cells[1][is_shifted]]
                statuses[rows[statuses[rows, position] != Status.STUCK], position] = Status.SHIFTED
        return statuses

    def disagreements(self, values: Floats, statuses: Statuses) -> dict[int, Floats]:
        """Return, for each sensor that has peers, how far each reading lies from what the trusted ones say."""
        found = {}
        for position, reference in zip(self.watched.tolist(), self.references, strict=True):
            if reference.estimates:
                peers = [peer for estimate in reference.estimates for peer in estimate.peers]
                is_sound = (statuses[:, peers] == Status.TRUSTED).all(axis=1)
                found[position] = np.where(is_sound, disagreement(values, position, reference.estimates), np.nan)
        return found

    def _stuck(self, runs: Runs) -> Flags:
        is_stuck = runs.lengths >= self.stuck_rows[runs.sensors]
        long = np.flatnonzero(is_stuck)
        for sensor in np.unique(runs.sensors[long]):
            reference = self.references[sensor]
            resting = long[(runs.sensors[long] == sensor) & np.isin(runs.values[long], reference.resting_values)]
            is_stuck[resting] = runs.lengths[resting] >= (reference.resting_rows or np.inf)
        return is_stuck

    def _shifted(self, runs: Runs) -> Flags:
        """Flag readings that stay outside the usual range, and those that hardly move, as after a division by 1,000."""
        is_quiet = runs.mean_steps(np.nan_to_num(self.min_steps, nan=1)[runs.sensors]) < 1
        is_shifted = runs.covered(is_quiet & np.isfinite(self.min_steps)[runs.sensors], WINDOW + 1)
        is_outside = (runs.values < self.usual[0][runs.sensors]) | (runs.values > self.usual[1][runs.sensors])
        if is_outside.any():
            low, high = self.far[:, self.watched[runs.sensors]]
            is_far = (runs.values < low) | (runs.values > high)
            is_shifted |= runs.covered(runs.window_sums(is_far, _FAR_RUN) == _FAR_RUN, _FAR_RUN)
            is_shifted |= _stays_outside(runs, is_outside)
        return is_shifted

    def _dead(self, is_gap: Flags, is_blank: Flags, machines: Rows) -> Flags:
        """Rows without any reading are an outage of the logger. They say nothing about a single sensor."""
        is_dead = np.zeros_like(is_gap)
        is_dead[:, ~is_blank] = _long_gaps(is_gap[:, ~is_blank], machines[~is_blank], self.gap_rows)
        return is_dead | _long_gaps(is_blank[None], machines, np.array([self.safeguards.outage_rows]))


def _stays_outside(runs: Runs, is_outside: Flags) -> Flags:
    """Flag the stretches in which half of a window's readings lie outside their limits."""
    counts = runs.window_sums(is_outside, WINDOW)
    # Readings around zero in a larger unit fall inside now and then. After a clean break, the first inside is sound.
    last_outside = np.maximum.accumulate(np.arange(len(counts)) * is_outside)
    is_stray = (runs.window_sums(is_outside, _SHIFT_MEMORY) > 0) & (counts[last_outside] < WINDOW)
    return runs.covered(counts >= WINDOW / 2, WINDOW) & (is_outside | is_stray)


def _long_gaps(is_gap: Flags, machines: Rows, limits: Rows) -> Flags:
    lengths, sensors = gap_lengths(is_gap, machines)
    is_long = np.zeros_like(is_gap)
    is_long[is_gap] = np.repeat(lengths >= limits[sensors], lengths)
    return is_long


def with_gaps(columns: Mapping[Any, Column], features: list[str], is_hidden: Flags) -> dict[Any, Column]:
    """Return the columns with the flagged cells null. `is_hidden` has a column for each of `features`."""
    result = dict(columns)
    for position in np.flatnonzero(is_hidden.any(axis=0)):
        name = features[position]
        if name in result:
            result[name] = without(whole(plain(result[name])), is_hidden[:, position])
    return result
