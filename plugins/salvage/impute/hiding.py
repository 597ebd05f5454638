"""Choosing known cells to hide, so that fills can be compared with the truth."""

import numpy as np

from salvage.core.tables import Array, Flags

_HIDDEN_SHARE = 0.1
_MAX_HIDDEN_CELLS = 1_000  # of one column: more would sharpen its error little, and give each row a system of its own
_STRETCHES = 32  # long enough to hold whole outages, and many enough to cover the table
_HIDE_EVERY = 4  # of those stretches, so that most rows stay as they are to learn from
_SLOW_SHARE = 0.9  # of a slow sensor's readings are followed by a gap
_MIN_SLOW_READINGS = 6  # fewer show no rhythm


def hide_scattered(missing: Flags, random: np.random.Generator) -> Flags:
    """Choose single cells at random."""
    readings = np.maximum(len(missing) - np.count_nonzero(missing, axis=0), 1)
    share = np.minimum(_HIDDEN_SHARE, _MAX_HIDDEN_CELLS / readings)
    return ~missing & (random.random(missing.shape, np.float32) < share)


def hide_like_gaps(missing: Flags, random: np.random.Generator) -> Flags:
    """Copy the table's own gaps onto other rows. They keep their lengths, and columns that fail together still do."""
    rows = len(missing)
    hidden = np.zeros_like(missing)
    for stretch in np.array_split(np.arange(rows), _STRETCHES)[random.integers(_HIDE_EVERY) :: _HIDE_EVERY]:
        hidden[stretch] = missing[(stretch + random.integers(rows)) % rows]
    return thin_slow_sensors(hidden & ~missing, missing)


def slow_sensors(missing: Flags) -> Flags:
    """Return which columns report less often than the rows come, such as an hourly analyser among minute rows."""
    readings = np.count_nonzero(~missing[:-1], axis=0)
    followed_by_gap = np.count_nonzero(~missing[:-1] & missing[1:], axis=0)
    return (readings >= _MIN_SLOW_READINGS) & (followed_by_gap >= _SLOW_SHARE * readings)


def thin_slow_sensors(hidden: Flags, missing: Flags) -> Flags:
    """Change `hidden`, in place, to hide every second reading of each slow sensor.

    Its real gaps lie between one reading and the next. Copying them onto other rows would hide many readings in a row,
    and so test an outage that the sensor never has.
    """
    for column in np.flatnonzero(slow_sensors(missing)):
        hidden[:, column] = False
        hidden[np.flatnonzero(~missing[:, column])[1::2], column] = True
    return hidden


def cell_losses(true: Array, filled: Array | float, *, is_category: bool) -> Array:
    """Return each cell's squared error, or for a category 1 where the fill is wrong."""
    return (true != filled).astype(float) if is_category else (true - filled) ** 2
