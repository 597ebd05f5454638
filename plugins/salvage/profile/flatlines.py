"""Recognising sensors that rest at one value together, as they do when they are off or frozen."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from salvage.core.mask import count, pack, unpack
from salvage.core.tables import Array, Flags
from salvage.profile.outages import true_runs
from salvage.profile.sentinels import as_written

_MIN_ROWS = 10
_ONE_ROW_IN = 100  # and at least 1% of the rows
_MIN_MOVING_SHARE = 0.25  # a gauge that moves less often reads zero by nature
_MIN_DISTINCT = 20  # a column with fewer values is a count or a switch, which repeats by nature
_MIN_COLUMNS = 3  # one or two sensors may well rest by themselves
_MAX_LEADERS = 100  # each is compared with all other columns
_MIN_SHARED = 0.9  # of a leader's resting rows
_TIMES_CHANCE = 3  # a fault lasts this many times longer than the longest run that chance would give
_LONG_RUN_SHARE = 0.25  # of the longest run: shorter ones are ignored in looking for a rhythm
_MIN_PERIODS = 3
_REGULAR = 0.1  # periods within this share of their median are a rhythm
_MIN_JUMP = 0.2


@dataclass(frozen=True)
class Resting:
    """The rows in which a sensor that otherwise moves rests at one value."""

    column: str
    value: float
    rows: Flags
    jump: float
    """How far the readings next to those rows are from the value, as a share of the usual distance."""


def find_resting(name: str, readings: Array) -> Resting | None:
    observed = np.isfinite(readings)
    min_rows = max(_MIN_ROWS, len(readings) // _ONE_ROW_IN)
    repeats = (readings[1:] == readings[:-1]) & observed[1:]
    if np.count_nonzero(repeats) < min_rows:
        return None
    levels, counts = np.unique(readings[1:][repeats], return_counts=True)
    value = float(levels[counts.argmax()])
    repeats_value = repeats & (readings[1:] == value)
    rows = np.append(repeats_value, False) | np.append(False, repeats_value)
    moving = readings[observed & ~rows]
    repeats_other_values = repeats.sum() - counts.max() > len(moving) / 2  # as a held lab result does
    if counts.max() < min_rows or len(moving) < _MIN_MOVING_SHARE * observed.sum() or repeats_other_values:
        return None
    usual_distance = np.median(np.abs(moving - value))
    if len(np.unique(moving)) < _MIN_DISTINCT or not usual_distance:
        return None
    beside = observed & ~rows & (np.append(rows[1:], False) | np.append(False, rows[:-1]))
    jump = np.median(np.abs(readings[beside] - value)) / usual_distance if beside.any() else 1
    return Resting(name, as_written(value, readings), rows, float(jump))


def resting_together(resting: list[Resting]) -> Iterator[tuple[list[Resting], float]]:
    """Yield each group of sensors whose rest looks like a fault, with the share of the rows in which all rest."""
    if not resting:
        return
    bits = pack(np.stack([sensor.rows for sensor in resting]))
    row_counts = count(bits)
    is_grouped = np.zeros(len(resting), bool)
    for leader in np.argsort(-row_counts, kind="stable")[:_MAX_LEADERS]:
        if is_grouped[leader]:
            continue
        # A member may rest at other times too, but not for longer than it does with the leader.
        shared = count(bits & bits[leader])
        members = np.flatnonzero((shared >= _MIN_SHARED * row_counts[leader]) & (shared >= row_counts / 2))
        if np.count_nonzero(~is_grouped[members]) < _MIN_COLUMNS:
            continue
        is_grouped[members] = True
        group = [resting[member] for member in members]
        rows = unpack(np.bitwise_and.reduce(bits[members]), len(resting[0].rows))
        if _is_fault(rows, group):
            yield group, float(rows.mean())


def _is_fault(rows: Flags, group: list[Resting]) -> bool:
    """A fault lasts and comes abruptly. Solar power fades to zero, and does so every night."""
    starts, stops = true_runs(rows)
    if not len(starts):
        return False
    lengths = stops - starts
    longest_by_chance = np.log(len(rows)) / -np.log(rows.mean())
    if lengths.max() < max(_MIN_ROWS, _TIMES_CHANCE * longest_by_chance):
        return False
    periods = np.diff(starts[lengths >= _LONG_RUN_SHARE * lengths.max()])
    is_regular = len(periods) >= _MIN_PERIODS and np.median(np.abs(periods / np.median(periods) - 1)) < _REGULAR
    return not is_regular and bool(np.median([sensor.jump for sensor in group]) > _MIN_JUMP)
