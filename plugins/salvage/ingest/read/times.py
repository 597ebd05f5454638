"""Dates and times as plants spell them. A shape says where each field lies, and numpy reads the digits there."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from salvage.core.arrays import from_numpy, is_valid, text_buffers, to_numpy

SECOND = 1_000_000
DAY = 86_400 * SECOND

# English, German, French, Spanish, Italian, Portuguese and Dutch. Any start of three letters or more will do.
_MONTHS = [
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
]
_MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}

_CLOCK = (
    r"(?P<hour>99?)[:.](?P<minute>99)(?:[:.](?P<second>99)(?:[.,](?P<fraction>9{1,6})9*)?)?"
    r"(?:\s?(?P<half>[ap])\.?\s?m\.?)?"
)
_ZONE = r"\s?(?P<zone>Z|(?:UTC|GMT)?(?P<sign>[-+])(?P<zone_hour>99?):?(?P<zone_minute>99)?|UTC|GMT)"
_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DATES = [
    r"(?P<year>9999)[-/.](?P<month>99?)[-/.](?P<day>99?)",
    r"(?P<year>9999)(?P<month>99)(?P<day>99)(?=[T ])",
    r"(?P<year>9999)年(?P<month>99?)月(?P<day>99?)日",
    r"(?P<former>99?)(?P<mark>[-/])(?P<latter>99?)(?P=mark)(?P<year>9999|99)",
    # Not 1.2.10, which is a version.
    r"(?!9\.9+\.99$|99\.9\.99$)(?P<former>99?)(?P<dots>\.) ?(?P<latter>99?)\. ?(?P<year>9999|99)",
    rf"(?P<day>99?)\.?[-/ ]?{_NAME}[-/ ]?(?P<year>9999|99)",
    rf"{_NAME}[-/ ](?P<day>99?),?[-/ ](?P<year>9999|99)",
    rf"(?P<year>9999)[-/ ]{_NAME}[-/ ](?P<day>99?)",
]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"

Spelling = dict[str, tuple[str, int]]
"""The text of each field, and the byte that it starts at."""


def _spelling(pattern: str, shape: str) -> Spelling:
    match = re.fullmatch(pattern, shape.replace("0", "9"), re.IGNORECASE)
    fields = match.groupdict().items() if match else ()
    return {key: (text, len(shape[: match.start(key)].encode())) for key, text in fields if match and text}


@lru_cache(1024)
def date_spelling(shape: str) -> Spelling:
    for date in _DATES if shape.count("9") >= 2 else ():
        found = _spelling(rf"{_WEEKDAY}{date}(?:(?:T|_|:|,?\s+){_CLOCK}(?:{_ZONE})?)?", shape)
        if found and ("name" not in found or found["name"][0].lower() in _MONTH_NUMBERS):
            return found
    return {}


@lru_cache(1024)
def clock_spelling(shape: str) -> Spelling:
    return _spelling(_CLOCK, shape) if shape.startswith(("9", "0")) else {}


@dataclass(frozen=True)
class Fields:
    """The fields of a column's cells, as numbers."""

    offsets: np.ndarray
    data: np.ndarray
    codes: np.ndarray
    spellings: list[Spelling]

    @classmethod
    def of(cls, text: pa.Array, codes: np.ndarray, spellings: list[Spelling]) -> "Fields":
        return cls(*text_buffers(text), codes, spellings)

    def has(self, field: str) -> bool:
        return any(field in spelling for spelling in self.spellings)

    def text(self, field: str) -> list[str]:
        """The field in each shape."""
        return [spelling.get(field, ("", 0))[0].lower() for spelling in self.spellings]

    def each(self, by_shape: list[int]) -> np.ndarray:
        return np.array(by_shape, np.int32).take(self.codes)

    def number(self, field: str) -> np.ndarray:
        """0 where a cell lacks the field."""
        value = np.zeros(len(self.codes), np.int32)
        lengths = [len(text) for text in self.text(field)]
        if any(lengths):
            start = self.offsets[:-1] + self.each([spelling.get(field, ("", 0))[1] for spelling in self.spellings])
            length = self.each(lengths)
            for place in range(max(lengths)):
                digit = self.data.take(start + place, mode="clip") - np.uint8(ord("0"))
                value = np.where(place < length, value * 10 + digit, value)
        return value


