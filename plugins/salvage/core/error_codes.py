"""The numbers that instruments and programs write where they have no reading."""

import re

HUGE = 1e20
"""No sensor reads this much."""
_SPELLED = re.compile(r"-?(99+|[678]999|7777+|8888+|999+[08])(\.(9+|25))?")
_INTEGER_LIMITS = {-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**31, 2**32 - 1}


def as_written(value: float) -> float:
    """Return -999.9 for the 32-bit float nearest to it."""
    return float(value) if value % 1 == 0 and abs(value) < HUGE else float(f"{value:.7g}")


def is_error_code(value: float) -> bool:
    """Tell whether a number is all nines, a logger's code such as -7999, or the limit of a type."""
    if abs(value) >= HUGE:
        return float(f"{value:.3g}") == value or f"{abs(value):.5g}" == "3.4028e+38"
    return value in _INTEGER_LIMITS or bool(_SPELLED.fullmatch(f"{value:.15g}"))
