"""Applying a Dataset's markers and valid ranges to rows in memory, which have not come through ingest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import whole, without
from salvage.core.grammar import parse_numbers
from salvage.core.tables import Column, is_number, is_text, numbers, plain
from salvage.ingest.read.evidence import RulesByColumn
from salvage.ingest.transform.rules import Range, limits_of, out_of_range
from salvage.settings.source import Join, Source

# The rules are about single readings. A sum may lie outside the valid range, and a mean may happen to equal a marker.
_IS_A_READING = {None, "min", "max", "first", "last"}
_STAYS_IN_RANGE = {*_IS_A_READING, "mean"}


@dataclass(frozen=True)
class GapRule:
    """Which cells of one column are gaps. It changes no cell of a table that `salvage.read` gave."""

    words: Sequence[str]
    codes: Sequence[float]
    valid: Range | None
    stand_ins: Sequence[float]
    """The values that ingest itself puts in empty cells."""

    @classmethod
    def of(cls, source: Source, name: str, has_numbers: bool) -> Self:
        feed, column, stand_ins, ways = _origin(source, name)
        rules = RulesByColumn(feed)[column]
        kind = pa.float64() if has_numbers else pa.string()
        valid = _range(feed, column, kind, exempt=[]) if ways <= _STAYS_IN_RANGE else None
        if feed is not source:
            valid = _range(source, name, kind, exempt=[name]) or valid
        has_markers = ways <= _IS_A_READING
        return cls(
            words=[word for word in rules.missing if has_markers and word != rules.empty],
            codes=list(rules.numbers) if has_markers and has_numbers else [],
            valid=valid,
            stand_ins=[value for value in (*stand_ins, rules.empty, rules.empty_number) if isinstance(value, float)],
        )

    def apply(self, column: Column) -> Column:
        """Return the column with nulls for its gaps."""
        cells = whole(plain(column))
        is_gap = np.zeros(len(cells), bool)
        if (self.codes or self.valid) and (is_number(cells.type) or is_text(cells.type)):
            values = numbers(parse_numbers(cells))[:, None]
            # A marker is rounded to the column's precision, as its cells were.
            is_gap = (values == np.array(self.codes, np.float32 if cells.type == pa.float32() else float)).any(axis=1)
            is_gap |= out_of_range(cells, self.valid, None) if self.valid else False
            is_gap &= (values != self.stand_ins).all(axis=1)
        if self.words and is_text(cells.type):
            is_gap |= np.asarray(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self.words, cells.type)))
        return without(cells, is_gap)


def _range(source: Source, name: str, kind: pa.DataType, exempt: list[str]) -> Range | None:
    limits = limits_of(pa.schema({name: kind}), source, worded=(), exempt=exempt)
    return limits[name][0] if limits else None


def _origin(source: Source, name: str) -> tuple[Source, str, list[float | None], set[str | None]]:
    """Return the feed and the column that a feature comes from, what fills its empty cells, and how it is combined."""
    column, ways = _combined(source, name)
    for join in source.join:
        if name.startswith(f"{join.name}."):
            feed = source.of_feed(join, source.time or ["time"])
            column, own_ways = _combined(feed, name.removeprefix(f"{join.name}."))
            return feed, column, [join.unmatched], ways | own_ways | _join_aggregates(join)
    return source, column, [], ways


def _join_aggregates(join: Join) -> set[str | None]:
    general = join.aggregate if isinstance(join.aggregate, list) else []
    return {way for ways in (general, *join.aggregates_by_column.values()) for way in ways}


def _combined(source: Source, name: str) -> tuple[str, set[str | None]]:
    """A column with several aggregates gives a feature `<column>.<aggregate>` for each."""
    stem, _, suffix = name.rpartition(".")
    if stem in source.columns and suffix in source.columns[stem].aggregate:
        return stem, {suffix}
    own = source.columns[name].aggregate if name in source.columns else []
    general = source.aggregate or (source.long.aggregate if source.long else None)
    return name, {*own} or {general}


def gap_rules(source: Source, has_numbers: Mapping[str, bool]) -> dict[str, GapRule]:
    """Return the rule of each of these columns that has one."""
    rules = {name: GapRule.of(source, name, has_numbers[name]) for name in has_numbers}
    return {name: rule for name, rule in rules.items() if rule.words or rule.codes or rule.valid}
