"""From the evidence of a whole file to the form of each column. Where the cells leave a doubt, the file is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from salvage.errors import InputError
from salvage.ingest.read.evidence import TEXT, Evidence, Form
from salvage.ingest.read.shapes import ANYTHING, DATE, DECIMAL_MARKS, NUMBER, ORDERS, SHOWN_BY, Trait
from salvage.ingest.read.source import Source
from salvage.settings.reading import Reading

DATE_ORDERS = {True: Trait.DAY_FIRST, False: Trait.MONTH_FIRST, None: DATE}
_SAID = {
    Trait.POINT: "thousands commas",
    Trait.COMMA: "decimal comma",
    Trait.DAY_FIRST: "day first",
    Trait.MONTH_FIRST: "month first",
}


class AmbiguousDates(InputError):
    """No date in the file shows whether the day or the month comes first."""


@dataclass(frozen=True)
class Conventions:
    """What the settings and the file's other columns say to a column whose own cells could be read two ways."""

    options: Reading
    proved: int
    delimiter: str | None

    @classmethod
    def of(cls, evidence: Mapping[str, Evidence], options: Reading, source: Source) -> "Conventions":
        proved = 0
        for every, some in {(column.every, column.some) for column in evidence.values()}:
            if (mark := every & NUMBER) in SHOWN_BY and some & SHOWN_BY[mark]:
                proved |= mark
            if every & DATE != DATE:
                proved |= every & DATE
        return cls(options, proved & ~Trait.POINT if source.spelled else proved, source.delimiter)

    @property
    def day_first(self) -> bool | None:
        return self.proved & DATE == Trait.DAY_FIRST if self.proved & DATE in ORDERS else None

    def decide(self, name: str, seen: Evidence) -> tuple[Form, InputError | None]:
        """The likeliest form, and the refusal that is due unless later cells settle it."""
        if seen.every == ANYTHING:
            return self._empty(name), None
        if marks := seen.every & DECIMAL_MARKS[self.options.decimal]:
            return self._number(name, seen, marks)
        if seen.every & Trait.BOOLEAN:
            return Form(pa.bool_()), None
        if seen.every & Trait.CLOCK and (
            name in self.options.time[1:] or not (seen.every & DATE or seen.some & Trait.END_OF_DAY)
        ):
            return Form(pa.time64("us"), Trait.CLOCK), None
        if seen.every & DATE and not (seen.some & ~seen.every) & Trait.ZONED:
            return self._date(name, seen)
        if not seen.some & Trait.WORD and self.options.decimal is None:
            mixed = f"column {name!r} mixes decimal points and decimal commas"
            return TEXT, InputError(f"{mixed}; correct the cells, or set decimal to the mark that is meant")
        return seen.text_form, None

    def _empty(self, name: str) -> Form:
        if name in self.options.time:
            return Form(pa.time64("us") if name in self.options.time[1:] else pa.timestamp("us"))
        # Most likely a sensor that starts late, so the file need not be read again when it does.
        marks = DECIMAL_MARKS[self.options.decimal] if self.options.decimal else self.proved & NUMBER
        return Form(pa.float64(), Trait.COMMA if marks == Trait.COMMA else Trait.POINT)

    def _number(self, name: str, seen: Evidence, marks: int) -> tuple[Form, InputError | None]:
        doubt, mark = None, marks
        if marks == NUMBER:  # as in 1,243 and 1.243
            proved = self.proved & NUMBER
            mark = Trait.COMMA if proved == Trait.COMMA else Trait.POINT
            # Points between thousands come with semicolons, or beside whole numbers below a thousand.
            odd_points = self.delimiter == ";" or (self.delimiter not in (",", None) and seen.some & Trait.BARE)
            if (seen.some & Trait.HAS_COMMA and proved not in SHOWN_BY) or (
                seen.some & Trait.HAS_POINT and odd_points and not proved
            ):
                doubt = InputError(
                    f"in column {name!r}, {seen.example!r} could have a decimal mark or a thousands mark; "
                    "set decimal to '.' or ',', whichever the file has before decimals"
                )
        if seen.some & (SHOWN_BY[mark] | Trait.EXPONENT):
            return Form(pa.float64(), mark), doubt
        if seen.some & Trait.CODE:
            return seen.text_form, None
        return Form(pa.int64(), mark if seen.some & (Trait.HAS_POINT | Trait.HAS_COMMA) else Trait.POINT), doubt

    def _date(self, name: str, seen: Evidence) -> tuple[Form, InputError | None]:
        zone = (self.options.timezone or "UTC") if seen.some & Trait.ZONED else None
        kind = pa.timestamp("us", zone) if seen.some & Trait.HAS_TIME else pa.date32()
        quoted = f"in column {name!r}, {seen.example!r}"
        orders = seen.every & DATE & DATE_ORDERS[self.options.day_first]
        if not orders:
            stated = f"day_first: {str(self.options.day_first).lower()}"
            return TEXT, InputError(f"{quoted} is no date with {stated}; correct the setting or leave it out")
        first = Trait.DAY_FIRST if orders & Trait.DAY_FIRST else Trait.MONTH_FIRST
        if (seen.some & Trait.MAYBE_YEAR_FIRST or seen.every & Trait.ONE_SHORT_DATE) and self.options.day_first is None:
            ways = "name the column as time and set time_format, such as '%y-%m-%d %H:%M', or set day_first"
            return Form(kind, first), InputError(f"{quoted} could start with its year; {ways}")
        if orders != DATE or not seen.some & Trait.ORDER_MATTERS:
            return Form(kind, first), None
        for hint in _named_order(name), self.proved & DATE, Trait.DAY_FIRST if seen.every & Trait.DOTTED else 0:
            if hint in ORDERS:
                return Form(kind, hint), None
        doubt = AmbiguousDates(f"{quoted} could be day first or month first; set day_first to true or false")
        return Form(kind, Trait.DAY_FIRST), doubt


def _named_order(name: str) -> int:
    """The order in a name such as `Date (MM/DD/YYYY)`."""
    if re.search(r"\bdd?\W?mm?\W?yy", name, re.IGNORECASE):
        return Trait.DAY_FIRST
    return Trait.MONTH_FIRST if re.search(r"\bmm?\W?dd?\W?yy", name, re.IGNORECASE) else 0


def describe(forms: Mapping[str, Form | None], evidence: Mapping[str, Evidence]) -> list[str]:
    """The choices that a user could want to check."""
    chosen = Trait.HAS_COMMA | Trait.ORDER_MATTERS
    ways = {form.way for name, form in forms.items() if form and evidence[name].some & chosen}
    return [words for way, words in _SAID.items() if way in ways]


def check_time(forms: Mapping[str, Form | None], evidence: Mapping[str, Evidence], time: list[str]) -> None:
    """Refuse a declared time column that did not come out as one."""
    for place, name in enumerate(time):
        if (form := forms.get(name)) is None:
            continue
        kind = form.type
        if place == 1:
            wanted, fits = "time of day", pa.types.is_time(kind) or pa.types.is_duration(kind)
        else:
            wanted, fits = "date or time", pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        if len(time) == 1:
            fits = fits or pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
        if not fits and kind != pa.null():
            held = repr(cell[:60]) if (cell := evidence[name].example) else kind
            raise InputError(
                f"the time column {name!r} holds {held}, which is no {wanted} like its other cells; correct the cell, "
                "declare it under missing, or set time_format, such as '%d/%m/%Y %H:%M'"
            )
