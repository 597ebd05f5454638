"""How much a column says about the target."""

from collections.abc import Mapping
from math import isqrt, sqrt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Column, observed, plain

SAMPLE_ROWS = 50_000
_MOST_BINS = 16


def information_weights(columns: Mapping[Any, Column], target: Column) -> dict[Any, float]:
    """Each column's mutual information with the target in nats, less what chance would give so few rows.

    It is taken over the rows where both are observed, out of at most SAMPLE_ROWS that have a target.
    """
    rows = np.flatnonzero(np.asarray(observed(target)))
    if len(rows) > SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, SAMPLE_ROWS, replace=False))
    if not len(rows):
        return dict.fromkeys(columns, 0.0)
    outcome = _bins(_values(target, rows)[0])
    weights = {}
    for name, column in columns.items():
        values, known = _values(column, rows)
        weights[name] = _mutual(_bins(values[known]), outcome[known]) if known.any() else 0.0
    return weights


def _values(column: Column, rows: NDArray[np.intp]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """These rows as numbers, and which of them are observed. Categories are numbered from the commonest."""
    column = plain(column).take(rows) if len(rows) < len(column) else plain(column)
    kind = column.type
    known: NDArray[np.bool_] = np.asarray(observed(column))
    if pa.types.is_nested(kind) or not known.any():
        return np.zeros(len(rows)), known
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.asarray(column), known
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return np.asarray(pc.rank(column, tiebreaker="dense")), known
    codes = np.asarray(pc.index_in(column, value_set=pc.unique(column)))
    commonest_first = np.argsort(-np.bincount(codes, weights=known), kind="stable")
    return np.argsort(commonest_first)[codes], known


def _bins(values: NDArray[Any]) -> NDArray[np.uint8]:
    """A bin for each value where there are few; otherwise bins of equal counts, fewer for fewer rows."""
    ordered = np.sort(values)
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    most = min(max(isqrt(len(values) // 8), 3), _MOST_BINS)
    if len(starts) >= most:
        # Each edge moves up to the next change of value, so a value that fills most rows leaves the others a bin.
        quantiles = np.arange(1, most) * len(values) // most
        starts = np.unique(starts[np.searchsorted(starts, quantiles).clip(max=len(starts) - 1)])
    bins = np.zeros(len(values), np.uint8)
    for edge in ordered[starts]:
        bins += (values >= edge).view(np.uint8)
    return bins


def _mutual(feature: NDArray[np.uint8], outcome: NDArray[np.uint8]) -> float:
    counts = np.bincount(feature * np.uint8(_MOST_BINS) + outcome, minlength=_MOST_BINS**2).reshape(_MOST_BINS, -1)
    by_feature, by_outcome, rows = counts.sum(axis=1), counts.sum(axis=0), len(feature)
    expected = np.outer(by_feature, by_outcome)[counts > 0] / rows
    statistic = 2 * float(counts[counts > 0] @ np.log(counts[counts > 0] / expected))
    # Between unrelated columns the statistic is chi-squared: take off its mean and two standard deviations.
    freedom = int(np.count_nonzero(by_feature) - 1) * int(np.count_nonzero(by_outcome) - 1)
    return max(0.0, statistic - freedom - 2 * sqrt(2 * freedom)) / (2 * rows) if freedom else 0.0
