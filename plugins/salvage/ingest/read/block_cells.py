"""One block of a file: what its columns show, and their values once their forms are decided."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core import dates, grammar
from salvage.core.arrays import from_numpy, from_strings, is_valid, to_numpy, whole
from salvage.core.tables import Column, is_number, is_text, value_type
from salvage.errors import InputError
from salvage.ingest.read.evidence import NO_SPAN, ORDER_MATTERS, STATUS, STORED, Evidence, Form, RulesByColumn
from salvage.ingest.read.numbers import SPREADSHEET_DAYS, drop_numbers, find_ranges, finish_numbers, stored_traits
from salvage.ingest.read.raw_table import PlainColumns
from salvage.ingest.read.text_cells import TYPES, TextCells

_TIME = grammar.DATE | grammar.HAS_TIME


class BlockCells:
    """`traits` are those of the file's format, and `plain` what the CSV reader was allowed to parse."""

    def __init__(self, table: pa.Table, rules: RulesByColumn, traits: int, plain: PlainColumns) -> None:
        self.table = table
        self.rules = rules
        self.gap = plain.gap
        self.columns: dict[str, Column] = dict(zip(table.column_names, _arrays(table), strict=True))
        self.texts: dict[str, TextCells] = {}
        self.markers: dict[str, Counter[str]] = defaultdict(Counter)
        self.evidence = dict.fromkeys(self.columns, Evidence())
        mark = grammar.MARKS[plain.decimal]
        numbers = {}
        for name, column in self.columns.items():
            is_float = name in plain.floats and isinstance(column, pa.DoubleArray)
            if is_float or (name in plain.times and isinstance(column, pa.TimestampArray)):
                some = traits
                if self.gap and column.null_count:
                    self.markers[name][self.gap] = column.null_count
                    some |= 0 if self.gap in grammar.MISSING_ANYWHERE else STATUS
                if is_float:
                    numbers[name] = mark, mark | grammar.HAS_MARK[plain.decimal] | some
                else:
                    self.evidence[name] = Evidence(_TIME, _TIME | some, len(column) - column.null_count)
            elif is_text(value_type(column.type)):
                text = column if isinstance(column, pa.StringArray) else column.cast(pa.string())
                self.texts[name] = TextCells(text, rules[name], traits, rules.options.decimal, self.markers[name])
                self.evidence[name] = self.texts[name].evidence
            else:
                _check_stored_time(name, column.type, rules.options.time)
                self.evidence[name] = Evidence(*stored_traits(column.type))
                numbers |= {name: stored_traits(column.type)} if is_number(column.type) else {}
        self._survey_numbers(numbers)
        if "Time_ms" in self.columns and "TimeString" in self.texts:
            self.evidence["TimeString"] = _with_wincc_order(self.texts["TimeString"], self.columns["Time_ms"])

    def _survey_numbers(self, traits: dict[str, tuple[int, int]]) -> None:
        for name in traits:
            if self.rules[name].missing:
                self.columns[name] = drop_numbers(self.columns[name], self.rules[name].numbers, self.markers[name])
        ranges = find_ranges([self.columns[name] for name in traits])
        for (name, (every, some)), found in zip(traits.items(), ranges, strict=True):
            is_filled = found[0]
            self.evidence[name] = (
                Evidence(every, some, *found) if is_filled else Evidence(some=some & (STORED | STATUS))
            )

    def shapes(self) -> Iterator[tuple[str, set[str]]]:
        """Yield the shapes in each column that was read as text."""
        for name, cells in self.texts.items():
            yield name, {*(cells.shapes or ["text"]), *grammar.row_shapes(list(self.markers[name]))}

    def convert(self, forms: Mapping[str, Form]) -> pa.Table:
        options = self.rules.options
        arrays = {name: self._values(name, form) for name, form in forms.items() if form.kind != "omitted"}
        time = options.time
        if len(time) == 2 and set(time) <= arrays.keys():
            arrays.update(zip(time, _carry_end_of_day(whole(arrays[time[0]]), whole(arrays[time[1]])), strict=True))
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))

    def _values(self, name: str, form: Form) -> Column:
        values = self.columns.get(name)
        if values is None:
            values = pa.nulls(len(self.table), TYPES[form.kind])
        elif name in self.texts:
            values = self.texts[name].convert(form)
        elif form.codes or form.tick:
            values = finish_numbers(values, form, self.markers[name])
        if form.kind == "instant" and self.rules.options.timezone:
            values = values.cast(pa.timestamp("us", self.rules.options.timezone))
        rules = self.rules[name]
        if (rules.empty is None and rules.empty_number is None) or name not in self.columns:
            return values
        empty = rules.empty_number if rules.empty is None and is_number(values.type) else rules.empty
        return values if empty is None else _fill(values, self._blank(name), empty)

    def _blank(self, name: str) -> pa.Array:
        if name in self.texts:
            return pc.equal(pc.utf8_trim_whitespace(self.texts[name].given), "").fill_null(True)
        return from_numpy(~is_valid(whole(self.table[name])) & (not self.gap), pa.bool_())


