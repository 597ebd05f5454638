"""The grammar of dates and times. A cell's shape says where each field lies, and numpy reads the digits there."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

SECOND = 1_000_000
DAY = 86_400 * SECOND
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"
YEAR_FIRST = "ymd"
ORDERS = {
    DAY_FIRST: ("day", "month", "year"),
    MONTH_FIRST: ("month", "day", "year"),
    YEAR_FIRST: ("year", "month", "day"),
}
"""What the three numbers of a date such as 01/02/03 can stand for."""
FIRST_SHORT_YEAR = 69
"""Two-digit years run from 1969 to 2068, as in POSIX."""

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
    if name[:length] != "jui"  # June or July
}
# Minutes east of UTC. IST and AST are left out, since each names several zones.
_ZONES = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "west": 60,
    "bst": 60,
    "cet": 60,
    "cest": 120,
    "mez": 60,
    "mesz": 120,
    "eet": 120,
    "eest": 180,
    "msk": 180,
    "sast": 120,
    "sgt": 480,
    "hkt": 480,
    "jst": 540,
    "kst": 540,
    "awst": 480,
    "acst": 570,
    "acdt": 630,
    "aest": 600,
    "aedt": 660,
    "nzst": 720,
    "nzdt": 780,
    "est": -300,
    "edt": -240,
    "cst": -360,
    "cdt": -300,
    "mst": -420,
    "mdt": -360,
    "pst": -480,
    "pdt": -420,
    "akst": -540,
    "akdt": -480,
    "hst": -600,
}

_CLOCK = (
    r"(?P<hour>99?)[:.](?P<minute>99)(?:[:.](?P<second>99)(?:[.,:](?P<fraction>9{1,6})9*)?)?"
    r"(?:\s?(?P<half>[ap])\.?\s?m\.?)?"
)
_OFFSET = r"(?:UTC|GMT)?(?P<sign>[-+])(?P<zone_hour>99?):?(?P<zone_minute>99)?"
_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DATES = [
    r"(?P<year>9999)[-/.](?P<month>99?)[-/.](?P<day>99?)",
    r"(?P<year>9999)(?P<month>99)(?P<day>99)(?=[T ])",
    r"(?P<year>9999)年(?P<month>99?)月(?P<day>99?)日",
    r"(?P<first>99?)(?P<mark>[-/])(?P<middle>99?)(?P=mark)(?P<last>9999|99)",
    # Not 1.2.10, which is a version.
    r"(?!9\.9+\.99$|99\.9\.99$)(?P<first>99?)(?P<dots>\.) ?(?P<middle>99?)\. ?(?P<last>9999|99)",
    rf"(?P<day>99?)\.?[-/ ]?{_NAME}[-/ ]?(?P<year>9999|99)",
    rf"{_NAME}[-/ ](?P<day>99?),?[-/ ](?P<year>9999|99)",
    rf"(?P<year>9999)[-/ ]{_NAME}[-/ ](?P<day>99?)",
]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = rf"(?:(?:T|_|:|,?\s+){_CLOCK}(?:\s?(?P<zone>{_OFFSET}|{'|'.join(_ZONES)}))?)?"

Spelling = dict[str, tuple[str, int]]
"""The text of each field in a shape, and the byte that it starts at."""


def _spelling(pattern: str, shape: str) -> Spelling:
    match = re.fullmatch(pattern, shape.replace("0", "9"), re.IGNORECASE)
    if not match:
        return {}
    fields = match.groupdict().items()
    return {key: (text.lower(), len(shape[: match.start(key)].encode())) for key, text in fields if text}


@lru_cache(1024)
def date_spelling(shape: str) -> Spelling:
    """Return the fields of a date, or nothing if the shape is no date."""
    for date in _DATES if shape.count("9") >= 2 else ():
        found = _spelling(_WEEKDAY + date + _TIME, shape)
        if found.get("zone", ("",))[0] == "cst" and "half" not in found:
            return {}  # on a 24-hour clock, CST is as likely China as Chicago
        if found and ("name" not in found or found["name"][0] in _MONTH_NUMBERS):
            return found
    return {}


@lru_cache(1024)
def clock_spelling(shape: str) -> Spelling:
    """Return the fields of a time of day, or nothing if the shape is none."""
    return _spelling(_CLOCK, shape) if shape.startswith(("9", "0")) else {}


def in_order(spelling: Spelling, order: str) -> Spelling:
    """Name the three numbers of a date by `order`. Return nothing if the date cannot be in that order."""
    if "first" not in spelling:
        return spelling
    numbers = [spelling["first"], spelling["middle"], spelling["last"]]
    if order == YEAR_FIRST and not len(numbers[0][0]) == len(numbers[2][0]) == 2:
        return {}
    return spelling | dict(zip(ORDERS[order], numbers, strict=True))


@dataclass(frozen=True)
class Fields:
    """The fields of a column's cells: its offsets and bytes, each cell's shape number, and each shape's spelling."""

    offsets: np.ndarray
    data: np.ndarray
    codes: np.ndarray
    spellings: list[Spelling]

    def time_of_day(self) -> tuple[np.ndarray, np.ndarray]:
        """Return microseconds since midnight, up to 24:00, and which cells hold a possible time."""
        hour = self._number("hour")
        minute = self._number("minute")
        second = self._number("second")
        valid = (minute < 60) & (second < 60)
        if any(self._text("half")):
            morning = self._per_cell([text == "a" for text in self._text("half")])
            afternoon = self._per_cell([text == "p" for text in self._text("half")])
            valid &= (morning == 0) | (hour <= 12)
            hour = hour - 12 * morning * (hour == 12) + 12 * afternoon * (hour < 12)
        micros = ((hour * 60 + minute) * 60 + second).astype(np.int64) * SECOND
        scales = self._per_cell([10 ** (6 - len(text)) for text in self._text("fraction")])
        micros += self._number("fraction") * scales
        return micros, valid & (micros <= DAY)

    def instants(self) -> tuple[np.ndarray, np.ndarray]:
        """Return microseconds since 1970, and which cells hold a possible date."""
        micros, valid = self.time_of_day()
        if any(self._text("zone")):
            signs = self._per_cell([-1 if text == "-" else 1 for text in self._text("sign")])
            minutes = signs * (self._number("zone_hour") * 60 + self._number("zone_minute"))
            minutes += self._per_cell([_ZONES.get(text, 0) for text in self._text("zone")])
            micros -= minutes * np.int64(60 * SECOND)
        year = self._number("year")
        is_short = self._per_cell([len(text) == 2 for text in self._text("year")])
        year += is_short * np.where(year < FIRST_SHORT_YEAR, 2000, 1900)
        month = self._number("month") + self._per_cell([_MONTH_NUMBERS.get(text, 0) for text in self._text("name")])
        day = self._number("day")
        valid &= (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        valid &= days < (months + 1).astype("datetime64[D]")
        return days.astype(np.int64) * DAY + micros, valid

    def _text(self, field: str) -> list[str]:
        return [spelling.get(field, ("", 0))[0] for spelling in self.spellings]

    def _per_cell(self, by_shape: list[int]) -> np.ndarray:
        return np.array(by_shape, np.int32).take(self.codes)

    def _number(self, field: str) -> np.ndarray:
        """Return the field's digits as a number, which is 0 where a cell lacks the field."""
        value = np.zeros(len(self.codes), np.int32)
        lengths = [len(text) for text in self._text(field)]
        if any(lengths):
            start = self.offsets[:-1] + self._per_cell([found.get(field, ("", 0))[1] for found in self.spellings])
            length = self._per_cell(lengths)
            for place in range(max(lengths)):
                digit = self.data.take(start + place, mode="clip") - np.uint8(ord("0"))
                value = np.where(place < length, value * 10 + digit, value)
        return value
