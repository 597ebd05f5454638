"""The one grammar of cells: what is a number, a date, a marker of a gap, or a word.

A cell's shape is its text with each digit as 9. A million cells have few shapes, so every cell can be judged.
"""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core import dates
from salvage.core.arrays import from_numpy, only, text_buffers, to_numpy, whole
from salvage.core.tables import Column, is_number

# The traits of a shape, as bits. They are plain integers, since an enum.Flag is too slow to test for each column.
POINT = 1 << 0  # a number if the decimal mark is a point
COMMA = 1 << 1  # a number if the decimal mark is a comma
HAS_POINT = 1 << 2
HAS_COMMA = 1 << 3
EXPONENT = 1 << 4
DIGITS_ONLY = 1 << 5
SERIAL = 1 << 6  # digits that no 64-bit integer gives back: 007, or too many of them
DECORATED = 1 << 7  # a number with spaces, an unusual sign or a unit
BOOLEAN = 1 << 8
DATE = 1 << 9
HAS_TIME = 1 << 10
ZONED = 1 << 11
CLOCK = 1 << 12  # a time of day
MARKER = 1 << 13
BLANK = 1 << 14
WORD = 1 << 15

NUMBER = POINT | COMMA
GAP = MARKER | BLANK
VALUE = NUMBER | BOOLEAN | DATE | CLOCK
MARKS: dict[str | None, int] = {".": POINT, ",": COMMA, None: NUMBER}
HAS_MARK = {".": HAS_POINT, ",": HAS_COMMA}
OTHER_MARK = {".": ",", ",": "."}

MISSING_ANYWHERE = [
    *("NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>"),
    *("NaN", "nan", "NAN", "NaT", "NULL", "null", r"\N"),
]
"""Markers in every column. They match in these spellings only, since Na is sodium and Nan a name."""
STATUS_WORDS = [
    *("?", "-", "--", "---", "–", "—"),
    *("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "∞", "-∞", "-nan"),
    *("Bad", "Bad Data", "Bad Input", "Bad Output", "Bad Quality", "Bad Total", "Bad Value", "Invalid Data"),
    *("No Data", "NoData", "No Good Data", "No Result", "No Sample", "No Value", "Tag not found"),
    *("Calc Failed", "Calc Off", "Calc Overflow", "Over Range", "Under Range", "OverRange", "UnderRange"),
    *("I/O Timeout", "Comm Fail", "Not Connect", "Not Connected", "Out of Serv", "Out of Service", "Equip Fail"),
    *("Arc Off-line", "Configure", "Intf Shut", "Pt Created", "Scan Off", "Scan Timeout", "Shutdown", "Unit Down"),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#NV", "#WERT!", "#ZAHL!", "#BEZUG!"),
]
"""Markers, in any letter case, in columns that are not text."""
UNIT = (
    r"[°º]\s?[CFK]?|[℃℉%‰]|[mkMGcµμh]?(?:[mslLgtVAWJNKh]|Pa|Wh|Hz|VA|var|bar[ag]?|m[239²³])(?:/[a-zA-Z]{1,3}[239²³]?)?"
    r"|(?i:deg ?[CF]?|psi[ag]?|pp[mb]|rpm|mph|gpm|sec|min|NTU|dB|lbs?|%RH|[µμm]S/cm)"
)
"""A unit of measure, as a regular expression."""

_SPACES = " \u00a0\u202f'’"
_MINUS = "\N{MINUS SIGN}"
_LONGEST_VALUE = 400
"""A longer cell is a word without a look at it, which would only fill the cache."""
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_MARKER_SHAPES = {re.sub(r"\d", "9", word).lower() for word in MISSING_ANYWHERE + STATUS_WORDS}
# PI's "[-11059] No Good Data", and the C runtime's "-1.#IND", "1.#QNAN0" and "-nan(ind)".
_ERROR_SHAPE = re.compile(r"\[-9+\] .+|[-+]?9[.,]#(IND|INF|[QS]NAN|IO|J)9*|-?nan\(\w+\)")
# A unit of letters needs a space before it: 12A and 3m are more often names.
_WITH_UNIT = re.compile(rf"(.*[09])(?:\s|(?=[°º℃℉%‰]))({UNIT})")
_NUMBER_TRAITS = {
    HAS_POINT: re.compile(r"\."),
    HAS_COMMA: re.compile(","),
    EXPONENT: re.compile("[eE]"),
    DIGITS_ONLY: re.compile("^-?[09]+$"),
    SERIAL: re.compile(r"^[^09.,]?(09+|9{20,})-?$|^[^-09.,]9{19}$|^9{19}-$|(\D999){6}"),
    DECORATED: re.compile(rf"[{_SPACES}{_MINUS}]|^\+|-$"),
}


def _number_pattern(decimal: str) -> re.Pattern[str]:
    integer = rf"(?:[09]+|9{{1,3}}(?:[{OTHER_MARK[decimal]}{_SPACES}]999)+)"
    digits = rf"(?:{integer}(?:[{decimal}]9*)?|[{decimal}]9+)(?:[eE][-+]?9{{1,3}})?"
    return re.compile(rf"(?:[-+{_MINUS}] *)?{digits}|{digits}-")


_NUMBERS = {POINT: _number_pattern("."), COMMA: _number_pattern(",")}


def column_shapes(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct shapes, and each cell's place among them. A null has the shape of an empty cell."""
    offsets, data = text_buffers(text)
    nines = bytearray(data.data).translate(_NINES)
    if nines:
        # A leading zero is kept: it tells the serial 007 from a number, and 0,125 from a thousands mark.
        first = offsets[:-1]
        first = first + (data.take(first, mode="clip") == ord("-"))
        zeros = first[(data.take(first, mode="clip") == ord("0")) & (first < offsets[1:])]
        np.frombuffer(nines, np.uint8)[zeros] = ord("0")
    coded = pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), pa.py_buffer(nines)).dictionary_encode()
    return coded.dictionary, to_numpy(coded.indices, np.int32)


