"""Applying the window, the filter, ranges and `stuck`. Only the parts that they change are written again."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import from_numpy
from salvage.core.grammar import parse_numbers
from salvage.core.keys import value_hashes
from salvage.core.tables import Column, Flags, is_number, numbers, observed_flags, plain
from salvage.errors import InputError
from salvage.ingest.results import Findings, add_counts
from salvage.ingest.transform.columns import moments, starts, ticks
from salvage.ingest.transform.periods import OUTSIDE, Window
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Condition, Source

OUT_OF_RANGE = "out of range"
RULE_CELLS = 8_000_000
"""A run of one value may be as long as the table, so rules read whole columns, this many cells at a time."""
Names = Collection[str]
Range = tuple[float | None, float | None]
Limits = dict[str, tuple[Range | None, int]]
"""By column, its valid range and for how many microseconds it may be stuck."""


def limits_of(fields: pa.Schema, source: Source, worded: Names, exempt: Names = (), in_range: Names = ()) -> Limits:
    """Return each column's own rules, or else the source's if it holds numbers and is not `exempt` or a role.

    The columns in `worded` hold numbers too, though words among them have made them text. Those `in_range` have
    had their range already.
    """
    exempt = {*exempt, *source.role_columns}
    limits = {}
    for field in fields if source.range or source.stuck or source.columns else ():
        own = source.columns.get(field.name)
        if own and own.range and pa.types.is_temporal(field.type):
            raise InputError(f"columns: {field.name!r} is {field.type}, and only numbers have a range")
        is_feature = field.name not in exempt and (is_number(field.type) or field.name in worded)
        valid = (own and own.range) or (source.range if is_feature else None)
        valid = None if field.name in in_range else valid
        stuck = own.stuck if own else None
        if stuck is None and is_feature and is_number(field.type) and not source.hold_of(field.name):
            stuck = source.stuck
        if valid or stuck:
            limits[field.name] = valid, ticks(stuck)
    return limits


def out_of_range(column: Column, limits: Range, decimal: str | None) -> Flags:
    """Return which cells hold a number beyond the limits. Numbers among text count too."""
    values = numbers(parse_numbers(column, decimal))
    low, high = np.array(limits, float)  # no limit is NaN, which nothing is beyond
    return ((values < low) | (values > high)) & np.isfinite(values)  # infinity is missing already


def refine(
    table: CachedTable, source: Source, window: Window, limits: Limits, findings: Findings, is_live: bool = False
) -> CachedTable:
    """Return the rows in the window that pass the filter, with gaps where the limits take a reading.

    With `is_live`, a reading is only stuck if the readings before it show so, since scoring has no later ones.
    """
    if not source.filter and not limits and all(map(window.covers, table.parts)):
        return table
    is_running, keep = _choose_rows(table, source, window, findings)
    blanks = {}
    for name, taken in _invalid_cells(table, source, limits, is_running, is_live):
        counts = {rule: int(np.count_nonzero(cells & keep)) for rule, cells in taken.items()}
        add_counts(findings.markers, {name: counts})
        if any(counts.values()):  # Arrow keeps a flag in one bit
            blanks[name] = from_numpy(np.logical_or.reduce(list(taken.values())) & keep, pa.bool_())
    return keep_rows(table, keep, blanks)


def keep_rows(table: CachedTable, keep: Flags, blanks: Mapping[str, pa.Array]) -> CachedTable:
    """Return the rows to `keep`, with gaps in the cells that `blanks` flags by column."""
    parts = []
    for first, part in zip(table.offsets, table.parts, strict=False):
        kept = keep[first : first + part.file.rows]
        own = {name: flags.slice(first, len(kept)) for name, flags in blanks.items()}
        own = {name: flags for name, flags in own.items() if flags.true_count}
        if kept.all() and not own:
            parts.append(part)
        elif kept.any():
            bits = [np.packbits(flags) for flags in own.values()]
            parts.append(table.rewrite(part, partial(_edit, kept, own), "refine", kept, list(own), *bits))
    return table.with_parts(parts)


def _edit(keep: Flags, blanks: Mapping[str, pa.Array], offset: int, batch: pa.Table) -> pa.Table:
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    for name, flags in blanks.items():
        columns[name] = pc.if_else(flags.slice(offset, len(batch)), None, plain(columns[name]))
    return pa.table(columns).filter(from_numpy(keep[offset : offset + len(batch)], pa.bool_()))


def _choose_rows(table: CachedTable, source: Source, window: Window, findings: Findings) -> tuple[Flags, Flags]:
    """Return the rows that pass the filter, up to the window's end; and those of them that are in the window."""
    is_running, keep = np.ones((2, table.rows), bool)
    for first, part in zip(table.offsets, table.parts, strict=False):
        if not window.covers(part):
            times = moments(table.select(table.key.time).open(part).read(), table.key.time)
            is_running[first : first + len(times)] = times <= window.end
            keep[first : first + len(times)] = window.holds(times)
            findings.drop("no time", part.undated)
            findings.drop(OUTSIDE, np.count_nonzero(~window.holds(times)) - part.undated)
    for name, condition in source.filter.items():
        batches = table.select([name]).open().batches()
        passed = np.concatenate([_meets(batch[0], condition, name, source.decimal) for _, batch in batches])
        findings.drop(f"filter on {name}", np.count_nonzero(keep & ~passed))
        is_running &= passed
        keep &= passed
    return is_running, keep


def _meets(column: Column, condition: Condition, name: str, decimal: str | None) -> Flags:
    flags = np.ones(len(column), bool)
    limits = [condition.min, condition.max, condition.above, condition.below]
    for compare, limit in zip([np.greater_equal, np.less_equal, np.greater, np.less], limits, strict=True):
        if limit is not None and pa.types.is_temporal(column.type):
            raise InputError(f"filter: {name!r} holds times, not numbers; choose times with window and until")
        if limit is not None:
            flags &= compare(numbers(parse_numbers(column, decimal)), limit)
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


def _invalid_cells(
    table: CachedTable, source: Source, limits: Limits, is_running: Flags, is_live: bool
) -> Iterator[tuple[str, dict[str, Flags]]]:
    """Yield, for each column, the cells that each rule takes. Only running rows can show a sensor to be stuck."""
    if any(stuck for _, stuck in limits.values()):
        if not table.has_clock:
            raise InputError(f"{source.title}: a stuck rule needs time, the name of a column of dates and times")
        keys = table.select(table.key.time + table.key.machine).open().read()
        times = moments(keys, table.key.time)
        machines = table.key.machine_hashes(keys)
        order = np.lexsort((times, machines))
        order = order[is_running[order] & np.isfinite(times[order])]
    names = list(limits)
    step = max(1, RULE_CELLS // table.rows)
    for first in range(0, len(names), step):
        columns = table.select(names[first : first + step]).open().read()
        for name, column in zip(columns.column_names, columns.columns, strict=True):
            valid, duration = limits[name]
            beyond = out_of_range(column, valid, source.decimal) if valid else np.zeros(len(column), bool)
            is_stuck = np.zeros(len(column), bool)
            if duration:
                rows = order[(observed_flags(column) & ~beyond)[order]]
                read = times[rows]
                is_first = starts(value_hashes({name: column}, len(column))[rows], machines[rows])
                is_first[1:] |= np.diff(read) > duration  # the same value either side of an outage shows nothing
                run = np.cumsum(is_first) - 1
                until = read if is_live else read[np.roll(is_first, -1)][run]
                is_stuck[rows] = ~is_first & (until - read[is_first][run] >= duration)
            yield name, {OUT_OF_RANGE: beyond, "stuck": is_stuck}
