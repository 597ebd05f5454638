"""Correcting a predicted quantity from the errors that were known by then, as soft sensors do with lab results."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from salvage.core.rows import Rows
from salvage.training.features import Matrix

LABELS = 8
"""How many of the latest labels are used."""
_MAX_REACH = 20_000
_SLOW_FACTOR = 16
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Points:
    """Rows of a `Series`, in its order, with the model's answers before any correction."""

    places: Rows
    depth: Rows
    times: Matrix
    answers: Matrix

    def __getitem__(self, rows: np.ndarray) -> "Points":
        return Points(self.places[rows], self.depth[rows], self.times[rows], self.answers[rows])


@dataclass
class Correction:
    """Takes the error to be a quick drift, a slow drift and noise, and predicts it from the known errors (kriging)."""

    stored_as = "correction"

    target: str
    delay: float
    """How long after its row a label is known, in microseconds."""
    reach: int
    """Labels more than this many rows back are not used."""
    memory: float
    """The time in which the quick drift fades to 1/e."""
    quick: float
    slow: float
    """The two drifts' shares of the error's variance. The rest is noise."""
    persistence: float
    """From 0 to 1: how much of the change that the model sees since a label is disbelieved."""

    def shifts(self, points: Points, known: Points, labels: Matrix) -> Matrix:
        """Return what to add to each point's answer. `known` are the rows that have these labels."""
        shifts = np.zeros(len(points.places))
        for start in range(0, len(shifts) if len(labels) else 0, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(shifts)))
            shifts[rows] = self._shifts(points[rows], known, labels)
        return shifts

    def _shifts(self, points: Points, known: Points, labels: Matrix) -> Matrix:
        used = self._count_known(points, known)[:, None] - 1 - np.arange(LABELS)
        is_used = used >= 0
        used = used.clip(min=0)
        is_used &= points.places[:, None] - known.places[used] <= np.minimum(points.depth, self.reach)[:, None]
        ages = np.where(is_used, points.times[:, None] - known.times[used], 0)
        among = self._covariance(np.abs(ages[:, :, None] - ages[:, None])) * (is_used[:, :, None] & is_used[:, None])
        among[:, np.arange(LABELS), np.arange(LABELS)] = 1
        weights = np.linalg.solve(among, (self._covariance(ages) * is_used)[:, :, None])[:, :, 0]
        then = known.answers[used]
        errors = labels[used] - then + self.persistence * (then - points.answers[:, None])
        return (weights * errors).sum(axis=1)

    def _count_known(self, points: Points, known: Points) -> Rows:
        """For each point, count the labels of earlier series, and those of its own that had arrived by its time."""
        starts = np.concatenate([points.places - points.depth, known.places - known.depth])
        # A label is never known at its own row's time. With a delay, it is known at the very moment that it is due.
        moments = np.concatenate([points.times, known.times + self.delay])
        is_label = np.arange(len(starts)) >= len(points.places)
        order = np.lexsort((~is_label if self.delay else is_label, moments, starts))
        counts = np.empty(len(order), np.intp)
        counts[order] = is_label[order].cumsum()
        return np.where(np.isnan(points.times), 0, counts[~is_label])

    def _covariance(self, ages: Matrix) -> Matrix:
        return self.quick * np.exp(-ages / self.memory) + self.slow * np.exp(-ages / (_SLOW_FACTOR * self.memory))


def correction_options(target: str, delay: float, spacing: float, step: float) -> list[Correction]:
    """Return the corrections to choose from, a cautious one first. `spacing` is the usual time between labels."""
    reach = int(min(_MAX_REACH, (delay + 2 * LABELS * spacing) / step))
    shares = [(0.5, 0.3), (0.9, 0.08), (0.65, 0.33), (0.3, 0.68), (0.2, 0.2)]
    return [
        Correction(target, delay, reach, memory * max(spacing, delay), quick, slow, persistence)
        for memory, (quick, slow), persistence in product([1, 0.4, 2.5, 8], shares, [0.0, 0.3, 0.6])
    ]
