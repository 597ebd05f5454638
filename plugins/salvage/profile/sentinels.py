"""Recognising values such as -9999 that stand for no reading, at the ends of a column's range."""

import math
from collections.abc import Iterator

import numpy as np

from salvage.core.error_codes import HUGE, is_error_code
from salvage.core.tables import Array

_MAX_NESTED = 3  # sentinels at one end: -9999 may hide -999
_ORDINARY_BELOW_HUGE = 1e8  # a column whose readings come nearer than this factor to a huge value is just large
_MAX_ORDINARY = 1e16
_LONG_CODE = 999  # from this size, an error code is unlikely to be a reading, so one occurrence is enough
_MIN_DISTINCT = 5  # a shorter code needs this many other values to stand apart from
_MIN_CODE_REPEATS = 2
_MIN_OTHER_REPEATS = 5  # for a negative whole number that is no known code
_MIN_SPACINGS = 5  # between the only negative value and the others, so that a -1 among counts is left alone


def as_written(value: float, readings: Array) -> float:
    """Return -999.9 for the float32 that is nearest to it."""
    if value % 1 == 0 and abs(value) < HUGE:
        return float(value)
    return float(str(readings.dtype.type(value)))


def find_sentinels(readings: Array, low: float, high: float) -> Iterator[float]:
    """Yield sentinels, from both ends of the range inwards. Infinity stands for huge values that are not round."""
    for end in {low, high}:
        candidate = end
        for _ in range(_MAX_NESTED):
            value = as_written(candidate, readings)
            is_huge = abs(value) >= HUGE
            if not (is_huge or is_error_code(value) or (value < 0 and value % 1 == 0)):
                break
            is_inside = readings > candidate if value < 0 else readings < candidate
            inner = readings[is_inside & (np.abs(readings) < HUGE)]
            if not _stands_apart(value, int((readings == candidate).sum()), inner, is_constant=low == high):
                break
            is_round = float(f"{value:.3g}") == value
            yield math.inf if is_huge and not is_round else value
            if not len(inner):
                break
            candidate = float(inner.min() if value < 0 else inner.max())


def _stands_apart(value: float, repeats: int, inner: Array, is_constant: bool) -> bool:
    """Return whether a value at one end of the range is far from the `inner` readings."""
    if not len(inner):
        return is_constant and (abs(value) >= HUGE or (value <= -_LONG_CODE and is_error_code(value)))
    distinct = np.unique(inner).astype(float)
    if abs(value) >= HUGE:
        return bool(np.median(np.abs(distinct)) < min(abs(value) / _ORDINARY_BELOW_HUGE, _MAX_ORDINARY))

    nearest = distinct[0 if value < 0 else -1]
    distance = abs(value - nearest)
    # The far end may be another sentinel, so the width of the readings is taken from their middle.
    width = 2 * abs(nearest - np.median(distinct))
    is_only_negative = value < 0 <= nearest
    if is_error_code(value) and abs(value) >= _LONG_CODE:
        if len(distinct) > 2 and is_error_code(nearest):  # a lesser code, which is judged in its turn
            return _stands_apart(value, repeats, inner[inner != nearest], is_constant)
        return len(distinct) > 1 and bool(is_only_negative or distance > width)
    min_repeats = _MIN_CODE_REPEATS if is_error_code(value) else _MIN_OTHER_REPEATS
    if len(distinct) < _MIN_DISTINCT or repeats < min_repeats:
        return False
    spacing = np.median(np.diff(distinct))
    return bool(distance > 2 * width or (is_only_negative and distance > _MIN_SPACINGS * spacing))
