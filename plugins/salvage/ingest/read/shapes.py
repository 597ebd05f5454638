"""A cell's shape is its text with each digit as 9. A million cells have a few shapes, so every cell can be judged."""

import re
from enum import IntEnum, auto
from functools import lru_cache

import numpy as np
import pyarrow as pa

from salvage.core.arrays import text_buffers, to_numpy
from salvage.ingest.read import markers, times


class Trait(IntEnum):
    """What a cell can be read as, and what it shows on the way. Sets of them are plain bits, since a Flag is slow."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return 1 << count

    POINT = auto()
    """A number, if the decimal mark is a point."""
    COMMA = auto()
    HAS_POINT = auto()
    HAS_COMMA = auto()
    EXPONENT = auto()
    BARE = auto()
    """Digits without any mark."""
    CODE = auto()
    """Digits that no integer gives back: 007, or too many of them."""
    ORNATE = auto()
    """A number with spaces between its thousands, or an unusual sign."""
    BOOLEAN = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    ORDER_MATTERS = auto()
    DOTTED = auto()
    MAYBE_YEAR_FIRST = auto()
    ONE_SHORT_DATE = auto()
    HAS_TIME = auto()
    ZONED = auto()
    CLOCK = auto()
    """A time of day."""
    END_OF_DAY = auto()
    """24:00, which only its date can take up."""
    WORD = auto()
    """No number."""
    MARKER = auto()
    BLANK = auto()


ANYTHING = -1
GAP = Trait.MARKER | Trait.BLANK
NUMBER = Trait.POINT | Trait.COMMA
DATE = Trait.DAY_FIRST | Trait.MONTH_FIRST
ORDERS = Trait.DAY_FIRST, Trait.MONTH_FIRST
DECIMAL_MARKS: dict[str | None, int] = {".": Trait.POINT, ",": Trait.COMMA, None: NUMBER}
SHOWN_BY: dict[int, int] = {Trait.POINT: Trait.HAS_POINT, Trait.COMMA: Trait.HAS_COMMA}
UNPLAIN = {mark: SHOWN_BY[NUMBER & ~mark] | Trait.ORNATE | Trait.CODE for mark in SHOWN_BY}
"""By decimal mark, what keeps a number from being parsed as it stands."""
SPACES = " \u00a0\u202f'’"
MINUS = "\N{MINUS SIGN}"

_NINES = bytes.maketrans(b"012345678", b"9" * 9)


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[09]+|9{{1,3}}(?:[{thousands}{SPACES}]999)+)"
    digits = rf"(?:{whole}(?:[{decimal}]9*)?|[{decimal}]9+)(?:[eE][-+]?9{{1,3}})?"
    return re.compile(rf"[-+{MINUS}]?{digits}|{digits}-")


_POINT_NUMBER, _COMMA_NUMBER = _number(".", ","), _number(",", ".")
_NUMBER_TRAITS = {
    Trait.HAS_POINT: re.compile(r"\."),
    Trait.HAS_COMMA: re.compile(","),
    Trait.EXPONENT: re.compile("[eE]"),
    Trait.BARE: re.compile("^-?[09]+$"),
    Trait.CODE: re.compile(r"^[^09.,]?(09+|9{20,})-?$|^[^-09.,]9{19}$|^9{19}-$|(\D999){6}"),
    Trait.ORNATE: re.compile(rf"[{SPACES}{MINUS}]|^\+|-$"),
}


def shapes_of(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct shapes, and each cell's place among them. A null has the shape of an empty cell."""
    offsets, data = text_buffers(text)
    nines = bytearray(data.data).translate(_NINES)
    if nines:
        # A leading zero is kept: it tells the code 007 from a number, and 0,125 from a thousands mark.
        first = offsets[:-1]
        first = first + (data.take(first, mode="clip") == ord("-"))
        zeros = first[(data.take(first, mode="clip") == ord("0")) & (first < offsets[1:])]
        np.frombuffer(nines, np.uint8)[zeros] = ord("0")
    coded = pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), pa.py_buffer(nines)).dictionary_encode()
    return coded.dictionary, to_numpy(coded.indices, np.int32)


def row_shapes(row: list[str]) -> list[str]:
    nines = "\0".join(["", *row]).encode().replace(b"\x000", b"\0\1").replace(b"\0-0", b"\0-\1").translate(_NINES)
    return nines.replace(b"\1", b"0").decode().split("\0")[1:]


def shape_of(cell: str) -> str:
    return row_shapes([cell])[0]


def traits(shape: str) -> int:
    return _traits(shape) if len(shape) < 400 else 0  # long texts would only fill the cache


@lru_cache(1 << 14)
def _traits(shape: str) -> int:
    if not shape:
        return Trait.BLANK
    found = 0
    for mark, pattern in (Trait.POINT, _POINT_NUMBER), (Trait.COMMA, _COMMA_NUMBER):
        if pattern.fullmatch(shape):
            found |= mark
    if found:
        for trait, pattern in _NUMBER_TRAITS.items():
            if pattern.search(shape):
                found |= trait
        return found
    if markers.is_default(shape):
        return Trait.MARKER
    if shape.lower() in ("true", "false"):
        return Trait.BOOLEAN
    if times.clock_spelling(shape):
        found |= Trait.CLOCK
    if date := times.date_spelling(shape):
        found |= DATE | (Trait.HAS_TIME if date.get("hour") else 0)
        found |= (Trait.ZONED if date.get("zone") else 0) | (Trait.DOTTED if date.get("dots") else 0)
    return found
