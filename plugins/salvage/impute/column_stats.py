"""Each column's mean and range, or its most frequent labels, over all rows of any number of tables."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.grammar import parse_numbers
from salvage.core.tables import Column, as_labels, is_number, is_text, numbers, value_type
from salvage.impute.cells import Features, read_labels, read_numbers

_MAX_LEVELS = 32  # each level is a term in the regressions
_COUNTED_LABELS = 1_000  # bounds the memory for ids and free text
_MIN_NUMERIC_SHARE = 0.9  # of a text column's cells, for the rest to count as stray words


class ColumnStats:
    """Running statistics of one column. Its first value decides whether it is a number or a category."""

    def __init__(self, name: Hashable) -> None:
        self.name = name
        self.type_name = ""
        self.is_category = False
        self.is_feature = True
        self.count = 0
        self.total = 0.0
        self.low = np.inf
        self.high = -np.inf
        self.label_counts: Counter[str] = Counter()

    def add(self, column: Column) -> None:
        if not self.count:
            self._set_type(column.type)
        if self.is_feature and self.is_category:
            self._add_labels(column)
        elif self.is_feature:
            self._add_numbers(column)

    def _set_type(self, column_type: pa.DataType) -> None:
        kind = value_type(column_type)
        if is_text(kind):
            kind = pa.large_string()
        elif pa.types.is_decimal(kind) or pa.types.is_null(kind):
            kind = pa.float64()
        self.type_name = str(kind)
        self.is_category = pa.types.is_dictionary(column_type) or not is_number(kind)
        # Dates, times, bytes and nested values are only carried along.
        self.is_feature = is_number(kind) or is_text(kind) or pa.types.is_boolean(kind)

    def _add_labels(self, column: Column) -> None:
        labels = read_labels(self.name, column, self.type_name).drop_null()
        counts = pc.value_counts(labels)
        top = counts.take(pc.array_sort_indices(counts.field("counts"), "descending")[:_COUNTED_LABELS])
        top_counts = zip(top.field("values").to_pylist(), top.field("counts").to_pylist(), strict=True)
        self.label_counts.update(dict(top_counts))
        self.label_counts = Counter(dict(self.label_counts.most_common(_COUNTED_LABELS)))
        self.count += len(labels)

    def _add_numbers(self, column: Column) -> None:
        values = read_numbers(self.name, column)
        values = values[~np.isnan(values)]
        self.count += len(values)
        self.total += values.sum()
        self.low = values.min(initial=self.low)
        self.high = values.max(initial=self.high)


def without_stray_words(column: Column) -> Column:
    """Return text as numbers if it is plainly a sensor's readings, and any other column as it is.

    One word such as `offline` makes pandas read a whole sensor as text. Whole numbers may be codes, so they stay text.
    """
    if not is_text(column.type):
        return column
    text = as_labels(column)
    parsed = parse_numbers(text)
    values = numbers(parsed)
    values = values[np.isfinite(values)]
    cells = len(text) - text.null_count
    is_sensor = _MIN_NUMERIC_SHARE * cells <= len(values) < cells and (values % 1).any()
    return parsed if is_sensor else column


def as_features(columns: Sequence[ColumnStats]) -> Features:
    return Features(
        names=[column.name for column in columns],
        types=[column.type_name for column in columns],
        levels=[[label for label, _ in column.label_counts.most_common(_MAX_LEVELS)] for column in columns],
        center=np.array([column.total / column.count for column in columns]),
        low=np.array([0 if column.is_category else column.low for column in columns], float),
        high=np.array([np.inf if column.is_category else column.high for column in columns], float),
        has_bounds=np.zeros(len(columns), bool),
    )
