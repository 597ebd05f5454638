"""One column of one block: what its cells could be, and their values once that is decided."""

import re
from collections import Counter
from datetime import datetime
from functools import lru_cache, reduce
from operator import and_, or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import from_numpy, from_strings, is_valid, only, to_numpy, without
from salvage.errors import InputError
from salvage.ingest.read import markers, times
from salvage.ingest.read.evidence import MOST_WORDS, TEXT, Evidence, Form, Rules, Tally
from salvage.ingest.read.shapes import (
    ANYTHING,
    DATE,
    DECIMAL_MARKS,
    GAP,
    MINUS,
    NUMBER,
    ORDERS,
    SHOWN_BY,
    SPACES,
    Trait,
    shape_of,
    shapes_of,
    traits,
)
from salvage.ingest.read.source import Decimals

MOST_SHAPES = 2000
"""Numbers and dates have fewer shapes than this, so a column with more is text."""
_ISO = re.compile(r"9999-99-99([T ]99:99(:99(\.9{1,6})?)?)?")
_PLAIN_NUMBER = re.compile(r"-?[09]+([.,]9+)?([eE][-+]?9+)?")


@lru_cache(256)
def _typed_evidence(decimals: Decimals | None, unmarked: bool, has_gaps: bool, is_empty: bool) -> Evidence:
    gaps = frozenset([decimals.gap if decimals else ""] if has_gaps else [])
    if decimals is None or is_empty:
        return Evidence(gaps=gaps)
    if unmarked:
        return Evidence(NUMBER, NUMBER | Trait.BARE, gaps)
    mark = DECIMAL_MARKS[decimals.mark]
    return Evidence(mark, mark | SHOWN_BY[mark], gaps)


class TypedCells:
    """Cells that came with a type, or that their block has parsed as `decimals`."""

    def __init__(self, values: pa.Array, rules: Rules, decimals: Decimals | None, unmarked: bool) -> None:
        self.values, self.rules, self.gap = values, rules, decimals.gap if decimals else ""
        self.evidence = _typed_evidence(decimals, unmarked, values.null_count > 0, values.null_count == len(values))

    def convert(self, form: Form) -> tuple[pa.Array, Tally | None]:
        values = self.values
        if values.type != form.type:
            values = values.cast(form.type, safe=False) if form.way & NUMBER else pa.nulls(len(values), form.type)
        values, taken = markers.drop_numbers(values, self.rules.declared)
        if self.gap and self.values.null_count:
            taken[self.gap] = self.values.null_count
        return values, Tally(Counter(taken)) if taken else None