def _arrays(table: pa.Table) -> list[pa.Array]:
    batches = table.to_batches()
    return batches[0].columns if len(batches) == 1 else list(map(whole, table.columns))


def _fill(values: Column, blank: pa.Array, empty: float | str) -> Column:
    if isinstance(empty, float) and not empty.is_integer() and is_number(values.type):
        values = values.cast(pa.float64(), safe=False)
    try:
        filler = from_strings([empty if isinstance(empty, str) else f"{empty:.15g}"]).cast(values.type)[0]
    except pa.ArrowException:
        raise InputError(f"empty is {empty!r}, which does not fit a column of {values.type}; correct it") from None
    return pc.if_else(blank, filler, values)


def _check_stored_time(name: str, kind: pa.DataType, time: list[str]) -> None:
    if name not in time or pa.types.is_null(kind):
        return
    is_clock = pa.types.is_time(kind) or pa.types.is_duration(kind)
    is_date = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if len(time) == 1:
        fits = is_clock or is_date or (is_number(kind) and not pa.types.is_decimal(kind))
    else:
        fits = is_date if name == time[0] else is_clock
    if not fits:
        raise InputError(f"the time column {name!r} holds {kind}, which is no date or time of day; name another")


def _with_wincc_order(spelled: TextCells, counted: Column) -> Evidence:
    """WinCC writes each time twice: spelled for the locale, and in millionths of a day, which tell the order."""
    seen = spelled.evidence
    agreeing = set()
    with suppress(pa.ArrowException):
        for order in dates.ORDERS if seen.some & ORDER_MATTERS else ():
            days = grammar.parse_numbers(counted)
            micros = (to_numpy(days, np.float64) / 1e6 - SPREADSHEET_DAYS) * dates.DAY
            instants, valid = spelled.instants((order, order))
            if np.all(np.abs(instants - micros) < dates.DAY / 2, where=valid & is_valid(days)):
                agreeing.add(order)
    spans = tuple((key, span if key[1:] in agreeing else NO_SPAN) for key, span in seen.spans)
    return seen._replace(spans=spans) if any(span != NO_SPAN for _, span in spans) else seen


def _carry_end_of_day(days: pa.Array, clock: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Turn 24:00 into 00:00 of the next date."""
    if clock.type != TYPES["clock"]:
        return days, clock
    micros = to_numpy(clock, np.int64)
    late = (micros == dates.DAY) & is_valid(clock)
    if late.any() and days.type in (TYPES["date"], TYPES["timestamp"]):
        next_days = to_numpy(days.cast(TYPES["timestamp"]), np.int64) + dates.DAY * late
        days = from_numpy(next_days, TYPES["timestamp"], is_valid(days)).cast(days.type)
    return days, from_numpy(micros % dates.DAY, clock.type, is_valid(clock))
