"""How much a column says about the target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.arrays import from_numpy
from salvage.core.tables import Array, Column, Floats, Integers, numbers, observed_flags, plain

_SAMPLE_ROWS = 50_000  # about 200 for each pair of bins
_MAX_BINS = 16
_MIN_BINS = 3  # two would miss a relation that rises and falls again
_ROWS_PER_PAIR = 8  # of bins; fewer rows get fewer bins
_BLOCK_CELLS = 1 << 17  # short columns are binned together, in blocks that stay in the processor's cache
_EXACT_INTEGERS = 2**53  # in a float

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
    target_bins = _bin(_sortable_values(target, rows)[None])[0]
    features = list(columns.values())
    step = max(1, _BLOCK_CELLS // len(rows))
    weights = []
    for start in range(0, len(features), step):
        values = np.stack([_sortable_values(column, rows) for column in features[start : start + step]])
        weights += _mutual_information(_bin(values), target_bins).tolist()
    return dict(zip(columns, weights, strict=True))


def _sortable_values(column: Column, rows: Integers) -> Array:
    """Return these rows as floats, which are finite where observed. Categories are numbered from the commonest."""
    if pa.types.is_floating(column.type) and len(column) <= _SAMPLE_ROWS:
        return numbers(column, np.float64 if column.type.bit_width == 64 else np.float32)[rows]
    column = plain(column)
    if len(rows) < len(column):
        column = column.take(from_numpy(rows, pa.int64()))
    kind = column.type
    known = observed_flags(column)
    if pa.types.is_nested(kind) or not known.any():
        return np.where(known, 0, np.nan)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        values = numbers(column)
        if pa.types.is_floating(kind) or np.nanmax(np.abs(values)) < _EXACT_INTEGERS:
            return values
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or pa.types.is_integer(kind):
        return np.where(known, numbers(pc.rank(column, tiebreaker="dense")), np.nan)
    codes = numbers(pc.index_in(column, value_set=pc.unique(column))).astype(np.int64)
    commonest_first = np.argsort(-np.bincount(codes, weights=known), kind="stable")
    return np.where(known, np.argsort(commonest_first)[codes], np.nan)


def _bin(values: Array) -> Bins:
    """Bin an array of columns by rows. A missing value gets the bin `_MAX_BINS`."""
    is_known = np.isfinite(values)
    values = np.where(is_known, values, np.inf)
    bins = np.zeros(values.shape, np.uint8)
    for edges in _upper_edges(np.sort(values), is_known.sum(axis=1)).T:  # with so few, this is faster than np.digitize
        bins += (values > edges[:, None]).view(np.uint8)
    bins[~is_known] = _MAX_BINS
    return bins


def _upper_edges(ordered: Array, known: Integers) -> Array:
    """Return the highest value of each bin but the last, padded with infinity, for columns whose gaps are sorted last.

    Each value gets a bin of its own where there are few. Otherwise the bins have equal counts.
    """
    columns, rows = ordered.shape
    bin_count = np.clip(np.sqrt(known // _ROWS_PER_PAIR).astype(np.int64), _MIN_BINS, _MAX_BINS)[:, None]
    edge = np.arange(1, bin_count.max())
    is_before_change = np.zeros((columns, rows), bool)
    is_before_change[:, :-1] = (ordered[:, 1:] != ordered[:, :-1]) & (ordered[:, 1:] < np.inf)
    changes = is_before_change.sum(axis=1, keepdims=True)
    # No edge lies at the highest value, so one that fills most rows leaves the others a bin.
    last_change = rows - 1 - is_before_change[:, ::-1].argmax(axis=1, keepdims=True)
    positions = np.clip(edge * known[:, None] // bin_count - 1, 0, last_change)
    for column in np.flatnonzero(changes < bin_count):
        positions[column, : changes[column, 0]] = np.flatnonzero(is_before_change[column])
    is_edge = edge <= np.minimum(changes, bin_count - 1)
    return np.where(is_edge, np.take_along_axis(ordered, positions, axis=1), np.inf)


def _mutual_information(features: Bins, target: Bins) -> Floats:
    target_bins = int(target.max()) + 1
    pairs = (_MAX_BINS + 1) * target_bins
    pair = features * np.uint16(target_bins) + target + pairs * np.arange(len(features))[:, None]
    counts = np.bincount(pair.ravel(), minlength=pairs * len(features))
    counts = counts.reshape(len(features), -1, target_bins)[:, :_MAX_BINS]
    by_feature = counts.sum(axis=2, keepdims=True)
    by_target = counts.sum(axis=1, keepdims=True)
    rows = np.maximum(by_feature.sum(axis=1, keepdims=True), 1)
    over_expected = np.divide(counts * rows, by_feature * by_target, out=np.ones(counts.shape), where=counts > 0)
    g_statistic = 2 * (counts * np.log(over_expected)).sum(axis=(1, 2))
    feature_bins_used = np.count_nonzero(by_feature, axis=(1, 2))
    degrees_of_freedom = (feature_bins_used - 1) * (np.count_nonzero(by_target, axis=(1, 2)) - 1)
    # Between unrelated columns the G statistic is chi-squared: take off its mean and two standard deviations.
    beyond_chance = g_statistic - degrees_of_freedom - 2 * np.sqrt(2 * degrees_of_freedom)
    return np.maximum(beyond_chance, 0) / (2 * rows.ravel())
