"""Little's test that gaps are completely at random: do the patterns of gaps share one mean?"""

import math
from collections.abc import Sequence

import numpy as np

from salvage.core.records import Record
from salvage.core.tables import Flags
from salvage.profile.association import Floats, Variable

MOST_COLUMNS = 60
_ROWS_PER_COLUMN = 5
_WORK = 8_000_000
"""Patterns times columns squared, over all steps of the fit."""
_FEWEST_STEPS = 15


class LittleTest(Record):
    statistic: float | None = None
    degrees_of_freedom: int | None = None
    p_value: float | None = None
    reason: str | None = None
    """Why the test is undefined."""


def little_test(columns: Sequence[Variable]) -> LittleTest:
    width = len(columns)
    if width < 2 or all(column.seen.all() for column in columns):
        return LittleTest(reason="it needs two number columns that vary, and gaps in one of them")
    if width > MOST_COLUMNS:
        return LittleTest(reason=f"it is computed for up to {MOST_COLUMNS} number columns, and there are {width:,}")
    seen = np.column_stack([column.seen for column in columns])
    keys = seen @ (1 << np.arange(width))
    order = np.flatnonzero(keys)[np.argsort(keys[keys > 0], kind="stable")]
    _, starts, rows = np.unique(keys[order], return_index=True, return_counts=True)
    patterns = seen[order[starts]]
    steps = min(500, _WORK // (len(rows) * width**2))
    if (freedom := int(patterns.sum()) - width) < 1:
        return LittleTest(reason="the rows that have any number all have the same gaps")
    if steps < _FEWEST_STEPS:
        return LittleTest(reason=f"the rows have too many different patterns of gaps ({len(rows):,})")
    if ((patterns.T * rows) @ patterns).min() < _ROWS_PER_COLUMN * width:
        return LittleTest(reason="some columns are observed together in too few rows")
    blocks = np.split(np.stack([column.scores for column in columns], dtype=float).T[order], starts[1:])
    if isinstance(fit := _fit(patterns, blocks, steps), str):
        return LittleTest(reason=fit)
    statistic, scale = _distance(patterns, blocks, *fit, freedom)
    p_value = _tail(statistic / scale, max(1, round(freedom / scale)))
    return LittleTest(statistic=statistic, degrees_of_freedom=freedom, p_value=p_value)


def _fit(patterns: Flags, blocks: list[Floats], steps: int) -> tuple[Floats, Floats] | str:
    """The mean and each pattern's precision matrix, by expectation-maximization; or why there are none."""
    rows, means = np.array([len(block) for block in blocks]), np.array([block.mean(axis=0) for block in blocks])
    scatters = np.array([(block - mean).T @ (block - mean) for block, mean in zip(blocks, means, strict=True)])
    identity, both = np.eye(patterns.shape[1]), patterns[:, :, None] & patterns[:, None, :]
    mean, covariance = np.zeros(len(identity)), identity
    for _ in range(steps):
        precisions = np.linalg.inv(np.where(both, covariance, identity)) * both
        fill = covariance @ precisions  # takes a pattern's observed columns to the expected values of all
        offsets = np.einsum("kij,kj->ki", fill, means - mean)
        move = rows @ offsets / rows.sum()
        filled = (fill @ scatters @ fill.mT).sum(axis=0) + (offsets - move).T * rows @ (offsets - move)
        change = (filled - np.tensordot(rows, fill, 1) @ covariance) / rows.sum()
        if max(np.abs(move).max(), np.abs(change).max()) < 1e-4:
            return mean, precisions
        mean, covariance = mean + move, covariance + (change + change.T) / 2
        if np.linalg.eigvalsh(covariance)[0] < 1e-6:
            return "some columns are copies or sums of others"
    return "the columns' joint distribution could not be estimated from so many gaps"


def _distance(
    patterns: Flags, blocks: list[Floats], mean: Floats, precisions: Floats, freedom: int
) -> tuple[float, float]:
    """Little's statistic, and its variance over that of chi-squared: rare patterns pass heavy tails on to it."""
    rows, statistic, kurtosis = np.array([len(block) for block in blocks]), 0.0, 0.0
    for block, precision, width in zip(blocks, precisions, patterns.sum(axis=1), strict=True):
        offsets = block - mean
        weighed = offsets @ precision
        statistic += weighed.sum(axis=0) @ offsets.mean(axis=0)
        kurtosis += (((weighed * offsets).sum(axis=1) - width) ** 2 - 2 * width).sum() / rows.sum()
    return statistic, 1 + max(0, kurtosis) * (1 / rows).sum() / (2 * freedom)


def _tail(statistic: float, freedom: int) -> float:
    """Of the chi-squared distribution. Importing scipy for it would take longer than the whole test."""
    half = max(statistic / 2, 1e-300)
    terms = [math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in np.arange(freedom / 2 - 1, -0.25, -1)]
    return min(1.0, sum(terms) + freedom % 2 * math.erfc(math.sqrt(half)))
