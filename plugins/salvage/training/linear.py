"""Ridge and logistic regression, plain or with a Gaussian kernel, kept as plain arrays.

They learn from complete rows. To answer a row with gaps, they take each missing number to be what the row's other
numbers suggest. For ridge regression, that gives the answer of a model fitted without the missing columns.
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
_KERNEL_CENTERS = 300
_KERNEL_WIDTH = 4.0
"""Twice the mean squared distance between two rows, which gives a gently curved surface."""
_SOLVED_CELLS = 4_000_000


@dataclass
class Kernel:
    """A row's closeness to each of some training rows."""

    stored_as = "kernel"

    weights: Matrix
    """Columns that follow the target count for more in a distance."""
    centers: Matrix

    @classmethod
    def fit(cls, design: Matrix, outcomes: Matrix) -> Self:
        variance = design.var(axis=0)
        covariance = (design - design.mean(axis=0)).T @ outcomes / len(design)
        correlation = np.abs(covariance / _nonzero(outcomes.std(axis=0))).max(axis=1) / _nonzero(np.sqrt(variance))
        weights = correlation + 0.05  # a column that says nothing alone may still say something with others
        weights /= np.sqrt(_nonzero(_KERNEL_WIDTH * weights**2 @ variance))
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
        exponent = 2 * points @ self.centers.T
        exponent -= (points**2).sum(axis=1, keepdims=True)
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

    @classmethod
    def fit(cls, values: Matrix, target: Matrix, is_category: Flags, *, is_classifier: bool, is_curved: bool) -> Self:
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

        kernel = Kernel.fit(design, outcomes) if is_curved else None
        if kernel:
            whitening = kernel.whitening()
            design = kernel.transform(design) @ whitening
        penalties = _PENALTIES * (len(design) / 100 if kernel else len(design))
        coefficients, intercept, penalty = _ridge(design, outcomes, penalties)
        if is_classifier:
            coefficients, intercept = _logistic(design, target, penalty * outcomes.var(axis=0).mean())
        if kernel:
            coefficients = whitening @ coefficients
        return cls(classes, low, high, scaler, precision, kernel, coefficients, intercept)

    def predict(self, values: Matrix) -> Matrix:
        """For a classifier, return the margins."""
        design = self.scaler.transform(values.clip(self.low, self.high))
        _estimate_gaps(design[:, : len(self.precision)], self.precision)
        if self.kernel:
            design = self.kernel.transform(design)
        return design @ self.coefficients + self.intercept

    def predict_proba(self, values: Matrix) -> Matrix:
        return probabilities(self.predict(values))


def _nonzero(divisor: Matrix) -> Matrix:
    return np.where(divisor > 0, divisor, 1)


def _fences(values: Matrix, is_category: Flags) -> tuple[Matrix, Matrix]:
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    margin = np.where(high > low, (high - low) / 2, np.ptp(values, axis=0))
    return np.where(is_category, -np.inf, low - margin), np.where(is_category, np.inf, high + margin)


def _ridge(design: Matrix, outcomes: Matrix, penalties: Matrix) -> tuple[Matrix, Matrix, float]:
    """Return the coefficients, the intercept and the penalty that does best on stretches of rows left out.

    Leaving out single rows, as scikit-learn's RidgeCV does, picks far too small a penalty for a series.
    """
    center = design.mean(axis=0)
    mean = outcomes.mean(axis=0)
    design = design - center
    outcomes = outcomes - mean
    gram = design.T @ design
    moments = design.T @ outcomes
    errors = np.zeros(len(penalties))
    for rows in np.array_split(np.arange(len(design)), min(_PENALTY_FOLDS, len(design))):
        part = design[rows]
        spectrum, axes = np.linalg.eigh(gram - part.T @ part)
        rotated_moments = axes.T @ (moments - part.T @ outcomes[rows])
        rotated_part = part @ axes
        for at, penalty in enumerate(penalties):
            predicted = rotated_part @ (rotated_moments / (spectrum[:, None] + penalty))
            errors[at] += ((predicted - outcomes[rows]) ** 2).sum()
    penalty = float(penalties[errors.argmin()])
    coefficients = np.linalg.solve(gram + penalty * np.eye(len(gram)), moments)
    return coefficients, mean - center @ coefficients, penalty


def _logistic(design: Matrix, target: Matrix, penalty: float) -> tuple[Matrix, Matrix]:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # validation shows what a fit that has not converged is worth
        fitted = LogisticRegression(C=1 / penalty, max_iter=50).fit(design, target.astype(int))
    return fitted.coef_.T, fitted.intercept_


def _estimate_gaps(numbers: Matrix, precision: Matrix) -> None:
    """In place: give each missing number its mean under a Gaussian, given the row's other numbers."""
    missing = np.isnan(numbers)
    counts = missing.sum(axis=1)
    numbers[missing] = 0
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // _SOLVED_CELLS):
            gaps = missing[rows].nonzero()[1].reshape(len(rows), count)
            pull = np.take_along_axis(numbers[rows] @ precision, gaps, axis=1)
            if (gaps == gaps[0]).all():
                estimates = np.linalg.solve(precision[np.ix_(gaps[0], gaps[0])], pull.T).T
            else:
                estimates = np.linalg.solve(precision[gaps[:, :, None], gaps[:, None]], pull[:, :, None])[:, :, 0]
            numbers[rows[:, None], gaps] = -estimates
