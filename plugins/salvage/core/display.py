"""Numbers and times as people read them."""

import re
from datetime import UTC, datetime

_UNITS = [(86_400 * 2, 86_400, "days"), (3_600 * 2, 3_600, "hours"), (120, 60, "min"), (0, 1, "s")]


def number(value: float | None) -> str:
    """Whole numbers in full, and others to three digits."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if isinstance(value, int) or 100 <= abs(value) < 1e12 else f"{value:.3g}"


def short(value: float) -> str:
    """For an axis: 1.5M."""
    for size, suffix in (1e9, "bn"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1e3 * size:
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}"


def duration(seconds: float) -> str:
    size, unit = next((size, unit) for least, size, unit in _UNITS if abs(seconds) >= least)
    return f"{number(float(f'{seconds / size:.2g}') if seconds < 10 * size else round(seconds / size))} {unit}"


def moment(time: datetime | str) -> str:
    """To the minute. A time in the data keeps its own zone."""
    if isinstance(time, datetime):
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return re.sub(r"( \d\d:\d\d):\d\d(\.\d+)?", r"\1", time)


def sentence(clause: str) -> str:
    return clause[:1].upper() + clause[1:] + "." * (not clause.endswith("."))
