"""Placing values in a plot. Places are percentages, so that a chart takes any width and its text stays sharp."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Self

# The size of a numbered marker, in percent of the plot.
_LABEL_WIDTH = 4.2
_LABEL_HEIGHT = 11
_MAX_LABEL_STEPS = 8
_MAX_TICKS = 7


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float | None], whole: bool = False) -> Self:
        """Return a scale that covers the values. Its ticks are round, and whole numbers if `whole`."""
        known = [value for value in values if value is not None] or [0]
        low = min(known)
        high = max(known)
        if math.isclose(low, high, abs_tol=1e-300):
            margin = abs(low) / 10 or 1
            low -= margin
            high += margin
        rough = high / _MAX_TICKS - low / _MAX_TICKS  # divided first, so that huge values do not overflow
        power = 10 ** math.floor(math.log10(rough))
        step = max(next(n * power for n in (1, 2, 5, 10) if n * power >= rough), whole)
        return cls(low, high, [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)])

    def at(self, value: float) -> float:
        return round(100 * ((value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)), 1)


def polyline(x: Scale, y: Scale, values: Iterable[float], start: int = 0) -> str:
    """Return SVG points for values at `start`, `start` + 1 and so on. Of those at one place, keep the ends."""
    points = []
    for place, same in groupby(enumerate(values, start), lambda point: x.at(point[0])):
        there = [value for _, value in same]
        heights = [round(100 - y.at(value), 1) for value in dict.fromkeys([there[0], there[-1]])]
        points += [f"{place},{height}" for height in dict.fromkeys(heights)]
    return " ".join(points)


def pins(x: Scale, y: Scale, points: Iterable[tuple[float, float]]) -> list[tuple[float, float, float]]:
    """Return each point's place, and the nearest height at which its label covers no other point or label."""
    places = [(x.at(across), y.at(up)) for across, up in points]
    placed: list[tuple[float, float, float]] = []
    for left, bottom in places:
        near = [*places, *((other, label) for other, _, label in placed)]
        taken = [height for other, height in near if abs(other - left) < _LABEL_WIDTH]
        heights = [bottom + side * n * _LABEL_HEIGHT for n in range(1, _MAX_LABEL_STEPS + 1) for side in (1, -1)]
        free = (h for h in heights if 5 <= h <= 100 and all(abs(h - label) > _LABEL_HEIGHT - 1 for label in taken))
        placed.append((left, bottom, round(next(free, bottom), 1)))
    return placed