def row_shapes(row: list[str]) -> list[str]:
    """Return the shape of each cell, as `column_shapes` would give it."""
    # The cells are joined by zero bytes, and a leading zero is hidden as \1 while the digits become nines.
    joined = "\0".join(["", *row]).encode().replace(b"\x000", b"\0\1").replace(b"\0-0", b"\0-\1")
    return joined.translate(_NINES).replace(b"\1", b"0").decode().split("\0")[1:]


def traits(shape: str) -> int:
    """Return what a cell of this shape can be read as."""
    return _traits(shape) if len(shape) < _LONGEST_VALUE else WORD


def unit_of(shape: str) -> str:
    """Return the unit after a number, or an empty string."""
    match = _WITH_UNIT.fullmatch(shape)
    return match[2] if match else ""


@lru_cache(1 << 14)
def _traits(shape: str) -> int:
    if not shape:
        return BLANK
    unit = unit_of(shape)
    digits = shape.removesuffix(unit).rstrip() if unit else shape
    found = sum(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(digits))
    if found:
        found |= sum(trait for trait, pattern in _NUMBER_TRAITS.items() if pattern.search(digits))
        return found & ~DIGITS_ONLY | DECORATED if unit else found
    if shape.lower() in _MARKER_SHAPES or _ERROR_SHAPE.fullmatch(shape):
        return MARKER
    if shape.lower() in ("true", "false"):
        return BOOLEAN
    if dates.clock_spelling(shape):
        found |= CLOCK
    date = dates.date_spelling(shape)
    if date:
        found |= DATE | (HAS_TIME if "hour" in date else 0) | (ZONED if "zone" in date else 0)
    return found or WORD


def plain_digits(text: pa.Array, decimal: str, found: int) -> pa.Array:
    """Respell numbers so that Arrow can cast them. `found` holds the traits that any of them has."""
    if found & DECORATED:
        text = pc.replace_substring_regex(text, rf"(\d)[\s\x{{a0}}\x{{202f}}]?(?:{UNIT})$", r"\1")
        text = pc.replace_substring_regex(text, rf"[{_SPACES}]|^\+", "")
        text = pc.replace_substring_regex(text, f"^{_MINUS}(.*)|(.*)-$", r"-\1\2")
    if found & HAS_MARK[OTHER_MARK[decimal]]:
        text = pc.replace_substring(text, OTHER_MARK[decimal], "")
    if decimal == "," and found & HAS_COMMA:
        text = pc.replace_substring(text, ",", ".")
    return text


def parse_numbers(column: Column, decimal: str | None = None) -> pa.Array:
    """Return the cells as 64-bit floats, with null where a cell is no number.

    Without `decimal`, a cell such as 1,243 follows the mark that the column's other cells show, or else the point.

    >>> parse_numbers(pa.array(["20,5", "offline", "1.204,5"])).to_pylist()
    [20.5, None, 1204.5]
    """
    if is_number(column.type) or pa.types.is_boolean(column.type):
        return whole(column.cast(pa.float64(), safe=False))
    text = pc.utf8_trim_whitespace(whole(column.cast(pa.string())))
    shapes, codes = column_shapes(text)
    by_shape = np.array([traits(shape) for shape in shapes.to_pylist()], int)
    found = int(np.bitwise_or.reduce(by_shape))
    marks = by_shape & MARKS[decimal]
    marks[marks == NUMBER] = COMMA if COMMA in marks and POINT not in marks else POINT
    with_point, with_comma = (
        plain_digits(only(text, (marks == MARKS[mark]).take(codes)), mark, found).cast(pa.float64()) for mark in ".,"
    )
    return pc.coalesce(with_point, with_comma)


def parse_times(column: Column, day_first: bool | None = None) -> pa.Array:
    """Return text as timestamps, with null where a cell is no date or could be two. Times with an offset are in UTC.

    >>> parse_times(pa.array(["13.03.2024 06:00", "soon"])).to_pylist()
    [datetime.datetime(2024, 3, 13, 6, 0), None]
    """
    text = pc.utf8_trim_whitespace(whole(column.cast(pa.string())))
    shapes, codes = column_shapes(text)
    spellings = [dates.date_spelling(shape) for shape in shapes.to_pylist()]
    (by_day, day_fits), (by_month, month_fits) = (
        dates.Fields(*text_buffers(text), codes, [dates.in_order(found, order) for found in spellings]).instants()
        for order in (dates.DAY_FIRST, dates.MONTH_FIRST)
    )
    day_fits &= day_first is not False
    month_fits &= day_first is not True
    valid = (day_fits != month_fits) | (day_fits & (by_day == by_month))
    return from_numpy(np.where(day_fits, by_day, by_month), pa.timestamp("us"), valid)


@lru_cache(256)
def marker_value(marker: str) -> float | None:
    """Return the number that a setting such as `missing: [-200]` names, or None for a word."""
    if re.fullmatch(r"[-+]?\d{1,19}", marker):
        return int(marker)  # exact, where a float would round
    with suppress(ValueError):
        return float(marker.replace(",", ".")) if marker[-1:].isdigit() else None
    return None
