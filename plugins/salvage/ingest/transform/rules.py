"""Declared rules: which rows are left out, and which readings are invalid."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.grammar import parse_numbers
from salvage.core.keys import Keys, value_hashes
from salvage.core.tables import Column, Flags, Floats, is_number, numbers, observed_flags
from salvage.errors import InputError
from salvage.ingest.transform.columns import OUT_OF_RANGE, Range, Rows, moments, out_of_range, starts, ticks
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Condition, Source

STUCK = "stuck"
RULE_CELLS = 8_000_000
"""A run of one value may be as long as the table, so rules read whole columns, this many cells at a time."""
Limits = dict[str, tuple[Range | None, timedelta | None]]
"""By column, its valid range and its stuck duration."""


def meets(column: Column, condition: Condition, name: str, decimal: str | None) -> Flags:
    """Return which cells meet a condition of the filter."""
    flags = np.ones(len(column), bool)
    limits = [condition.min, condition.max, condition.above, condition.below]
    if any(limit is not None for limit in limits):
        if pa.types.is_temporal(column.type):
            raise InputError(f"filter: {name!r} holds times, not numbers; choose times with window and until")
        values = numbers(parse_numbers(column, decimal))
        for compare, limit in zip([np.greater_equal, np.less_equal, np.greater, np.less], limits, strict=True):
            if limit is not None:
                flags &= compare(values, limit)
    if condition.one_of:
        flags &= _is_among(column, condition.one_of)
    if condition.none_of:
        flags &= ~_is_among(column, condition.none_of)
    return np.where(observed_flags(column), flags, condition.keep_missing)


def _is_among(column: Column, values: list[str | bool]) -> Flags:
    if is_number(column.type) or pa.types.is_boolean(column.type):
        spelled = [{"true": "1", "false": "0"}.get(str(value).lower(), str(value)) for value in values]
        if not pa.types.is_integer(column.type):
            return np.isin(numbers(column), [numbers(parse_numbers(pa.array([value])))[0] for value in spelled])
        values = [value.removesuffix(".0") for value in spelled]  # as text, since floats round long ids
    # YAML reads an unquoted On or Off as a truth value.
    truths = {True: ["true", "yes", "on"], False: ["false", "no", "off"]}
    words = [word for value in values for word in (truths[value] if isinstance(value, bool) else [value.lower()])]
    return np.asarray(pc.is_in(pc.utf8_lower(column.cast(pa.string())), pa.array(words)))


def range_of(source: Source, field: pa.Field, is_feature: bool = True) -> Range | None:
    """Return a column's own valid range, or for a number feature the source's."""
    own = source.columns.get(field.name)
    if own and own.range and pa.types.is_temporal(field.type):
        raise InputError(f"columns: {field.name!r} is {field.type}, and only numbers have a range")
    if own and own.range:
        return own.range
    return source.range if is_feature and is_number(field.type) and field.name not in source.role_columns else None


def limits_of(table: CachedTable, source: Source, in_range: Collection[str], joined: Collection[str]) -> Limits:
    """Return the rules to apply. The columns `in_range` have had theirs, and the `joined` have only their own."""
    found = {}
    for field in table.schema:
        own = source.columns.get(field.name)
        is_feature = field.name not in table.key.columns and field.name not in joined
        valid = None if field.name in in_range else range_of(source, field, is_feature)
        stuck = own.stuck if own else None
        if stuck is None and is_feature and is_number(field.type) and field.name not in source.role_columns:
            stuck = None if source.hold_of(field.name) else source.stuck
        if stuck and not pa.types.is_timestamp(table.time_type):
            raise InputError(f"{source.title}: a stuck rule needs time, the name of a column of dates and times")
        if valid or stuck:
            found[field.name] = valid, stuck
    return found


def invalid_cells(
    table: CachedTable, limits: Limits, running: Flags, decimal: str | None
) -> Iterator[tuple[str, dict[str, Flags]]]:
    """Yield, for each column, the cells that each rule takes. Only `running` rows can show a sensor to be stuck."""
    order = _Order.of(table, running) if any(stuck for _, stuck in limits.values()) else None
    names = list(limits)
    step = max(1, RULE_CELLS // len(running))
    for first in range(0, len(names), step):
        columns = table.open(names=names[first : first + step]).read()
        for name, column in zip(columns.column_names, columns.columns, strict=True):
            valid, stuck = limits[name]
            taken = {OUT_OF_RANGE: out_of_range(column, valid, decimal) if valid else np.zeros(len(column), bool)}
            if stuck and order:
                is_reading = observed_flags(column) & ~taken[OUT_OF_RANGE]
                taken[STUCK] = order.repeats(value_hashes({name: column}, len(column)), is_reading, ticks(stuck))
            yield name, taken


@dataclass(frozen=True)
class _Order:
    """Rows by machine, and then by time."""

    rows: Rows
    times: Floats
    machines: Keys

    @classmethod
    def of(cls, table: CachedTable, running: Flags) -> Self:
        keys = table.open(names=table.key.time + table.key.machine).read()
        times = moments(keys, table.key.time)
        machines = table.key.machine_hashes(keys)
        rows = np.flatnonzero(running & np.isfinite(times))
        rows = rows[np.lexsort((times[rows], machines[rows]))]
        return cls(rows, times[rows], machines[rows])

    def repeats(self, values: Keys, is_reading: Flags, duration: int) -> Flags:
        """Return the readings after the first of each run of one value that lasts for `duration`."""
        read = is_reading[self.rows]
        rows = self.rows[read]
        times = self.times[read]
        same = ~starts(values[rows], self.machines[read])
        same[1:] &= np.diff(times) <= duration  # the same value either side of an outage shows nothing
        first, last = np.flatnonzero(np.diff(same, append=False)).reshape(-1, 2).T
        stuck = np.zeros(len(values), bool)
        stuck[rows[same]] = np.repeat(times[last] - times[first] >= duration, last - first)
        return stuck
