"""From evidence to the form of each column. The same rules decide for a block, a file and a whole feed."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from salvage.core import grammar
from salvage.core.dates import DAY, DAY_FIRST, MONTH_FIRST, SECOND, YEAR_FIRST
from salvage.core.grammar import CLOCK, DATE, HAS_COMMA, HAS_MARK, HAS_POINT, MARKS, NUMBER, WORD
from salvage.errors import InputError
from salvage.ingest.read import numbers
from salvage.ingest.read.evidence import (
    ANYTHING,
    END_OF_DAY,
    LIMIT,
    MOST_WORDS,
    NO_SPAN,
    ORDER_MATTERS,
    STATUS,
    STORED,
    Evidence,
    Form,
    Span,
)
from salvage.ingest.read.raw_table import NO_COMMAS, RESPELLED, SEMICOLONS, TYPED
from salvage.settings.reading import Reading

FLOAT = Form("float")
TEXT = Form("text")
OPPOSITES = [{".", ","}, {"/dmy", "/mdy"}, {".dmy", ".mdy"}]
"""Conventions that one feed can prove both of only if its files were written in different locales."""
FEWEST_NUMBERS = 10
"""With fewer numbers beside it, a word may as well be one of a few categories."""
MOST_LEVELS = 20
"""Whole numbers that lie closer together may be grades, so a word among them must be rare to be a gap."""
RARE = 0.01
_COUNTED_TIMES = {DAY: (32_874, 58_440), **{SECOND / per: (6.31e8 * per, 2.84e9 * per) for per in (1, 1e3, 1e6, 1e9)}}
"""By the microseconds in one tick, the years 1990 to 2059: in spreadsheet days, and in epoch seconds and finer."""


class Ambiguous(InputError):
    """The cells can be read in two ways. Other files of the feed may settle which."""


Decision = tuple[Form, InputError | None]
"""The likeliest form, and the refusal that is due unless more cells settle it."""


def proved_conventions(evidence: Mapping[str, Evidence]) -> set[str]:
    """Return the decimal marks and date orders that some column can only be read with."""
    proved = set()
    for every, some, spans in {(e.every, e.some, e.spans) for e in evidence.values() if e.values > e.word_cells}:
        if every & NUMBER == grammar.POINT and some & HAS_POINT and not some & RESPELLED:
            proved.add(".")
        if every & NUMBER == grammar.COMMA and some & HAS_COMMA:
            proved.add(",")
        possible = {reading for reading, span in spans if span != NO_SPAN and every & DATE}
        for pair in OPPOSITES[1:] if possible else ():
            proved |= pair & possible if len(pair & possible) == 1 else set()
    return proved


def infer_forms(
    evidence: Mapping[str, Evidence], options: Reading, verbatim: Collection[str] = (), disputed: Collection[str] = ()
) -> dict[str, Decision]:
    """Decide each column.

    No word or code in a `verbatim` column is taken for a gap. `disputed` has the conventions on which files disagree.
    """
    rules = _Inference(options, proved_conventions(evidence), {*verbatim, options.target}, ".mdy" in disputed)
    decisions = {name: rules.decide(name, seen) for name, seen in evidence.items()}
    exempt = {*verbatim, *options.time, options.id, options.group}
    coded = {
        name: seen
        for name, seen in evidence.items()
        if seen.codes and name not in exempt and decisions[name][0].kind in ("float", "int")
        if name != options.target or decisions[name][0].kind == "float"  # 999 among whole numbers may be a class
    }
    proved = set[float]()
    for seen in coded.values():
        counts = dict(seen.codes)
        proved |= numbers.proved_codes(counts, seen.values - sum(counts.values()), seen.low, seen.high)
    for name, seen in coded.items():
        kept = map(grammar.marker_value, options.columns[name].keep if name in options.columns else [])
        codes = proved.intersection(dict(seen.codes)).difference(kept)
        if seen.low is not None and seen.high is not None:
            codes = {code for code in codes if numbers.is_outside(code, seen.low, seen.high)}
        form, doubt = decisions[name]
        decisions[name] = form._replace(codes=tuple(sorted(codes))), doubt
    return decisions


def narrow(form: Form, seen: Evidence) -> Form:
    """Return `form` without what has no bearing on these cells, so that forms which read them alike are equal."""
    if form == FLOAT and seen.some & HAS_POINT and not seen.some & STORED:
        return form
    if form.tick or form.kind == "omitted":
        return form
    codes = tuple(code for code in form.codes if code in dict(seen.codes))
    if seen.some & STORED:
        return Form("stored", codes=codes)
    if form.kind in ("float", "int"):
        has_decimals = seen.some & (HAS_MARK[form.decimal] | grammar.EXPONENT | grammar.SERIAL)
        decimal = form.decimal if seen.some & (HAS_POINT | HAS_COMMA) else "."
        return Form("float" if has_decimals or not seen.values else "int", decimal, codes=codes)
    if form.kind == "mixed" and not seen.some & STATUS:
        return TEXT
    families = {reading[0] for reading, _ in seen.spans}
    slashed = form.orders[0] if "/" in families else DAY_FIRST
    dotted = form.orders[1] if "." in families else DAY_FIRST
    is_date = form.kind == "timestamp" and seen.values and not seen.some & grammar.HAS_TIME
    return Form("date" if is_date else form.kind, orders=(slashed, dotted))


def unlisted_words(seen: Evidence) -> bool:
    """Tell whether a text column would hold values without its words: they are few, or the values are many."""
    return bool(seen.words) and seen.values >= (seen.word_cells if len(seen.words) > MOST_WORDS else 1)


@dataclass(frozen=True)
class _Inference:
    options: Reading
    proved: set[str]
    keeps_words: set[str | None]
    doubts_dots: bool
    """Whether dates with dots cannot be taken as day first by default."""

    def decide(self, name: str, seen: Evidence) -> Decision:
        form, doubt = self._decide(name, seen)
        time = self.options.time
        if name not in time or doubt:
            return form, doubt
        is_clock = name in time[1:]
        kinds = ["clock"] if is_clock else ["date", "timestamp", "instant"]
        if form.kind not in kinds and (len(time) == 2 or form.kind not in ("clock", "int", "float")):
            doubt = InputError(
                f"the time column {name!r} holds {seen.words[0][0] if seen.words else seen.example!r}, which is no "
                f"{'time of day' if is_clock else 'date or time'} like its other cells; correct the cell, "
                "declare it under missing, or set time_format, such as '%d/%m/%Y %H:%M'"
            )
        return form, doubt

    def _decide(self, name: str, seen: Evidence) -> Decision:
        if seen.some & WORD and not self._are_stray(name, seen):
            return self._text(seen), None
        if seen.every == ANYTHING:
            return self._empty(name, seen), None
        if seen.every & MARKS[self.options.decimal]:
            return self._number(name, seen)
        if seen.some & TYPED and name not in self.options.time:
            return self._text(seen), None
        if seen.every & grammar.BOOLEAN:
            return Form("bool"), None
        is_plain_clock = not (seen.every & DATE or seen.some & END_OF_DAY)
        if seen.every & CLOCK and (is_plain_clock or name in self.options.time[1:]):
            return Form("clock"), None
        if seen.every & DATE and not seen.some & ~seen.every & grammar.ZONED:
            return self._date(name, seen)
        if seen.some & grammar.VALUE & ~NUMBER or not seen.some & NUMBER:
            return self._text(seen), None
        if self.options.decimal is None:
            fault = (
                "mixes decimal points and decimal commas; correct the cells, or set decimal to the mark that is meant"
            )
            return TEXT, InputError(f"column {name!r} {fault}")
        return self._text(seen), None

    def _are_stray(self, name: str, seen: Evidence) -> bool:
        """Tell whether a column's words are a sensor's ways to say that it has no reading."""
        if seen.some & LIMIT or len(seen.words) > MOST_WORDS or name in self.keeps_words or name in self.options.time:
            return False
        if seen.values < FEWEST_NUMBERS or not seen.every & NUMBER or seen.some & grammar.SERIAL:
            return False
        spread = (seen.high or 0) - (seen.low or 0)
        if seen.some & (HAS_POINT | HAS_COMMA | grammar.EXPONENT) or spread > MOST_LEVELS:
            return seen.values >= min(seen.word_cells, 10 * FEWEST_NUMBERS)
        return seen.word_cells <= RARE * seen.values

    def _text(self, seen: Evidence) -> Form:
        return Form("mixed") if seen.some & NUMBER and seen.values >= seen.word_cells else TEXT

    def _empty(self, name: str, seen: Evidence) -> Form:
        if name in self.options.time:
            return Form("clock" if name in self.options.time[1:] else "timestamp")
        stands_for_text = name in self.options.columns and isinstance(self.options.columns[name].empty, str)
        return TEXT if stands_for_text or (seen.some & TYPED and not seen.some & grammar.MARKER) else FLOAT

    def _number(self, name: str, seen: Evidence) -> Decision:
        doubt = None
        marks = seen.every & MARKS[self.options.decimal]
        decimal = "," if marks == grammar.COMMA else "."
        if marks == NUMBER and seen.some & (HAS_POINT | HAS_COMMA):  # as in 1,243 and 1.243
            proved = self.proved & {".", ","}
            decimal = "," if proved == {","} else "."
            # Points between thousands come with semicolons, or beside whole numbers below a thousand.
            odd_points = seen.some & SEMICOLONS or (seen.some & NO_COMMAS and seen.some & grammar.DIGITS_ONLY)
            if len(proved) != 1 if seen.some & HAS_COMMA else odd_points and not proved:
                doubt = Ambiguous(
                    f"in column {name!r}, {seen.example!r} could have a decimal mark or a thousands mark; "
                    "set decimal to '.' or ',', whichever the file has before decimals"
                )
        has_decimals = seen.some & (HAS_MARK[decimal] | grammar.EXPONENT)
        if len(seen.units) > 1 or (seen.some & grammar.SERIAL and not has_decimals):
            return self._text(seen), None
        tick = _tick(seen) if [name] == self.options.time else 0
        if tick:
            return Form("timestamp" if tick == DAY else "instant", decimal, tick=tick), doubt
        return Form("float" if has_decimals else "int", decimal), doubt

    def _date(self, name: str, seen: Evidence) -> Decision:
        orders = []
        doubt = None
        for family in "/.":
            spans = {reading[1:]: span for reading, span in seen.spans if reading[0] == family}
            order, fault = self._order(name, seen, family, spans) if spans else (DAY_FIRST, None)
            if not order:
                return TEXT, fault
            orders.append(order)
            doubt = doubt or fault
        kind = "instant" if seen.some & grammar.ZONED else "timestamp" if seen.some & grammar.HAS_TIME else "date"
        return Form(kind, orders=(orders[0], orders[1])), doubt  # type: ignore[arg-type]

    def _order(self, name: str, seen: Evidence, family: str, spans: dict[str, Span]) -> tuple[str, InputError | None]:
        """Return the order of the dates with slashes or with dots, or no order if none fits them all."""
        lengths = {order: span[1] - span[0] for order, span in spans.items() if span != NO_SPAN}
        orders = [order for order in (DAY_FIRST, MONTH_FIRST) if order in lengths]
        quoted = f"in column {name!r}, {seen.example!r}"
        if self.options.day_first is not None and orders:
            stated = DAY_FIRST if self.options.day_first else MONTH_FIRST
            setting = f"day_first: {str(self.options.day_first).lower()}"
            fault = InputError(f"{quoted} is no date with {setting}; correct the setting or leave it out")
            return (stated, None) if stated in orders else ("", fault)
        named = _named_order(name)
        if named in lengths:
            return named, None
        if not orders:
            return (YEAR_FIRST if lengths else ""), None
        if YEAR_FIRST in lengths and spans[YEAR_FIRST] != spans[orders[0]]:
            # Read in the wrong order, days turn into years: the dates then lie much further apart.
            shortest = min(lengths[order] for order in orders)
            if lengths[YEAR_FIRST] * 4 < shortest and seen.some & grammar.HAS_TIME:
                return YEAR_FIRST, None
            if lengths[YEAR_FIRST] < shortest or (lengths[YEAR_FIRST] == shortest and family == "/"):
                ways = "name the column as time and set time_format, such as '%y-%m-%d %H:%M', or set day_first"
                return orders[0], Ambiguous(f"{quoted} could start with its year; {ways}")
        proved = [order for order in orders if family + order in self.proved]
        if len(orders) == 1 or not seen.some & ORDER_MATTERS:
            return orders[0], None
        if len(proved) == 1 or (family == "." and not self.doubts_dots):
            return (proved or orders)[0], None
        return DAY_FIRST, Ambiguous(f"{quoted} could be day first or month first; set day_first to true or false")


def _named_order(name: str) -> str:
    """Return the order in a name such as `Date (MM/DD/YYYY)`."""
    match = re.search(r"\b([dmy])\1*\W?([dmy])\2*\W?([dmy])\3+", name.lower())
    return "".join(match.groups()) if match else ""


def _tick(seen: Evidence) -> float:
    """Return the microseconds in one unit of a time column of numbers, or 0 if they are no dates."""
    if seen.low is None or seen.high is None:
        return 0
    with suppress(ValueError):  # 2024031306 is an hour as likely as it is a second
        for end in (seen.low, seen.high):
            datetime.strptime(f"{end:.0f}" if len(f"{end:.0f}") == len("2024031306") else "", "%Y%m%d%H")
        if f"{seen.low:.0f}".startswith(("199", "20")):
            return 0
    return next((tick for tick, (first, last) in _COUNTED_TIMES.items() if first <= seen.low <= seen.high <= last), 0)


def describe(forms: Mapping[str, Form], evidence: Mapping[str, Evidence]) -> list[str]:
    """Return the choices that a user could want to check."""
    said = set()
    for name, form in forms.items():
        seen = evidence[name]
        if form.kind in ("float", "int") and seen.some & HAS_COMMA:
            said.add("decimal comma" if form.decimal == "," else "thousands commas")
        if form.kind in ("float", "int") and any(seen.units):
            said.add("units taken off numbers")
        if form.tick:
            said.add("times from day numbers" if form.tick == DAY else "times from epoch numbers")
        for reading, _ in seen.spans if form.kind in ("date", "timestamp", "instant") else ():
            order = form.orders[reading[0] == "."]
            said.add({DAY_FIRST: "day first", MONTH_FIRST: "month first", YEAR_FIRST: "year first"}[order])
    return sorted(said, key=lambda words: (words.endswith("first"), words))
