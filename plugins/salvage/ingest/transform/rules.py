"""Declared rules: which rows are left out, and which readings are not to be believed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.parts import IngestedTable
from salvage.core.tables import Column, Flags, is_number, observed
from salvage.errors import InputError
from salvage.ingest.transform.columns import (
    Codes,
    Floats,
    codes_of,
    moments,
    numbers,
    outside,
    starts,
    ticks,
    time_type,
)
from salvage.ingest.transform.pivot import OUT_OF_RANGE
from salvage.settings.reading import ColumnRules
from salvage.settings.source import Condition, Source

STUCK = "stuck"
RULE_CELLS = 8_000_000
"""A run may be as long as the table, so rules read whole columns, this many cells at a time."""
Limits = tuple[tuple[float | None, float | None] | None, timedelta | None]


def meets(column: Column, condition: Condition, name: str) -> Flags:
    flags = np.ones(len(column), bool)
    limits = {
        np.greater_equal: condition.min,
        np.less_equal: condition.max,
        np.greater: condition.above,
        np.less: condition.below,
    }
    if limits := {compare: limit for compare, limit in limits.items() if limit is not None}:
        if pa.types.is_temporal(column.type):
            raise InputError(f"filter: {name!r} holds times, not numbers; choose times with window and until")
        values = numbers(column)
        flags = np.logical_and.reduce([compare(values, limit) for compare, limit in limits.items()])
    if condition.one_of:
        flags &= _is_among(column, condition.one_of)
    if condition.none_of:
        flags &= ~_is_among(column, condition.none_of)
    return np.where(np.asarray(observed(column)), flags, condition.keep_missing)


def _is_among(column: Column, values: list[str | bool]) -> Flags:
    if is_number(column.type) or pa.types.is_boolean(column.type):
        spelled = [{"true": "1", "false": "0"}.get(str(value).lower(), str(value)) for value in values]
        if not pa.types.is_integer(column.type):
            return np.isin(numbers(column), numbers(pa.array(spelled)))
        values = [value.removesuffix(".0") for value in spelled]  # as text, since floats round long ids
    # YAML reads an unquoted On or Off as a truth value.
    truths = {True: ["true", "yes", "on"], False: ["false", "no", "off"]}
    words = [word for value in values for word in (truths[value] if isinstance(value, bool) else [value.lower()])]
    return np.asarray(pc.is_in(pc.utf8_lower(column.cast(pa.string())), pa.array(words)))


def limits_of(source: Source, schema: pa.Schema, time: list[str], pivoted: bool) -> dict[str, Limits]:
    """Each column's valid range and stuck duration. Rules for all columns mean the number features."""
    found, roles, no_rules = {}, {*source.role_columns, *time}, ColumnRules()
    dated = time and pa.types.is_timestamp(time_type(schema, time))
    for field in schema:
        own = source.columns.get(field.name, no_rules)
        general = is_number(field.type) and field.name not in roles
        held = source.long and source.long.hold_of(field.name)
        valid = own.range or (source.range if general else None)
        if pivoted and not (source.labels and field.name == source.target):  # the pivot has applied it
            valid = None
        stuck = source.stuck if own.stuck is None and general and not held else own.stuck
        if valid and pa.types.is_temporal(field.type):
            raise InputError(f"columns: {field.name!r} is {field.type}, and only numbers have a range")
        if stuck and not dated:
            raise InputError(f"{source.title}: a stuck rule needs time, the name of a column of dates and times")
        if valid or stuck:
            found[field.name] = valid, stuck
    return found


def disbelieved(
    table: IngestedTable,
    joined: Mapping[str, Column],
    limits: Mapping[str, Limits],
    time: list[str],
    series: list[str],
    running: Flags,
) -> Iterator[tuple[str, dict[str, Flags]]]:
    """For each column, the cells that each rule takes. Only `running` rows, group by group, show a sensor stuck."""
    order = _Order.of(table, time, series, running) if any(stuck for _, stuck in limits.values()) else None
    names, step = list(limits), max(1, RULE_CELLS // table.rows)
    for first in range(0, len(names), step):
        columns = table.read(names[first : first + step])
        for name in columns.column_names:
            (valid, stuck), column, taken = limits[name], joined.get(name, columns[name]), {}
            believed = np.asarray(observed(column), bool)
            if valid:
                taken[OUT_OF_RANGE] = outside(numbers(column), valid)
                believed = believed & ~taken[OUT_OF_RANGE]
            if stuck and order:
                values = numbers(column) if pa.types.is_floating(column.type) else codes_of(column)
                taken[STUCK] = order.repeats(values, believed, ticks(stuck))
            yield name, taken


@dataclass(frozen=True)
class _Order:
    """Rows by group, and then by time."""

    rows: Codes
    times: Floats
    groups: Codes

    @classmethod
    def of(cls, table: IngestedTable, time: list[str], series: list[str], running: Flags) -> Self:
        times = moments(table.read(time), time)
        groups = codes_of(*table.read(series).columns) if series else np.zeros(len(times), np.int64)
        rows = np.flatnonzero(running & np.isfinite(times))
        rows = rows[np.lexsort((times[rows], groups[rows]))]
        return cls(rows, times[rows], groups[rows])

    def repeats(self, values: Floats | Codes, believed: Flags, duration: int) -> Flags:
        """The readings after the first of each run of one value that lasts for `duration`."""
        read = believed[self.rows]
        rows, times = self.rows[read], self.times[read]
        same = ~starts(values[rows], self.groups[read])
        same[1:] &= np.diff(times) <= duration  # the same value either side of an outage shows nothing
        first, last = np.flatnonzero(np.diff(same, append=False)).reshape(-1, 2).T
        stuck = np.zeros(len(values), bool)
        stuck[rows[same]] = np.repeat(times[last] - times[first] >= duration, last - first)
        return stuck
