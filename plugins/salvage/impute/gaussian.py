"""Every column regressed on all the others, from one matrix of second moments.

Repeating "regress, then replace" within a row settles on the row's conditional mean, which one linear solve gives
directly. The matrices here are standardised and hold 0 in their gaps. Their last column is the constant 1, so the
intercepts need no code of their own.
"""

from itertools import cycle, islice

import numpy as np

from salvage.core.tables import Flags
from salvage.impute.patterns import Matrix, Systems

_ROWS_PER_COLUMN = 25
_MOST_WORK = 5e10  # some seconds' worth of cubed system sizes: a wide table full of irregular gaps gets fewer cycles
SETTLED = 0.02
"""Cycles stop when one changes the regressions' residual variance by less than this share, on average."""


class Gaps:
    """The gaps of a matrix. A row is solved over its missing or its observed cells, whichever are fewer."""

    def __init__(self, missing: Flags) -> None:
        self.missing = missing
        counts = np.count_nonzero(missing, axis=1)
        self.complete, self.sparse = counts == 0, 2 * counts > missing.shape[1]
        self.dense = ~(self.complete | self.sparse)
        self.over_missing = Systems(missing[self.dense])
        self.over_observed = Systems(~missing[self.sparse])

    def fill(self, values: Matrix, moments: Matrix, precision: Matrix) -> Matrix:
        """A copy with each gap at its expected value, given the rest of its row."""
        filled, dense = values.copy(), values[self.dense]
        filled[self.dense] = dense - self.over_missing.solve(precision, dense @ precision)
        filled[self.sparse] = self.over_observed.solve(moments, values[self.sparse]) @ moments
        return filled

    def products(self, values: Matrix, moments: Matrix, precision: Matrix) -> Matrix:
        """The expected sum of products of the columns: that of the filled rows, plus the variance that fills lack."""
        complete, dense, sparse = values[self.complete], values[self.dense], values[self.sparse]
        unseen, seen = np.zeros((2, *moments.shape))
        dense -= self.over_missing.solve(precision, dense @ precision, unseen)
        weights = self.over_observed.solve(moments, sparse, seen)
        total = complete.T @ complete + dense.T @ dense + unseen
        if len(sparse):
            total += len(sparse) * moments + moments @ (weights.T @ weights - seen) @ moments
        return (total + total.T) / 2

    def deviate(self, moments: Matrix, precision: Matrix, random: np.random.Generator) -> Matrix:
        """One draw of how far the gaps lie from their expected values: the error of filling a simulated table."""
        simulated = random.standard_normal(self.missing.shape) @ np.linalg.cholesky(moments).T
        return (simulated - self.fill(simulated * ~self.missing, moments, precision)) * self.missing


def ridge(rows: int, columns: int) -> float:
    """The share of a column's variance to treat as noise of its own, which keeps twins and short tables stable."""
    return max(0.1 * columns / rows, 1e-6)


def overfit(missing: Flags) -> Matrix:
    """Each column's predictors per reading, up to 1: about how much its fitted residuals flatter its true error."""
    rows, columns = missing.shape
    return columns / np.maximum(rows - np.count_nonzero(missing, axis=0), columns)


def learn_moments(values: Matrix, missing: Flags, cycles: int) -> Matrix:
    """Alternate between filling and regressing (this is EM). On a long table only the last cycle needs every row."""
    rows, columns = values.shape
    penalty = np.diag([ridge(rows, columns - 1)] * (columns - 1) + [0])
    count = np.clip(rows // (_ROWS_PER_COLUMN * columns), 1, max(1, cycles - 1))
    parts = [(values[first::count], Gaps(missing[first::count])) for first in range(count)]
    moments = _pairwise_correlation(values, missing) + penalty
    precision = np.linalg.inv(moments)
    work = np.mean([gaps.over_missing.work + gaps.over_observed.work for _, gaps in parts])
    for part, gaps in islice(cycle(parts), min(cycles - 1, 1 + int(_MOST_WORK / (1 + work)))):
        moments = gaps.products(part, moments, precision) / len(part) + penalty
        before, precision = precision, np.linalg.inv(moments)
        if np.abs(np.log(precision.diagonal() / before.diagonal())).mean() < SETTLED:
            break
    moments = sum(gaps.products(part, moments, precision) for part, gaps in parts) / rows + penalty
    # A column with few readings for this many predictors fits them too well, so trust its regression less.
    doubt = np.append(overfit(missing)[:-1], 0)
    return moments + np.diag(doubt / np.linalg.inv(moments).diagonal())


def _pairwise_correlation(values: Matrix, missing: Flags) -> Matrix:
    """Each pair's correlation over the rows that have both: a far nearer start than filling with means."""
    values, present = values[:, :-1].astype(np.float32), (~missing[:, :-1]).astype(np.float32)
    pairs = np.maximum(present.T @ present, 1)
    sums = values.T @ present
    spread = np.sqrt(np.maximum(np.square(values).T @ present - sums**2 / pairs, 1e-3))
    correlation = ((values.T @ values - sums * sums.T / pairs) / (spread * spread.T)).clip(-1, 1).astype(float)
    correlation *= (pairs > 2) * (1 - 1 / pairs)
    np.fill_diagonal(correlation, 1)
    # Pairs seen on different rows can contradict each other, which shows as negative eigenvalues.
    scales, axes = np.linalg.eigh(correlation)
    moments = np.eye(len(scales) + 1)
    moments[:-1, :-1] = (axes * np.abs(scales)) @ axes.T
    return moments
