"""Numbers and times as people read them."""

import re
from datetime import UTC, datetime

_SECONDS_IN = {"days": 86_400, "hours": 3_600, "min": 60}


def number(value: float | None) -> str:
    """Show whole numbers in full, and others to three digits."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if isinstance(value, int) or 100 <= abs(value) < 1e12 else f"{value:.3g}"


def short(value: float) -> str:
    """Abbreviate a number for an axis, such as 1.5M."""
    for size, suffix in (1e9, "bn"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1e3 * size:
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}"


def duration(seconds: float) -> str:
    """Use the largest unit of which there are at least two."""
    unit = next((unit for unit, size in _SECONDS_IN.items() if abs(seconds) >= 2 * size), "s")
    amount = seconds / _SECONDS_IN.get(unit, 1)
    rounded = float(f"{amount:.2g}") if amount < 10 else round(amount)
    return f"{number(rounded)} {unit}"


def moment(time: datetime | str) -> str:
    """Show a time to the minute. A time in the data keeps its own zone."""
    if isinstance(time, datetime):
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return re.sub(r"( \d\d:\d\d):\d\d(\.\d+)?", r"\1", time)


def sentence(clause: str) -> str:
    """Give a clause a capital letter and a full stop."""
    ending = "" if clause.endswith((".", "?")) else "."
    return clause[:1].upper() + clause[1:] + ending
