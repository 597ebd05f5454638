"""Blocks of cells into typed tables.

Columns take their form from the first block, while every cell adds to the evidence. Where the whole evidence gives
other forms, the file is converted once more. So no value is lost to sampling, and memory stays at a few blocks.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salvage.core import dates, grammar
from salvage.core.arrays import from_numpy, is_valid, to_numpy, whole
from salvage.core.tables import Column, is_number, is_text, value_type
from salvage.errors import InputError
from salvage.ingest.read import zones
from salvage.ingest.read.cells import TYPES, TextCells, TypedCells
from salvage.ingest.read.evidence import NO_SPAN, ORDER_MATTERS, STATUS, Evidence, Form, RulesByColumn, join_columns
from salvage.ingest.read.infer_types import Ambiguous, infer_forms, narrow
from salvage.ingest.read.raw_table import Block, Floats, RawTable
from salvage.ingest.read.steps import Steps, in_turns
from salvage.ingest.results import Counts, add_counts

MOST_THREADS = 4
_WINCC_DAYS_BEFORE_1970 = 25_569

Columns = dict[str, TextCells | TypedCells]


class _Piece(NamedTuple):
    table: pa.Table
    evidence: dict[str, Evidence]
    markers: Counts


class Converter:
    """Converts one file. `fixed` has the forms that its feed has decided otherwise than the file would alone."""

    def __init__(self, raw: RawTable, rules: RulesByColumn, fixed: Mapping[str, Form]) -> None:
        self.raw = raw
        self.rules = rules
        self.options = rules.options
        self.fixed = fixed
        self.evidence: dict[str, Evidence] = {}
        self.forms: dict[str, Form] = {}
        self.doubts: dict[str, InputError] = {}
        self.markers: Counts = {}
        self.settled = False
        self._is_second_pass = False
        self._started: tuple[_Piece, Iterator[Block], Floats] | None = None

    def start(self) -> Steps[None]:
        """Convert the first block of the next pass. `tables` does so itself where the caller has not."""
        blocks = iter(self.raw.blocks())
        block = next(blocks)
        sampled = self._sampled_floats()
        floats = self._allowed(sampled, self.forms or self.fixed)
        table = yield block, floats
        if table is None:
            table = block(floats)
        yield None
        columns = self._columns(table, floats)
        yield None
        if not self.forms:
            self.evidence = {name: cells.evidence for name, cells in columns.items()}
            self._decide()
        self._started = self._convert(columns), blocks, sampled
        yield None

    def tables(self) -> Iterator[pa.Table]:
        """Make one pass over the file. What it gave is to be thrown away unless `settled` is true afterwards."""
        tables = self._pass()
        return zones.localized(tables, self.options.timezone, self.options.time) if self.options.timezone else tables

    def _pass(self) -> Iterator[pa.Table]:
        if self._started is None:
            in_turns([self.start()])
        assert self._started
        first, blocks, floats = self._started
        self._started = None
        self.markers = {}
        add_counts(self.markers, first.markers)
        yield first.table
        used = self.forms
        known = self.evidence
        for piece in self._later(blocks, floats):
            self.evidence = known if self._is_second_pass else join_columns([self.evidence, piece.evidence])
            add_counts(self.markers, piece.markers)
            yield piece.table
        if self.evidence is not known:
            self._decide()
        for doubt in self.doubts.values():
            if not isinstance(doubt, Ambiguous):
                raise doubt
        self.settled = self.forms == used
        self._is_second_pass = True

    def _decide(self) -> None:
        decisions = infer_forms(self.evidence, self.options)
        self.doubts = {name: doubt for name, (_, doubt) in decisions.items() if doubt and name not in self.fixed}
        self.forms = {name: narrow(form, self.evidence[name]) for name, (form, _) in decisions.items()}
        for name in self.raw.unnamed & self.forms.keys():
            if not self.evidence[name].some & (grammar.VALUE | grammar.WORD | grammar.MARKER | STATUS):
                self.forms[name] = Form("omitted")
        self.forms.update(self.fixed)

    def _later(self, blocks: Iterator[Block], floats: Floats) -> Iterator[_Piece]:
        """Convert a few blocks ahead on threads, and yield them in order."""
        block = next(blocks, None)
        if block is None:
            return
        threads = min(pa.cpu_count(), MOST_THREADS)
        waiting: deque[Future[_Piece]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            while block is not None:
                waiting.append(pool.submit(self._piece, block, self._proved_floats(floats)))
                if len(waiting) > 2 * threads:  # enough to keep them busy while a row group is written
                    yield waiting.popleft().result()
                block = next(blocks, None)
            while waiting:
                yield waiting.popleft().result()

    def _piece(self, block: Block, floats: Floats) -> _Piece:
        return self._convert(self._columns(block(floats), floats))

    def _sampled_floats(self) -> Floats:
        """Return the columns in whose sample there are only plain decimals and one kind of gap."""
        found = {shape: grammar.traits(shape) for shape in set().union(*self.raw.sample.values())}
        marks = [mark for mark in ".," if any(bits & grammar.NUMBER == grammar.MARKS[mark] for bits in found.values())]
        if not marks and not self.raw.traits:  # between commas, the point needs no proof
            marks = ["."]
        if len(marks) != 1 or self.options.decimal not in (None, marks[0]) or (marks == [","] and not self.raw.traits):
            return Floats(decimal="")
        [decimal] = marks
        gap = max((shape for shape, bits in found.items() if bits & grammar.GAP and "9" not in shape), default="")
        plain = {shape for shape, bits in found.items() if _is_plain(bits, bits, decimal)}
        decimals = {shape for shape in plain if decimal in shape}
        plain.add(gap)
        sample = self.raw.sample.items()
        return Floats(frozenset(name for name, shapes in sample if shapes <= plain and shapes & decimals), decimal, gap)

    def _proved_floats(self, floats: Floats) -> Floats:
        """Return the columns that have had only plain decimals and that one kind of gap so far."""
        columns = (
            name
            for name, seen in (self.evidence.items() if floats.decimal else ())
            if _is_plain(seen.every, seen.some, floats.decimal) and seen.some & grammar.HAS_MARK[floats.decimal]
            if self.markers.get(name, {}).keys() <= {floats.gap, *self.rules[name].missing}
        )
        return self._allowed(floats._replace(columns=frozenset(columns)), self.forms)

    def _allowed(self, floats: Floats, forms: Mapping[str, Form]) -> Floats:
        wanted = ("float", floats.decimal)
        options = self.options
        ruled = [name for name in (*options.time, options.id, options.group) if name]
        ruled += [name for name, own in options.columns.items() if own.text or own.keep]
        ruled += [name for name, form in forms.items() if form[:2] != wanted]
        return floats._replace(columns=floats.columns.difference(ruled))

    def _columns(self, table: pa.Table, floats: Floats) -> Columns:
        columns: Columns = {}
        for name, cells in zip(table.column_names, table.columns, strict=True):
            kind = cells.type
            if name in floats.columns and kind == TYPES["float"]:
                columns[name] = TypedCells(cells, self.rules[name], self.raw.traits, floats)
            elif is_text(value_type(kind)):
                text = whole(cells if kind == TYPES["text"] else cells.cast(pa.string()))
                columns[name] = TextCells(text, self.rules[name], self.raw.traits, self.options.decimal)
            else:
                _check_stored_time(name, kind, self.options.time)
                columns[name] = TypedCells(cells, self.rules[name], self.raw.traits)
        if "Time_ms" in columns and isinstance(columns.get("TimeString"), TextCells):
            _settle_wincc_dates(columns["TimeString"], columns["Time_ms"].values)  # type: ignore[arg-type]
        return columns

    def _convert(self, columns: Columns) -> _Piece:
        rows = len(next(iter(columns.values())).values) if columns else 0
        arrays = {}
        for name, form in self.forms.items():
            if form.kind != "omitted":
                arrays[name] = columns[name].convert(form) if name in columns else pa.nulls(rows, TYPES[form.kind])
            if form.kind == "instant" and self.options.timezone:
                arrays[name] = arrays[name].cast(pa.timestamp("us", self.options.timezone))
        time = self.options.time
        if len(time) == 2 and set(time) <= arrays.keys():
            arrays.update(zip(time, _carry_end_of_day(whole(arrays[time[0]]), whole(arrays[time[1]])), strict=True))
        return _Piece(
            table=pa.Table.from_arrays(list(arrays.values()), list(arrays)),
            evidence={name: cells.evidence for name, cells in columns.items()},
            markers={name: cells.markers for name, cells in columns.items() if cells.markers},
        )


def _is_plain(every: int, some: int, decimal: str) -> bool:
    odd = grammar.HAS_MARK[grammar.OTHER_MARK[decimal]] | grammar.DECORATED | grammar.WORD
    return bool(every & grammar.MARKS[decimal] and not some & odd)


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


def _settle_wincc_dates(spelled: TextCells, counted: Column) -> None:
    """WinCC writes each time twice: spelled for the locale, and in millionths of a day, which tell the order."""
    if not spelled.evidence.some & ORDER_MATTERS:
        return
    with suppress(pa.ArrowException):
        days = grammar.parse_numbers(counted)
        micros = (to_numpy(days, np.float64) / 1e6 - _WINCC_DAYS_BEFORE_1970) * dates.DAY
        agreeing = set()
        for order in dates.ORDERS:
            instants, valid = spelled.instants((order, order))
            if np.all(np.abs(instants - micros) < dates.DAY / 2, where=valid & is_valid(days)):
                agreeing.add(order)
        spans = tuple((key, span if key[1:] in agreeing else NO_SPAN) for key, span in spelled.evidence.spans)
        if any(span != NO_SPAN for _, span in spans):
            spelled.evidence = spelled.evidence._replace(spans=spans)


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
