"""How much a column says about the target."""

from collections.abc import Mapping
from math import isqrt, sqrt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Array, Column, Flags, observed_flags, plain

_SAMPLE_ROWS = 50_000  # about 200 for each pair of bins
_MAX_BINS = 16  # so that a pair of bins fits in one byte
_MIN_BINS = 3  # two would miss a relation that rises and falls again
_ROWS_PER_PAIR = 8  # of bins; fewer rows get fewer bins

Bins = NDArray[np.uint8]


def information_weights(columns: Mapping[Any, Column], target: Column) -> dict[Any, float]:
    """Return each column's mutual information with the target in nats, less what chance would give so few rows.

    It is taken over the rows where both are observed, out of a sample of the rows that have a target.
    """
    rows = np.flatnonzero(observed_flags(target))
    if len(rows) > _SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))
    if not len(rows):
        return dict.fromkeys(columns, 0.0)
    target_values, _ = _sortable_values(target, rows)
    target_bins = _bin(target_values)
    weights = {}
    for name, column in columns.items():
        values, known = _sortable_values(column, rows)
        weights[name] = _mutual_information(_bin(values[known]), target_bins[known]) if known.any() else 0.0
    return weights


def _sortable_values(column: Column, rows: Array) -> tuple[Array, Flags]:
    """Return these rows as numbers, and which of them are observed. Categories are numbered from the commonest."""
    column = plain(column).take(rows) if len(rows) < len(column) else plain(column)
    kind = column.type
    known = observed_flags(column)
    if pa.types.is_nested(kind) or not known.any():
        return np.zeros(len(rows)), known
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.asarray(column), known
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return np.asarray(pc.rank(column, tiebreaker="dense")), known
    codes = np.asarray(pc.index_in(column, value_set=pc.unique(column)))
    commonest_first = np.argsort(-np.bincount(codes, weights=known), kind="stable")
    return np.argsort(commonest_first)[codes], known


def _bin(values: Array) -> Bins:
    """Give each value a bin of its own where there are few. Otherwise make bins of equal counts."""
    ordered = np.sort(values)
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    bin_count = min(max(isqrt(len(values) // _ROWS_PER_PAIR), _MIN_BINS), _MAX_BINS)
    if len(starts) >= bin_count:
        # Each edge moves up to the next change of value, so a value that fills most rows leaves the others a bin.
        quantiles = np.arange(1, bin_count) * len(values) // bin_count
        starts = np.unique(starts[np.searchsorted(starts, quantiles).clip(max=len(starts) - 1)])
    bins = np.zeros(len(values), np.uint8)
    for edge in ordered[starts]:  # with so few edges, this is faster than np.digitize
        bins += (values >= edge).view(np.uint8)
    return bins


def _mutual_information(feature: Bins, target: Bins) -> float:
    rows = len(feature)
    counts = np.bincount(feature * np.uint8(_MAX_BINS) + target, minlength=_MAX_BINS**2).reshape(_MAX_BINS, -1)
    by_feature = counts.sum(axis=1)
    by_target = counts.sum(axis=0)
    degrees_of_freedom = int(np.count_nonzero(by_feature) - 1) * int(np.count_nonzero(by_target) - 1)
    if not degrees_of_freedom:
        return 0.0
    expected = np.outer(by_feature, by_target)[counts > 0] / rows
    g_statistic = 2 * float(counts[counts > 0] @ np.log(counts[counts > 0] / expected))
    # Between unrelated columns the G statistic is chi-squared: take off its mean and two standard deviations.
    return max(0.0, g_statistic - degrees_of_freedom - 2 * sqrt(2 * degrees_of_freedom)) / (2 * rows)
