"""Numbers such as -9999 that stand for a gap, known by being round, repeated and far from a column's readings."""

import re
from collections.abc import Mapping

HUGE = 1e20
"""No sensor reads this much."""
FEWEST_READINGS = 10
SMALLEST = 99
_ERROR_CODE = re.compile(r"-?(99+|[678]999|7777+|8888+|999+[08])(\.(9+|25))?")
_INTEGER_LIMITS = {-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**31, 2**32 - 1}


def as_written(value: float) -> float:
    """Return -999.9 for the 32-bit float nearest to it."""
    return float(value) if value % 1 == 0 and abs(value) < HUGE else float(f"{value:.7g}")


def _is_error_code(value: float) -> bool:
    if abs(value) >= HUGE:
        return float(f"{value:.3g}") == value or f"{abs(value):.5g}" == "3.4028e+38"
    return value in _INTEGER_LIMITS or bool(_ERROR_CODE.fullmatch(f"{value:.15g}"))


def is_round(value: float) -> bool:
    """Tell whether a number could be a code: all nines, the limit of a type, or a negative one such as -200."""
    if abs(value) < SMALLEST or SMALLEST <= value < 999:
        return False
    value = as_written(value)
    return _is_error_code(value) or (value < 0 and float(f"{value:.1g}") == value)


def is_outside(code: float, low: float, high: float) -> bool:
    """Tell whether a code lies far from the readings, which run from `low` to `high`."""
    if code > 0:
        return code >= 2 * high and code - high > high - low
    if low >= 0:  # no reading is negative, so a negative code stands out though it is near
        return _is_error_code(code) or low - code > (high - low) / 20
    return code <= 2 * low and low - code > high - low


def proved_codes(counts: Mapping[float, int], readings: int, low: float | None, high: float | None) -> set[float]:
    """Return the round values that a column's own cells show to be codes."""
    if low is None or high is None:  # a dead sensor
        return {code for code, count in counts.items() if count > 1 and code <= -999 and _is_error_code(code)}
    # -100 beside 0 and 50 is one more setpoint.
    is_measured = high % 10 != 0 or low % 10 != 0
    candidates = {code for code, count in counts.items() if count > 1 and (is_measured or _is_error_code(code))}
    if readings < FEWEST_READINGS:
        return set()
    # A round value that is a reading widens the range for the others.
    ordinary = [code for code in counts if not is_outside(code, low, high)]
    return {code for code in candidates if is_outside(code, min([low, *ordinary]), max([high, *ordinary]))}
