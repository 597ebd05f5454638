"""A column of text: what its cells show, and their values once its form is decided."""

import re
from collections import Counter
from datetime import datetime
from functools import reduce
from operator import and_, or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core import dates, grammar
from salvage.core.arrays import from_numpy, from_strings, is_valid, only, text_buffers, to_numpy, without
from salvage.core.grammar import BLANK, CLOCK, DATE, GAP, MARKER, NUMBER, VALUE, WORD
from salvage.errors import InputError
from salvage.ingest.read.evidence import (
    ANYTHING,
    END_OF_DAY,
    LIMIT,
    MOST_WORDS,
    NO_SPAN,
    ORDER_MATTERS,
    STATUS,
    Evidence,
    Form,
    Rules,
)
from salvage.ingest.read.numbers import drop_numbers, find_ranges, finish_numbers
from salvage.ingest.read.raw_table import NO_THOUSANDS, RESPELLED, TYPED

MOST_SHAPES = 2000
"""Numbers and dates have fewer shapes than this, so a column with more is text."""
LONGEST_WORD = 60
TYPES = {
    "float": pa.float64(),
    "int": pa.int64(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "clock": pa.time64("us"),
    "text": pa.string(),
    "mixed": pa.string(),
}
_ISO = re.compile(r"9999-99-99([T ]99:99(:99(\.9{1,6})?)?)?")
_LIMIT = re.compile(r"\d|^[<>≤≥]|^(n\.?d\.?|n\.n\.|b?dl|b?lo[dq]|traces?|spuren|not detected|below .*|above .*)$", re.I)
_ORDER_OF_ALL = {order: (order, order) for order in dates.ORDERS}


class TextCells:
    """Cells as text. `source` has the traits of the file's format, and `markers` counts what is taken for a gap."""

    def __init__(self, text: pa.Array, rules: Rules, source: int, decimal: str | None, markers: Counter[str]) -> None:
        self.rules = rules
        self.given = text
        self.marks = grammar.MARKS[decimal]
        self.source = source
        self.markers = markers
        self._numbers: dict[tuple[str, str], tuple[pa.Array, Counter[str]]] = {}
        self._times: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = {}
        self._find_shapes(self._take(text, rules.missing))
        if not self.shapes or rules.time_format or any(shape != shape.strip() for shape in self.shapes):
            text = self._take(pc.utf8_trim_whitespace(self.values), rules.missing)
            self._find_shapes(_respell(text, rules.time_format) if rules.time_format else text)
        if rules.as_text or (len(text) and not self.shapes):
            self.evidence = Evidence(0, WORD | LIMIT, word_cells=len(text))
        else:
            self.evidence = self._survey(source, decimal)

    def _find_shapes(self, text: pa.Array) -> None:
        self.values = text
        distinct, self.codes = grammar.column_shapes(text)
        self.shapes: list[str] = distinct.to_pylist() if len(distinct) <= MOST_SHAPES else []
        # A number with another decimal mark than the declared one is a word.
        self.traits = [
            WORD if bits & NUMBER and not bits & self.marks else bits for bits in map(grammar.traits, self.shapes)
        ]
        for kept in set(grammar.row_shapes(list(self.rules.keep))) & set(self.shapes) if self.rules.keep else ():
            if self.traits[self.shapes.index(kept)] & (MARKER | WORD):
                self.traits[self.shapes.index(kept)] = WORD | LIMIT
        self.some = reduce(or_, self.traits, 0)

    def _where(self, trait: int) -> np.ndarray:
        return np.array([bool(found & trait) for found in self.traits], bool).take(self.codes)

    def _only(self, trait: int) -> pa.Array:
        return self.values if all(found & trait for found in self.traits) else only(self.values, self._where(trait))

    def _survey(self, source: int, decimal: str | None) -> Evidence:
        every = reduce(and_, (found for found in self.traits if found & VALUE), ANYTHING)
        some = self.some & ~BLANK | source
        markers = (shape for shape, found in zip(self.shapes, self.traits, strict=True) if found == MARKER)
        if not set(markers) <= set(grammar.MISSING_ANYWHERE):
            some |= STATUS
        seen = Evidence(every, some, len(self.values) - self._only(VALUE).null_count)
        if seen.values and every & NUMBER:
            seen = self._survey_numbers(seen, decimal)
        elif seen.values and every & (DATE | CLOCK):
            seen = self._survey_times(seen)
        elif seen.values:
            seen = seen._replace(example=self._first(self._where(VALUE)))
        if not some & WORD:
            return seen
        counts = _counts(self.values, self._where(WORD), MOST_WORDS + 1)
        is_limit = any(len(word) > LONGEST_WORD or _LIMIT.search(word) for word in counts)
        words = tuple((word[:LONGEST_WORD], count) for word, count in counts.items())
        some = seen.some | (LIMIT if is_limit else 0)
        return seen._replace(some=some, words=words, word_cells=int(self._where(WORD).sum()))

    def _first(self, cells: np.ndarray) -> str:
        return self.values[int(cells.argmax())].as_py()[:LONGEST_WORD]

    def _survey_numbers(self, seen: Evidence, decimal: str | None) -> Evidence:
        marks = [mark for mark in (decimal or ".", ".", ",") if seen.every & grammar.MARKS[mark]]
        has_decimals = seen.some & (grammar.HAS_MARK[marks[0]] | grammar.EXPONENT | grammar.SERIAL)
        try:
            numbers, _ = self._parse_numbers(marks[0], "float" if has_decimals else "int")
        except pa.ArrowInvalid:  # too large for an integer
            seen = seen._replace(some=seen.some | grammar.SERIAL)
            numbers, _ = self._parse_numbers(marks[0], "float")
        [(count, low, high, codes)] = find_ranges([numbers])
        shapes = [shape for shape, found in zip(self.shapes, self.traits, strict=True) if found & NUMBER]
        units = tuple(sorted(set(map(grammar.unit_of, shapes)))) if seen.some & grammar.DECORATED else ()
        example = self._first(self._where(seen.some & (grammar.HAS_POINT | grammar.HAS_COMMA) or NUMBER))
        return seen._replace(values=count, low=low, high=high, codes=codes, units=units, example=example)

    def _parse_numbers(self, decimal: str, kind: str) -> tuple[pa.Array, Counter[str]]:
        """Return the numbers without those that the settings list as missing, and the count of each of these."""
        if (decimal, kind) not in self._numbers:
            numbers = grammar.plain_digits(self._only(NUMBER), decimal, self.some).cast(TYPES[kind])
            taken: Counter[str] = Counter()
            self._numbers[decimal, kind] = drop_numbers(numbers, self.rules.numbers, taken), taken
        return self._numbers[decimal, kind]

    def _survey_times(self, seen: Evidence) -> Evidence:
        every = seen.every
        some = seen.some
        present = self._where(VALUE)
        quoted = present
        spans = []
        if every & CLOCK:
            micros, valid = self._clock()
            every &= ANYTHING if valid[present].all() else ~CLOCK
            some |= END_OF_DAY if (micros == dates.DAY).any() else 0
        spellings = list(map(dates.date_spelling, self.shapes))
        for family, key in ("/", "mark"), (".", "dots"):
            if every & DATE and any(key in spelling for spelling in spellings):
                cells = np.array([key in spelling for spelling in spellings]).take(self.codes)
                for order, orders in _ORDER_OF_ALL.items():
                    micros, valid = self.instants(orders)
                    span = (int(micros[cells].min()), int(micros[cells].max()))
                    spans.append((family + order, span if valid[cells].all() else NO_SPAN))
        if every & DATE:
            by_day, day_fits = self.instants(_ORDER_OF_ALL[dates.DAY_FIRST])
            if spans:
                by_month, month_fits = self.instants(_ORDER_OF_ALL[dates.MONTH_FIRST])
                day_fits = day_fits | month_fits | self.instants(_ORDER_OF_ALL[dates.YEAR_FIRST])[1]
                if (present & (by_day != by_month)).any():
                    some |= ORDER_MATTERS
                    quoted = present & (by_day != by_month)
            if (present & ~day_fits).any():
                every &= ~DATE
                quoted = present & ~day_fits
        return Evidence(every, some, seen.values, spans=tuple(spans), example=self._first(quoted))

    def _clock(self) -> tuple[np.ndarray, np.ndarray]:
        spellings = list(map(dates.clock_spelling, self.shapes))
        return dates.Fields(*text_buffers(self.values), self.codes, spellings).time_of_day()

    def instants(self, orders: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
        """Return microseconds since 1970 and which cells have them, for these orders of slashed and dotted dates."""
        if orders not in self._times:
            spellings = [dates.in_order(one, orders["dots" in one]) for one in map(dates.date_spelling, self.shapes)]
            self._times[orders] = dates.Fields(*text_buffers(self.values), self.codes, spellings).instants()
        return self._times[orders]

    def convert(self, form: Form) -> pa.Array:
        """Return the values. Cells that do not fit the form give nulls, and the file is then read again."""
        if form.kind != "text":
            gaps = MARKER if form.kind == "mixed" else MARKER | WORD
            if self.some & gaps:
                self.markers.update(_counts(self.values, self._where(gaps), 10 * MOST_WORDS))
        try:
            return self._values(form)
        except pa.ArrowInvalid:
            return pa.nulls(len(self.values), TYPES[form.kind])

    def _values(self, form: Form) -> pa.Array:
        kind = TYPES[form.kind]
        if form.kind in ("text", "mixed"):
            return self._as_text(form)
        if not self.some & VALUE:
            return pa.nulls(len(self.values), kind)
        if form.kind in ("float", "int") or form.tick:
            numbers, taken = self._parse_numbers(form.decimal, "int" if form.kind == "int" else "float")
            self.markers.update(taken)
            return finish_numbers(numbers, form, self.markers)
        if form.kind == "bool":
            return self._only(grammar.BOOLEAN).cast(kind)
        micros, valid = self._clock() if form.kind == "clock" else self.instants(form.orders)
        values = (micros // dates.DAY).astype(np.int32) if form.kind == "date" else micros
        return from_numpy(values, kind, valid & self._where(VALUE))

    def _as_text(self, form: Form) -> pa.Array:
        text = self.values
        if form.kind == "mixed" and self.shapes:
            text = only(text, ~self._where(GAP))
        elif self.some & MARKER or not self.shapes:
            text = self._take(text, tuple(word for word in grammar.MISSING_ANYWHERE if word not in self.rules.keep))
        if self.some & NUMBER and self.rules.numbers and not self.rules.as_text:
            # A declared -200 also takes -200.0 from a column that a word has left as text.
            numbers = grammar.parse_numbers(text)
            kept = drop_numbers(numbers, self.rules.numbers, self.markers)
            text = without(text, is_valid(numbers) & ~is_valid(kept))
        if self.source & RESPELLED:
            text = pc.replace_substring_regex(text, rf"^(-?\d+[.,]\d{{3}}){NO_THOUSANDS}$", r"\1")
        filled = is_valid(text) & to_numpy(pc.binary_length(text), np.int32).astype(bool)
        return only(self.given if self.source & TYPED else text, filled)

    def _take(self, text: pa.Array, words: tuple[str, ...]) -> pa.Array:
        if not words:
            return text
        found = to_numpy(pc.is_in(text, from_strings(words)), np.bool_)
        self.markers.update(_counts(text, found, len(words)))
        return without(text, found)


def _counts(text: pa.Array, cells: np.ndarray, most: int) -> dict[str, int]:
    counts = text.filter(from_numpy(cells, pa.bool_())).value_counts()[:most]
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))


def _respell(text: pa.Array, time_format: str) -> pa.Array:
    """Return times of a declared format in ISO 8601."""

    def iso(cell: str) -> str:
        try:
            return datetime.strptime(cell, time_format).isoformat()
        except (ValueError, re.error):
            [shape] = grammar.row_shapes([cell])
            if grammar.traits(shape) & GAP or _ISO.fullmatch(shape):  # ISO is how a sheet's dates arrive
                return cell
        raise InputError(f"the time {cell[:60]!r} does not fit time_format {time_format!r}; correct either")

    coded = text.dictionary_encode()
    return from_strings([iso(cell) for cell in coded.dictionary.to_pylist()]).take(coded.indices)
