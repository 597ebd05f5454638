"""Ridge and logistic regression, plain or with a Gaussian kernel, kept as plain arrays.

They learn from complete rows. To answer a row with gaps, they take each missing number to be what the row's other
numbers suggest. For ridge regression, that gives about the answer of a model fitted without the missing columns.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from salvage.core.tables import Flags
from salvage.training.features import Matrix
from salvage.training.named_estimator import Scaler
from salvage.training.trees import probabilities

_PENALTIES = np.logspace(-4, 1, 11)
"""For each row, on columns of unit variance."""
_PENALTY_FOLDS = 5
_KERNEL_CENTERS = 200
_RECENCY = 2.0
"""In a series, the newest row counts e to this power times as much as the oldest, since sensors drift."""
_SOLVED_CELLS = 4_000_000
_SHARED_ROWS = 16
_CACHED_ROWS = 512
"""The kernel of so many rows stays in the processor's cache."""


@dataclass
class Kernel:
    """A row's closeness to each of some training rows."""

    stored_as = "kernel"

    weights: Matrix
    """Columns that follow the target count for more in a distance."""
    centers: Matrix

    @classmethod
    def fit(cls, design: Matrix, outcomes: Matrix, width: float) -> Self:
        """The wider it is, the more gently it curves. At a width of 2, two typical rows are 1/e close."""
        variance = design.var(axis=0)
        covariance = (design - design.mean(axis=0)).T @ outcomes / len(design)
        correlation = np.abs(covariance / _nonzero(outcomes.std(axis=0))).max(axis=1) / _nonzero(np.sqrt(variance))
        weights = correlation + 0.05  # a column that says nothing alone may still say something with others
        weights /= np.sqrt(_nonzero(width * weights**2 @ variance))
        rows = np.random.default_rng(0).permutation(len(design))[:_KERNEL_CENTERS]
        return cls(weights, design[rows] * weights)

    def transform(self, design: Matrix) -> Matrix:
        return self._closeness(design * self.weights)

    def whitening(self) -> Matrix:
        """Return the map under which an ordinary ridge penalty is that of kernel ridge regression (Nyström)."""
        spectrum, axes = np.linalg.eigh(self._closeness(self.centers))
        kept = spectrum > 1e-6
        return axes[:, kept] / np.sqrt(spectrum[kept])

    def _closeness(self, points: Matrix) -> Matrix:
        exponent = points @ (2 * self.centers.T)
        exponent -= np.einsum("rc,rc->r", points, points)[:, None]
        exponent -= (self.centers**2).sum(axis=1)
        return np.exp(exponent, out=exponent)


