"""Regressing every column on all the others, from one matrix of second moments.

MICE repeats "regress, then replace" until a row's fills stop changing. With linear regressions they converge to the
row's conditional mean under a multivariate normal model, which one linear solve gives directly.

The matrices here are design matrices (see `terms`): standardised, with 0 in the gaps. Their last column is the constant
1, so intercepts need no code of their own. `moments` is `E[x x']`, and `precision` is its inverse.
"""

from itertools import cycle, islice

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.impute.linear_systems import RowSystems

CONVERGED = 0.02
"""Cycles stop when one changes the regressions' residual variance by less than this share, on average."""

_ROWS_PER_COLUMN = 25  # enough for an early cycle, which only has to move in the right direction
_MAX_WORK = 5e10  # some seconds' worth of cubed system sizes: a wide table full of irregular gaps gets fewer cycles
_RIDGE_STRENGTH = 0.1
_MIN_RIDGE = 1e-6  # keeps the moments invertible when two columns are identical
_MIN_SUM_OF_SQUARES = 1e-3  # avoids 0 / 0 for a column that is constant on the rows it shares with another
_MIN_SHARED_ROWS = 3  # two points always lie on a line


class RowGaps:
    """The gaps of a matrix, each to be filled from the rest of its own row.

    The conditional mean can be solved over a row's missing cells (with the precision) or over its observed cells (with
    the moments). Each row takes the smaller system.
    """

    def __init__(self, missing: Flags) -> None:
        gap_counts = np.count_nonzero(missing, axis=1)
        self.missing = missing
        self.complete = gap_counts == 0
        self.mostly_missing = 2 * gap_counts > missing.shape[1]
        self.mostly_observed = ~(self.complete | self.mostly_missing)
        self.over_missing = RowSystems(missing[self.mostly_observed])
        self.over_observed = RowSystems(~missing[self.mostly_missing])

    @property
    def work(self) -> float:
        return self.over_missing.work + self.over_observed.work

    def fill(self, design: Array, moments: Array, precision: Array) -> Array:
        """Return a copy with each gap at its expected value."""
        filled = design.copy()
        dense = design[self.mostly_observed]
        filled[self.mostly_observed] = dense - self.over_missing.solve(precision, dense @ precision)
        filled[self.mostly_missing] = self.over_observed.solve(moments, design[self.mostly_missing]) @ moments
        return filled

    def expected_products(self, design: Array, moments: Array, precision: Array) -> Array:
        """Return the expected `design.T @ design`: that of the filled rows, plus the variance that fills lack."""
        complete = design[self.complete]
        dense = design[self.mostly_observed]
        sparse = design[self.mostly_missing]
        gap_covariance = np.zeros(moments.shape)
        dense -= self.over_missing.solve(precision, dense @ precision, gap_covariance)
        total = complete.T @ complete + dense.T @ dense + gap_covariance
        if len(sparse):
            observed_precision = np.zeros(moments.shape)
            weights = self.over_observed.solve(moments, sparse, observed_precision)
            total += len(sparse) * moments + moments @ (weights.T @ weights - observed_precision) @ moments
        return (total + total.T) / 2

    def draw_errors(self, moments: Array, precision: Array, random: np.random.Generator) -> Array:
        """Draw how far the gaps lie from their expected values, by filling a simulated table with the same gaps."""
        simulated = random.standard_normal(self.missing.shape) @ np.linalg.cholesky(moments).T
        return (simulated - self.fill(simulated * ~self.missing, moments, precision)) * self.missing


def ridge(rows: int, columns: int) -> float:
    """Return the share of a column's variance to treat as independent noise. It steadies twins and short tables."""
    return max(_RIDGE_STRENGTH * columns / rows, _MIN_RIDGE)


def overfitting(missing: Flags) -> Array:
    """Return each column's predictors per reading, up to 1: about how much its residuals understate its error."""
    rows, columns = missing.shape
    return columns / np.maximum(rows - np.count_nonzero(missing, axis=0), columns)


def fit_moments(design: Array, missing: Flags, cycles: int) -> Array:
    """Estimate the moments by expectation-maximisation: fill, regress, and repeat.

    A long table is dealt into parts. Each early cycle uses one part, and only the last cycle uses every row.
    """
    rows, columns = design.shape
    penalty = np.diag([ridge(rows, columns - 1)] * (columns - 1) + [0])
    part_count = np.clip(rows // (_ROWS_PER_COLUMN * columns), 1, max(1, cycles - 1))
    parts = [(design[first::part_count], RowGaps(missing[first::part_count])) for first in range(part_count)]
    work_per_cycle = np.mean([gaps.work for _, gaps in parts])
    early_cycles = min(cycles - 1, 1 + int(_MAX_WORK / (1 + work_per_cycle)))

    moments = _pairwise_correlation(design, missing) + penalty
    precision = np.linalg.inv(moments)
    for part, gaps in islice(cycle(parts), early_cycles):
        moments = gaps.expected_products(part, moments, precision) / len(part) + penalty
        last_precision = precision
        precision = np.linalg.inv(moments)
        if np.abs(np.log(precision.diagonal() / last_precision.diagonal())).mean() < CONVERGED:
            break
    moments = sum(gaps.expected_products(part, moments, precision) for part, gaps in parts) / rows + penalty

    # A column with few readings for this many predictors fits them too well, so enlarge its residual variance.
    enlargement = np.append(overfitting(missing)[:-1], 0)
    return moments + np.diag(enlargement / np.linalg.inv(moments).diagonal())


def _pairwise_correlation(design: Array, missing: Flags) -> Array:
    """Correlate each pair of columns over the rows that have both. This is a far better start than filling means."""
    values = design[:, :-1].astype(np.float32)
    present = (~missing[:, :-1]).astype(np.float32)
    shared_rows = np.maximum(present.T @ present, 1)
    sums = values.T @ present
    spread = np.sqrt(np.maximum(np.square(values).T @ present - sums**2 / shared_rows, _MIN_SUM_OF_SQUARES))
    products = values.T @ values - sums * sums.T / shared_rows
    correlation = (products / (spread * spread.T)).clip(-1, 1).astype(float)
    correlation *= (shared_rows >= _MIN_SHARED_ROWS) * (1 - 1 / shared_rows)
    np.fill_diagonal(correlation, 1)
    # Pairs seen on different rows can contradict each other, which shows as negative eigenvalues.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    moments = np.eye(len(eigenvalues) + 1)
    moments[:-1, :-1] = (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T
    return moments
