"""Intervals and probabilities that allow for each row's own gaps.

Both are fitted on out-of-fold answers to rows whose cells were hidden on purpose, after Zaffran, Dieuleveut, Josse and
Romano, "Conformal Prediction with Missing Values" (2023).
"""

from dataclasses import dataclass

import numpy as np

from salvage.core.tables import Flags, Floats
from salvage.store.safeguards import Calibration, Intervals

COVERAGE = 0.9
_COST_BINS = 8
_MIN_BIN_ROWS = 50
_OWN_COSTS = 12
"""So many sensors get a cost of their own. The others share one, by their reliance."""
_SMALLEST_PROBABILITY = 1e-6
_MIN_STRETCH = 0.05


@dataclass(frozen=True)
class GapTrials:
    """The same labelled rows, answered several times with other cells hidden. The first round hides none."""

    target: Floats
    answers: Floats
    """Rounds by rows by classes."""
    missing: Flags
    """Rounds by rows by features."""


def fit_intervals(trials: GapTrials, reliance: Floats) -> Intervals:
    """Rank the rows by what their gaps cost, and take the errors' quantile at each level of cost."""
    from scipy.optimize import isotonic_regression

    costs = _gap_costs(trials, reliance)
    errors = np.abs(trials.answers[:, :, 0] - trials.target).ravel()
    row_costs = (trials.missing @ costs).ravel()
    # Rows with the least cost get a bin of their own, since most live rows are such.
    edges = np.unique(np.quantile(row_costs, np.arange(_COST_BINS) / _COST_BINS, method="lower"))
    bins = np.searchsorted(edges, row_costs)
    large = np.flatnonzero(np.bincount(bins) >= min(_MIN_BIN_ROWS, np.bincount(bins).max()))
    bins = large[np.searchsorted(large, bins).clip(max=len(large) - 1)]
    level = min(1.0, COVERAGE * (1 + 1 / len(trials.target)))
    widths = [np.quantile(errors[bins == number], level) for number in large]
    return Intervals(
        costs=costs.tolist(),
        knots=[np.median(row_costs[bins == number]) for number in large],
        widths=isotonic_regression(widths, weights=np.bincount(bins)[large]).x.tolist(),
    )


def _gap_costs(trials: GapTrials, reliance: Floats) -> Floats:
    """Regress the squared change of each answer on the cells that were hidden."""
    from scipy.optimize import nnls

    hidden = (trials.missing & ~trials.missing[0]).reshape(-1, len(reliance))
    changes = ((trials.answers - trials.answers[0]) ** 2).ravel()
    own = np.argsort(-reliance, kind="stable")[:_OWN_COSTS]
    coefficients, _ = nnls(np.column_stack([hidden[:, own], hidden @ reliance]), changes)
    # The small share of the mean change makes every gap cost something.
    costs = reliance * (coefficients[-1] + 0.05 * changes.mean())
    costs[own] += coefficients[:-1]
    return costs


def half_widths(intervals: Intervals, missing: Flags) -> Floats:
    return np.interp(missing @ np.array(intervals.costs), intervals.knots, intervals.widths)


def fit_calibration(trials: GapTrials, reliance: Floats, shares: Floats) -> Calibration:
    """Find the likeliest correction. A penalty keeps it near none where there are few labels."""
    from scipy.optimize import minimize

    rounds, _, classes = trials.answers.shape
    center = np.log(np.maximum(shares, _SMALLEST_PROBABILITY))
    log_odds = _log_odds(trials.answers.reshape(-1, classes), center)
    powers = _powers((trials.missing @ reliance).ravel())
    truth = np.eye(classes)[np.tile(trials.target.astype(int), rounds)]
    # The rounds repeat the same labels, so they are worth less than as many rows.
    weight = rounds**-0.5

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slopes = parameters[:2]
        shifts = parameters[2:].reshape(2, classes)
        probabilities = _corrected(log_odds, powers, center, slopes, shifts)
        residuals = probabilities - truth
        gradient = np.concatenate([powers.T @ (residuals * log_odds).sum(axis=1), (powers.T @ residuals).ravel()])
        misfit = -np.log((probabilities * truth).sum(axis=1) + np.finfo(float).tiny).sum()
        return weight * misfit + parameters @ parameters / 2, weight * gradient + parameters

    best = minimize(loss, np.zeros(2 + 2 * classes), jac=True, method="L-BFGS-B", options={"maxiter": 30}).x
    return Calibration(center=center.tolist(), slopes=best[:2].tolist(), shifts=best[2:].reshape(2, classes).tolist())


def calibrated(calibration: Calibration, probabilities: Floats, lost_reliance: Floats) -> Floats:
    center = np.array(calibration.center)
    slopes = np.array(calibration.slopes)
    shifts = np.array(calibration.shifts)
    corrected = _corrected(_log_odds(probabilities, center), _powers(lost_reliance), center, slopes, shifts)
    return np.where(lost_reliance[:, None] > 0, corrected, probabilities)


def _log_odds(probabilities: Floats, center: Floats) -> Floats:
    return np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY)) - center


def _powers(lost_reliance: Floats) -> Floats:
    return np.column_stack([lost_reliance, lost_reliance**2])


def _corrected(log_odds: Floats, powers: Floats, center: Floats, slopes: Floats, shifts: Floats) -> Floats:
    stretch = np.maximum(1 + powers @ slopes, _MIN_STRETCH)
    logits = center + stretch[:, None] * log_odds + powers @ shifts
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