@dataclass
class Linear:
    stored_as = "linear"

    classes_: NDArray[np.intp]
    low: Matrix
    high: Matrix
    """Each column is clipped to these, so that one wild reading cannot carry the answer away."""
    scaler: Scaler
    precision: Matrix
    """The inverse of the standardised numbers' covariance."""
    kernel: Kernel | None
    coefficients: Matrix
    intercept: Matrix
    root_variance: float | None = None
    """Where it predicts the square root of a quantity, its error there. Squaring loses that much on average."""

    @classmethod
    def fit(
        cls,
        values: Matrix,
        target: Matrix,
        is_category: Flags,
        *,
        is_classifier: bool,
        kernel_width: float | None = None,
        is_series: bool = False,
    ) -> Self:
        """Only categories may have gaps: a missing one is none of its levels. Rows that err alike lie together."""
        low, high = _fences(values, is_category)
        values = values.clip(low, high)
        scaler = Scaler.fit(values, is_category)
        design = scaler.transform(values)
        classes = np.unique(target).astype(np.intp) if is_classifier else np.empty(0, np.intp)
        outcomes = (target[:, None] == classes).astype(float) if is_classifier else target[:, None]

        numbers = design[:, : len(scaler.numbers)]
        # The fewer the rows, the less their correlations are to be believed.
        shrinkage = 0.001 + 0.1 * numbers.shape[1] / len(numbers)
        precision = np.linalg.inv(numbers.T @ numbers / len(numbers) + shrinkage * np.eye(numbers.shape[1]))

        kernel = Kernel.fit(design, outcomes, kernel_width) if kernel_width else None
        if kernel:
            whitening = kernel.whitening()
            design = kernel.transform(design) @ whitening
        weights = np.exp(np.linspace(0, _RECENCY if is_series else 0, len(design)))
        ridge = _Ridge(design, weights / weights.mean(), _PENALTIES * (len(design) / 100 if kernel else len(design)))
        root_variance = None
        if is_classifier:
            penalty = ridge.choose(outcomes)[0] * outcomes.var(axis=0).mean()
            coefficients, intercept = _logistic(design, target, ridge.weights, penalty)
        else:
            coefficients, intercept, root_variance = _regression(ridge, outcomes, may_take_root=is_series)
        if kernel:
            coefficients = whitening @ coefficients
        return cls(classes, low, high, scaler, precision, kernel, coefficients, intercept, root_variance)

    def predict(self, values: Matrix) -> Matrix:
        """For a classifier, return the margins."""
        design = self.scaler.transform(values.clip(self.low, self.high))
        _estimate_gaps(design[:, : len(self.precision)], self.precision)
        parts = np.array_split(design, 1 + len(design) // _CACHED_ROWS)
        expanded = map(self.kernel.transform, parts) if self.kernel else [design]
        answers = np.vstack([part @ self.coefficients for part in expanded]) + self.intercept
        return answers if self.root_variance is None else answers.clip(min=0) ** 2 + self.root_variance

    def predict_proba(self, values: Matrix) -> Matrix:
        return probabilities(self.predict(values))


def _nonzero(divisor: Matrix) -> Matrix:
    return np.where(divisor > 0, divisor, 1)


def _fences(values: Matrix, is_category: Flags) -> tuple[Matrix, Matrix]:
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    margin = np.where(high > low, (high - low) / 2, np.ptp(values, axis=0))
    return np.where(is_category, -np.inf, low - margin), np.where(is_category, np.inf, high + margin)


class _Ridge:
    """Weighted ridge regression that chooses its penalty on stretches of rows left out.

    Leaving out single rows, as scikit-learn's RidgeCV does, picks far too small a penalty for a series.
    """

    def __init__(self, design: Matrix, weights: Matrix, penalties: Matrix) -> None:
        self.weights = weights
        self.penalties = penalties
        self.center = weights @ design / len(design)
        self.design = design - self.center
        parts = np.array_split(np.arange(len(design)), min(_PENALTY_FOLDS, len(design)))
        self.stretches = [slice(rows[0], rows[-1] + 1) for rows in parts]
        # numpy multiplies a matrix by its own transpose in half the time.
        scaled = (self.design[rows] * np.sqrt(weights[rows, None]) for rows in self.stretches)
        grams = [part.T @ part for part in scaled]
        self.gram = np.sum(grams, axis=0)
        self.decompositions = [np.linalg.eigh(self.gram - gram) for gram in grams]

    def choose(self, outcomes: Matrix) -> tuple[float, Matrix]:
        """Return the best penalty, and its predictions for the rows left out."""
        mean = self.weights @ outcomes / len(outcomes)
        weighted = self.weights[:, None] * (outcomes - mean)
        moments = self.design.T @ weighted
        paths = []
        for rows, (spectrum, axes) in zip(self.stretches, self.decompositions, strict=True):
            rotated = axes.T @ (moments - self.design[rows].T @ weighted[rows])
            shrunk = np.hstack([rotated / (spectrum[:, None] + penalty) for penalty in self.penalties])
            paths.append(self.design[rows] @ (axes @ shrunk))
        predictions = [mean + part for part in np.hsplit(np.vstack(paths), len(self.penalties))]
        best = min(range(len(self.penalties)), key=lambda at: self.error(predictions[at], outcomes))
        return float(self.penalties[best]), predictions[best]

    def error(self, predictions: Matrix, outcomes: Matrix) -> float:
        return float((self.weights @ (predictions - outcomes) ** 2).sum() / len(outcomes))

    def solve(self, outcomes: Matrix, penalty: float) -> tuple[Matrix, Matrix]:
        mean = self.weights @ outcomes / len(outcomes)
        moments = self.design.T @ (self.weights[:, None] * (outcomes - mean))
        coefficients = np.linalg.solve(self.gram + penalty * np.eye(len(self.gram)), moments)
        return coefficients, mean - self.center @ coefficients


def _regression(ridge: _Ridge, outcomes: Matrix, may_take_root: bool) -> tuple[Matrix, Matrix, float | None]:
    """Fit the quantity or its square root, whichever predicts it better.

    The root helps with series of concentrations. On other tables it gained nothing, and squaring magnifies outliers.
    """
    penalty, predictions = ridge.choose(outcomes)
    if may_take_root and outcomes.min() >= 0:
        roots = np.sqrt(outcomes)
        root_penalty, root_predictions = ridge.choose(roots)
        coefficients, intercept = ridge.solve(roots, root_penalty)
        variance = ridge.error((ridge.design + ridge.center) @ coefficients + intercept, roots)
        if ridge.error(root_predictions.clip(min=0) ** 2 + variance, outcomes) < ridge.error(predictions, outcomes):
            return coefficients, intercept, variance
    return *ridge.solve(outcomes, penalty), None


def _logistic(design: Matrix, target: Matrix, weights: Matrix, penalty: float) -> tuple[Matrix, Matrix]:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # validation shows what a fit that has not converged is worth
        fitted = LogisticRegression(C=1 / penalty, max_iter=50).fit(design, target.astype(int), weights)
    return fitted.coef_.T, fitted.intercept_


def _estimate_gaps(numbers: Matrix, precision: Matrix) -> None:
    """In place: give each missing number its mean under a Gaussian, given the row's other numbers."""
    missing = np.isnan(numbers)
    counts = missing.sum(axis=1)
    numbers[missing] = 0
    rows = np.flatnonzero(counts)
    pull = numbers[rows] @ precision
    patterns = np.packbits(missing[rows], axis=1).tobytes()
    width = len(patterns) // max(1, len(rows))
    _, pattern, sizes = np.unique(np.frombuffer(patterns, f"V{max(1, width)}"), return_inverse=True, return_counts=True)
    # Rows that share their gaps share one system of equations. The others are solved side by side.
    for shared in np.flatnonzero(sizes >= _SHARED_ROWS):
        alike = np.flatnonzero(pattern == shared)
        gaps = np.flatnonzero(missing[rows[alike[0]]])
        estimates = np.linalg.solve(precision[np.ix_(gaps, gaps)], pull[np.ix_(alike, gaps)].T)
        numbers[np.ix_(rows[alike], gaps)] = -estimates.T
    counts = np.where(sizes[pattern] < _SHARED_ROWS, counts[rows], 0)
    for count in np.unique(counts[counts > 0]):
        equally_many = np.flatnonzero(counts == count)
        for part in np.array_split(equally_many, 1 + len(equally_many) * count**2 // _SOLVED_CELLS):
            columns = missing[rows[part]].nonzero()[1].reshape(len(part), count)
            systems = precision[columns[:, :, None], columns[:, None]]
            numbers[rows[part, None], columns] = -np.linalg.solve(systems, pull[part[:, None], columns, None])[:, :, 0]
