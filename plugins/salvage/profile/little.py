"""Little's test that gaps are completely at random: do the patterns of gaps share one mean?"""

import math
from collections.abc import Sequence

import numpy as np

from salvage.core.records import Record
from salvage.core.tables import Array, Flags
from salvage.profile.variables import Variable

_MAX_COLUMNS = 60  # a pattern must fit in the bits of one integer
_ROWS_PER_COLUMN = 5  # that each pair of columns must share, for the covariance to be estimated
_MAX_WORK = 8_000_000  # patterns times columns squared, over all steps of the fit: a fraction of a second
_MIN_STEPS = 15  # fewer seldom converge
_MAX_STEPS = 500
_TOLERANCE = 1e-4
_MIN_EIGENVALUE = 1e-6  # below this the covariance is singular


class LittleTest(Record):
    statistic: float | None = None
    degrees_of_freedom: int | None = None
    p_value: float | None = None
    reason: str | None = None
    """Why the test is undefined."""


class _UndefinedError(Exception):
    """The message says why the test is undefined."""


def little_test(columns: Sequence[Variable]) -> LittleTest:
    try:
        return _test(columns)
    except _UndefinedError as error:
        return LittleTest(reason=str(error))


def _test(columns: Sequence[Variable]) -> LittleTest:
    width = len(columns)
    if width < 2 or all(column.observed.all() for column in columns):
        raise _UndefinedError("it needs two number columns that vary, and gaps in one of them")
    if width > _MAX_COLUMNS:
        raise _UndefinedError(f"it is computed for up to {_MAX_COLUMNS} number columns, and there are {width:,}")
    observed = np.column_stack([column.observed for column in columns])
    keys = observed @ (1 << np.arange(width))
    by_pattern = np.flatnonzero(keys)[np.argsort(keys[keys > 0], kind="stable")]  # without the empty rows
    _, starts, row_counts = np.unique(keys[by_pattern], return_index=True, return_counts=True)
    patterns = observed[by_pattern[starts]]

    degrees_of_freedom = int(patterns.sum()) - width
    steps = min(_MAX_STEPS, _MAX_WORK // (len(patterns) * width**2))
    if degrees_of_freedom < 1:
        raise _UndefinedError("the rows that have any number all have the same gaps")
    if steps < _MIN_STEPS:
        raise _UndefinedError(f"the rows have too many different patterns of gaps ({len(patterns):,})")
    if ((patterns.T * row_counts) @ patterns).min() < _ROWS_PER_COLUMN * width:
        raise _UndefinedError("some columns are observed together in too few rows")

    scores = np.stack([column.scores for column in columns], dtype=float).T
    blocks = np.split(scores[by_pattern], starts[1:])
    mean, precisions = _fit_normal(patterns, blocks, steps)
    statistic, excess_kurtosis = _statistic(patterns, blocks, mean, precisions)
    # Rare patterns pass heavy tails on to the statistic, which then varies more than chi-squared does.
    scale = 1 + max(0, excess_kurtosis) * (1 / row_counts).sum() / (2 * degrees_of_freedom)
    p_value = _chi_squared_tail(statistic / scale, max(1, round(degrees_of_freedom / scale)))
    return LittleTest(statistic=statistic, degrees_of_freedom=degrees_of_freedom, p_value=p_value)


def _fit_normal(patterns: Flags, blocks: list[Array], steps: int) -> tuple[Array, Array]:
    """Return the mean and each pattern's precision matrix, by expectation-maximisation. A block is a pattern's rows."""
    rows = np.array([len(block) for block in blocks])
    block_means = np.array([block.mean(axis=0) for block in blocks])
    scatters = np.array([(block - mean).T @ (block - mean) for block, mean in zip(blocks, block_means, strict=True)])
    both_observed = patterns[:, :, None] & patterns[:, None, :]
    identity = np.eye(patterns.shape[1])
    mean = np.zeros(len(identity))
    covariance = identity
    for _ in range(steps):
        precisions = np.linalg.inv(np.where(both_observed, covariance, identity)) * both_observed
        regressions = covariance @ precisions  # from a pattern's observed columns to the expected values of all
        offsets = np.einsum("kij,kj->ki", regressions, block_means - mean)
        mean_change = rows @ offsets / rows.sum()
        within_patterns = (regressions @ scatters @ regressions.mT).sum(axis=0)
        between_patterns = (offsets - mean_change).T * rows @ (offsets - mean_change)
        explained = np.tensordot(rows, regressions, 1) @ covariance
        covariance_change = (within_patterns + between_patterns - explained) / rows.sum()
        if max(np.abs(mean_change).max(), np.abs(covariance_change).max()) < _TOLERANCE:
            return mean, precisions
        mean = mean + mean_change
        covariance = covariance + (covariance_change + covariance_change.T) / 2
        if np.linalg.eigvalsh(covariance)[0] < _MIN_EIGENVALUE:
            raise _UndefinedError("some columns are copies or sums of others")
    raise _UndefinedError("the columns' joint distribution could not be estimated from so many gaps")


def _statistic(patterns: Flags, blocks: list[Array], mean: Array, precisions: Array) -> tuple[float, float]:
    """Return Little's statistic, and how much more the rows' Mahalanobis distances vary than a normal law's."""
    rows = sum(len(block) for block in blocks)
    statistic = 0.0
    excess_kurtosis = 0.0
    for block, precision, width in zip(blocks, precisions, patterns.sum(axis=1), strict=True):
        offsets = block - mean
        weighted = offsets @ precision
        statistic += weighted.sum(axis=0) @ offsets.mean(axis=0)
        distances = (weighted * offsets).sum(axis=1)
        excess_kurtosis += ((distances - width) ** 2 - 2 * width).sum() / rows
    return statistic, excess_kurtosis


def _chi_squared_tail(statistic: float, degrees_of_freedom: int) -> float:
    """Sum the closed-form series. Importing scipy for this would take longer than the whole test."""
    half = max(statistic / 2, 1e-300)
    powers = [degrees_of_freedom / 2 - step for step in range(1, degrees_of_freedom // 2 + 1)]
    tail = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    if degrees_of_freedom % 2:
        tail += math.erfc(math.sqrt(half))
    return min(1.0, tail)