def time_of_day(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since midnight, up to 24:00, and which cells hold a possible time."""
    hour, minute, second = fields.number("hour"), fields.number("minute"), fields.number("second")
    valid = (minute < 60) & (second < 60)
    if fields.has("half"):
        half = fields.each([{"a": 1, "p": 2}.get(text, 0) for text in fields.text("half")])
        valid &= (half != 1) | (hour <= 12)
        hour = np.where(half > 0, hour - 12 * (hour == 12) + 12 * ((half == 2) & (hour <= 12)), hour)
    micros = ((hour * 60 + minute) * 60 + second).astype(np.int64) * SECOND
    if fields.has("fraction"):
        micros += fields.number("fraction") * fields.each([10 ** (6 - len(text)) for text in fields.text("fraction")])
    return micros, valid & (micros <= DAY)


def instants(fields: Fields) -> list[tuple[np.ndarray, np.ndarray]]:
    """Microseconds since 1970 and which cells hold a possible time: read day first, then read month first."""
    micros, valid = time_of_day(fields)
    if fields.has("sign"):
        minutes = fields.number("zone_hour") * 60 + fields.number("zone_minute")
        micros -= (
            minutes * fields.each([-1 if text == "-" else 1 for text in fields.text("sign")]) * np.int64(60 * SECOND)
        )
    year, month, day = fields.number("year"), fields.number("month"), fields.number("day")
    if any(len(text) == 2 for text in fields.text("year")):
        year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))  # as POSIX has it
    if fields.has("name"):
        month = month + fields.each([_MONTH_NUMBERS.get(text, 0) for text in fields.text("name")])
    if not fields.has("former"):
        return [_on_days(year, month, day, micros, valid)] * 2
    former, latter = fields.number("former"), fields.number("latter")
    return [
        _on_days(year, month + latter, day + former, micros, valid),
        _on_days(year, month + former, day + latter, micros, valid),
    ]


def could_be_year_first(fields: Fields, cells: np.ndarray) -> bool:
    """Whether dates such as 24-01-15, 24-01-16 hold still in their first field and run on in their last."""
    if not fields.has("former") or any(len(text) == 4 for text in fields.text("year")):
        return False
    first, last = (np.flatnonzero(np.bincount(fields.number(field)[cells])) for field in ("former", "year"))
    return bool(len(first) <= 3 and len(last) > len(first) and last[-1] <= 31)


def is_one_short_date(fields: Fields, cells: np.ndarray) -> bool:
    """Whether all cells are one day such as 24-01-15. With dashes, the year comes first about as often as last."""
    if not fields.has("mark") or "/" in fields.text("mark") or any(len(text) == 4 for text in fields.text("year")):
        return False
    first, month, last = (np.unique(fields.number(field)[cells]) for field in ("former", "latter", "year"))
    return bool(
        len(first) == len(month) == len(last) == 1 and month[0] <= 12 and first[0] != last[0] and 1 <= last[0] <= 31
    )


def carry_end_of_day(dates: pa.Array, clock: pa.Array) -> tuple[pa.Array, pa.Array]:
    """24:00 becomes 00:00 of the next date."""
    if clock.type != pa.time64("us") or not (late := (to_numpy(clock, np.int64) == DAY) & is_valid(clock)).any():
        return dates, clock
    if dates.type in (pa.date32(), pa.timestamp("us")):
        next_days = to_numpy(dates.cast(pa.timestamp("us")), np.int64) + DAY * late
        dates = from_numpy(next_days, pa.timestamp("us"), is_valid(dates)).cast(dates.type)
    return dates, from_numpy(to_numpy(clock, np.int64) % DAY, clock.type, is_valid(clock))


def _on_days(
    year: np.ndarray, month: np.ndarray, day: np.ndarray, micros: np.ndarray, valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    valid = valid & (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    months = (year - 1970) * 12 + month - 1
    first, last = (int(months[valid].min()), int(months[valid].max())) if valid.any() else (0, 0)
    starts = np.arange(first, last + 2).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    days = starts.take(months - first, mode="clip") + day - 1
    return days * DAY + micros, valid & (days < starts.take(months - first + 1, mode="clip"))