class TextCells:
    def __init__(self, text: pa.Array, rules: Rules, trim: bool) -> None:
        self.rules, self.tally = rules, Tally()
        self.untrimmed = None if trim else text
        self._find_shapes(self._take(text, rules.declared))
        if not self.shapes or rules.time_format or any(shape != shape.strip() for shape in self.shapes):
            text = self._take(pc.utf8_trim_whitespace(self.values), rules.declared)
            self._find_shapes(_respell(text, rules.time_format) if rules.time_format else text)
        gaps = [shape for shape, found in zip(self.shapes, self.traits, strict=True) if found & GAP]
        gaps += [marker for marker in self.tally.markers if not markers.has_numbers([marker])]
        self.evidence = self._survey()._replace(gaps=frozenset(gaps))

    def _find_shapes(self, text: pa.Array) -> None:
        self.values = text
        distinct, self.codes = shapes_of(text)
        self.shapes: list[str] = distinct.to_pylist() if len(distinct) <= MOST_SHAPES else []
        self.traits = list(map(traits, self.shapes))
        for kept in set(map(shape_of, self.rules.keep)) & set(self.shapes) if self.rules.keep else ():
            self.traits[self.shapes.index(kept)] &= ~Trait.MARKER

    def _where(self, trait: int) -> np.ndarray:
        return np.array([bool(found & trait) for found in self.traits]).take(self.codes)

    def _survey(self) -> Evidence:
        values = {found for found in self.traits if not found & GAP}
        if self.rules.as_text or (len(self.values) and not self.shapes):
            return Evidence(0, Trait.WORD)
        if not values:
            return Evidence()
        every, some = reduce(and_, values), reduce(or_, values)
        if not all(found & NUMBER for found in values):
            some |= Trait.WORD
        if some & Trait.BARE and every & NUMBER and not self._fits_integer():
            some |= Trait.CODE
        if every & (DATE | Trait.CLOCK):
            return self._survey_times(every, some)
        # The cell to quote is one that is no value at all, else one with a mark in it.
        quoted = self.traits.index(min(values, key=lambda found: (found > 0, found & Trait.BARE, found)))
        return Evidence(every, some, example=self.values[int((self.codes == quoted).argmax())].as_py())

    def _fits_integer(self) -> bool:
        try:
            if max(map(len, self.shapes)) > 18:
                only(self.values, self._where(Trait.BARE)).cast(pa.int64())
        except pa.ArrowInvalid:
            return False
        return True

    def _survey_times(self, every: int, some: int) -> Evidence:
        self.present = self._where(DATE | Trait.CLOCK)
        example = int(self.present.argmax())
        readings: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        if every & Trait.CLOCK:
            micros, valid = times.time_of_day(self._fields(list(map(times.clock_spelling, self.shapes))))
            readings[Trait.CLOCK] = micros, valid
            some |= Trait.END_OF_DAY if (micros == times.DAY).any() else 0
        if every & DATE and (iso := self._read_iso()) is not None:
            readings |= dict.fromkeys(ORDERS, (iso, self.present))
        elif every & DATE:
            fields = self._fields(list(map(times.date_spelling, self.shapes)))
            readings |= zip(ORDERS, times.instants(fields), strict=True)
            if (differs := (readings[Trait.DAY_FIRST][0] != readings[Trait.MONTH_FIRST][0]) & self.present).any():
                some, example = some | Trait.ORDER_MATTERS, int(differs.argmax())
            if times.could_be_year_first(fields, self.present):
                some |= Trait.MAYBE_YEAR_FIRST
            if times.is_one_short_date(fields, self.present):
                every |= Trait.ONE_SHORT_DATE
        self.micros = {way: micros for way, (micros, _) in readings.items()}
        misfits = []
        for way, (_, valid) in readings.items():
            if (wrong := self.present & ~valid).any():
                every &= ~way
                misfits.append(int(wrong.argmax()))
        return Evidence(every, some, example=self.values[max(misfits, default=example)].as_py())

    def _fields(self, spellings: list[times.Spelling]) -> times.Fields:
        return times.Fields.of(self.values, self.codes, spellings)

    def _read_iso(self) -> np.ndarray | None:
        """The commonest spelling is one that Arrow reads, and faster."""
        if all(found & GAP or _ISO.fullmatch(shape) for shape, found in zip(self.shapes, self.traits, strict=True)):
            try:
                return to_numpy(only(self.values, self.present).cast(pa.timestamp("us")), np.int64)
            except pa.ArrowInvalid:
                pass
        return None

    def convert(self, form: Form) -> tuple[pa.Array, Tally]:
        if form != TEXT and Trait.MARKER in self.traits:
            self.tally.markers.update(self._count([found == Trait.MARKER for found in self.traits]))
        if form.type == TEXT.type:
            return self._as_text(form), self.tally
        if self.evidence.every == ANYTHING:
            return pa.nulls(len(self.values), form.type), self.tally
        if form.way & (DATE | Trait.CLOCK):
            micros = self.micros[form.way]
            values = (micros // times.DAY).astype(np.int32) if form.type == pa.date32() else micros
            return from_numpy(values, form.type, self.present), self.tally
        text = only(self.values, ~self._where(GAP)) if self.evidence.gaps else self.values
        return self._as_numbers(text, form) if form.way & NUMBER else text.cast(form.type), self.tally

    def _as_numbers(self, text: pa.Array, form: Form) -> pa.Array:
        some = self.evidence.some
        if some & Trait.ORNATE:
            text = pc.replace_substring_regex(text, rf"[{SPACES}]|^\+", "")
            text = pc.replace_substring_regex(text, f"^{MINUS}(.*)|(.*)-$", r"-\1\2")
        if form.way == Trait.COMMA and some & Trait.HAS_POINT:
            text = pc.replace_substring(text, ".", "")
        if some & Trait.HAS_COMMA:
            text = pc.replace_substring(text, ",", "." if form.way == Trait.COMMA else "")
        numbers, taken = markers.drop_numbers(text.cast(form.type), self.rules.declared)
        self.tally.markers.update(taken)
        return numbers

    def _as_text(self, form: Form) -> pa.Array:
        text = self.values
        if form != TEXT and self.shapes:
            text = only(text, ~self._where(GAP))
        elif Trait.MARKER in self.traits or not self.shapes:
            text = self._take(text, [word for word in markers.ANYWHERE if word not in self.rules.keep])
        if self.evidence.some & NUMBER and markers.has_numbers(self.rules.declared):
            # A declared -200 also takes -200.0 from a column that a word has left as text.
            cells = np.array([bool(_PLAIN_NUMBER.fullmatch(shape)) for shape in self.shapes]).take(self.codes)
            numbers = pc.replace_substring(only(text, cells), ",", ".").cast(pa.float64())
            numbers, taken = markers.drop_numbers(numbers, self.rules.declared)
            self.tally.markers.update(taken)
            text = without(text, cells & ~is_valid(numbers))
        if self.shapes and not self.rules.as_text:
            values = self.rules.marks | DATE
            words = [not found & (values | GAP) for found in self.traits]
            cells = np.bincount(self.codes)
            self.tally.value_cells = int(cells[[bool(found & values) for found in self.traits]].sum())
            self.tally.word_cells = int(cells[words].sum())
            self.tally.words.update(self._count(words, MOST_WORDS + 1))
        filled = is_valid(text) & to_numpy(pc.binary_length(text), np.int32).astype(bool)
        return only(text if self.untrimmed is None else self.untrimmed, filled)

    def _count(self, wanted: list[bool], most: int | None = None) -> dict[str, int]:
        """The cells of each text that has a wanted shape."""
        places = [place for place, chosen in enumerate(wanted) if chosen][:most]
        if any("9" in self.shapes[place] or "0" in self.shapes[place] for place in places):
            return _counts(self.values, np.array(wanted).take(self.codes), most)
        return {self.shapes[place]: int(np.count_nonzero(self.codes == place)) for place in places}

    def _take(self, text: pa.Array, words: list[str]) -> pa.Array:
        if words and (found := to_numpy(pc.is_in(text, from_strings(words)), np.bool_)).any():
            self.tally.markers.update(_counts(text, found))
            return without(text, found)
        return text


def _counts(text: pa.Array, cells: np.ndarray, most: int | None = None) -> dict[str, int]:
    counts = text.filter(from_numpy(cells, pa.bool_())).value_counts()[:most]
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))


def _respell(text: pa.Array, time_format: str) -> pa.Array:
    """Times in a declared format, in ISO 8601."""

    def iso(cell: str) -> str:
        try:
            return datetime.strptime(cell, time_format).isoformat()
        except (ValueError, re.error):
            if traits(shape_of(cell)) & GAP or _ISO.fullmatch(shape_of(cell)):  # ISO is how a sheet's dates arrive
                return cell
        raise InputError(f"the time {cell[:60]!r} does not fit time_format {time_format!r}; correct either")

    coded = text.dictionary_encode()
    return from_strings([iso(cell) for cell in coded.dictionary.to_pylist()]).take(coded.indices)
