"""One pass over tables of any length: exact summaries of the columns, and a bounded sample of the rows."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, is_number, is_text, value_type, without_views
from salvage.errors import InputError
from salvage.impute.cells import Features, read_labels, read_numbers
from salvage.impute.patterns import Matrix
from salvage.impute.timeline import Columns, Timeline

SAMPLE_CELLS = 8_000_000
_FEWEST_ROWS, _MOST_ROWS = 1_000, 100_000
_STRETCHES = 64
_LEVELS = 32
_COUNTED_LABELS = 1_000


class Sample:
    """Random stretches of consecutive rows. Each draws a lot, and the lowest lots stay."""

    def __init__(self, time: Sequence[Hashable], group: Hashable, random: np.random.Generator) -> None:
        self.time, self.group, self.random = time, group, random
        self.kept: list[tuple[Matrix, Columns]] = []
        self.size, self.highest = _MOST_ROWS, 1.0

    def add(self, columns: Columns) -> None:
        self.size = min(self.size, max(_FEWEST_ROWS, SAMPLE_CELLS // max(1, len(columns))))
        # Arrow cannot take rows from every kind of nested value or bytes, and neither is ever a feature.
        columns = {name: column for name, column in columns.items() if not _is_opaque(column.type)}
        _, order = Timeline.sort([columns], self.time, self.group)
        stretch = np.arange(len(order)) // (self.size // _STRETCHES)
        lots = np.empty(len(order))
        lots[order] = self.random.random(stretch.max(initial=0) + 1)[stretch]
        self.kept.append((lots, columns))
        if self.highest < 1 or sum(len(lots) for lots, _ in self.kept) > self.size:
            self._thin()

    def pieces(self) -> list[Columns]:
        return [columns for _, columns in self.kept]

    def _thin(self) -> None:
        every = np.concatenate([lots for lots, _ in self.kept])
        if np.count_nonzero(every < self.highest) > self.size:
            self.highest = np.partition(every, self.size)[self.size]
        for at, (lots, columns) in enumerate(self.kept):
            stay = lots < self.highest
            if stay.any() and not stay.all():
                rows = pa.array(stay.nonzero()[0])
                taken = {name: column.cast(without_views(column.type)).take(rows) for name, column in columns.items()}
                self.kept[at] = lots[stay], taken
        self.kept = [(lots, columns) for lots, columns in self.kept if (lots < self.highest).any()]


def _is_opaque(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or pa.types.is_binary_view(kind))


class Summary:
    """One column's mean and range, or its most frequent labels. Its first value settles which."""

    def __init__(self, name: Hashable) -> None:
        self.name, self.kind, self.is_category, self.is_carried = name, "", False, False
        self.count, self.total, self.low, self.high = 0, 0.0, np.inf, -np.inf
        self.labels: Counter[str] = Counter()

    def add(self, column: Column) -> None:
        if not self.count:
            self._settle_kind(column.type)
        if self.is_carried:
            return
        if self.is_category:
            labels = read_labels(self.name, column, self.kind).drop_null()
            counts = pc.value_counts(labels)
            top = counts.take(pc.array_sort_indices(counts.field("counts"), "descending")[:_COUNTED_LABELS])
            self.labels.update(dict(zip(top.field("values").to_pylist(), top.field("counts").to_pylist(), strict=True)))
            self.labels = Counter(dict(self.labels.most_common(_COUNTED_LABELS)))
            self.count += len(labels)
        else:
            numbers = read_numbers(self.name, column)
            numbers = numbers[~np.isnan(numbers)]
            self.count, self.total = self.count + len(numbers), self.total + numbers.sum()
            self.low, self.high = numbers.min(initial=self.low), numbers.max(initial=self.high)

    def _settle_kind(self, kind: pa.DataType) -> None:
        plain = value_type(kind)
        if is_text(plain) or pa.types.is_decimal(plain) or pa.types.is_null(plain):
            plain = pa.large_string() if is_text(plain) else pa.float64()
        self.kind, self.is_category = str(plain), pa.types.is_dictionary(kind) or not is_number(plain)
        self.is_carried = not (is_number(plain) or is_text(plain) or pa.types.is_boolean(plain))


def summarize(summaries: Sequence[Summary]) -> Features:
    """The features among these columns. Dates, times, bytes and nested values are only carried along."""
    kept = [summary for summary in summaries if not summary.is_carried]
    if empty := [summary.name for summary in kept if not summary.count]:
        named = ", ".join(map(repr, empty[:10])) + (f" and {len(empty) - 10} more" if len(empty) > 10 else "")
        raise InputError(f"there is no value to learn from in {named}; drop empty columns, or fit on more rows")
    if not kept:
        raise InputError("there is no column of numbers, booleans or categories to fit on")
    return Features(
        names=[summary.name for summary in kept],
        types=[summary.kind for summary in kept],
        levels=[[label for label, _ in summary.labels.most_common(_LEVELS)] for summary in kept],
        center=np.array([summary.total / summary.count for summary in kept]),
        low=np.array([0 if summary.is_category else summary.low for summary in kept], float),
        high=np.array([np.inf if summary.is_category else summary.high for summary in kept], float),
        has_bounds=np.zeros(len(kept), bool),
    )
