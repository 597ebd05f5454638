"""Takes the plain numbers out of a block of a large file, five times as fast as Arrow, and leaves the rest as text."""

import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salvage.core.jit import helper, kernel
from salvage.ingest.read.source import Decimals

_POWERS = 10.0 ** np.arange(23)  # the powers of ten that a float holds exactly
_LF, _CR, _QUOTE, _MINUS, _ZERO = b'\n\r"-0'
_EXPONENT_OR_LONG = re.compile(rb"-?\d+(?:(?:[.,]\d+)?[eE][-+]?\d{1,3}|[.,]\d+)")
_index = np.uint64  # numba checks a signed index for being negative


class Scanned(NamedTuple):
    numbers: list[pa.Array]
    marked: np.ndarray
    """Which columns have a cell with a decimal mark."""
    rest: bytes
    """The other columns, with a delimiter after each cell."""


def scan(block: bytes, delimiter: str, wanted: list[bool], decimals: Decimals) -> Scanned | None:
    """None unless every row has a cell for each of `wanted`, and each wanted cell is a plain number or the gap."""
    data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    room = min(int(np.count_nonzero(data == _LF)), len(data) // len(wanted) + 1)
    valid = np.zeros((sum(wanted), room), bool)
    values = np.frombuffer(pa.allocate_buffer(8 * valid.size)).reshape(valid.shape)  # Arrow's pool reuses its pages
    marked, rest = np.zeros(len(values), bool), np.empty(len(data) + room + 1, np.uint8)
    odd = np.empty((values.size // 100 + 8, 4), np.int64)
    marks = ord(delimiter), ord(decimals.mark), np.frombuffer(decimals.gap.encode(), np.uint8)
    rows, length, odd_cells = _scan(data, *marks, np.array(wanted), values, valid, marked, rest, odd)
    if rows < 0:
        return None
    for column, row, start, end in odd[:odd_cells].tolist():
        cell = block[start:end]
        if not _EXPONENT_OR_LONG.fullmatch(cell) or (b"," if decimals.mark == "." else b".") in cell:
            return None
        values[column, row] = number = float(cell.replace(b",", b"."))
        valid[column, row] = marked[column] = True
        if not math.isfinite(number):
            return None
    buffers = zip(
        map(pa.py_buffer, np.packbits(valid, axis=1, bitorder="little")), map(pa.py_buffer, values), strict=True
    )
    return Scanned(
        [pa.Array.from_buffers(pa.float64(), rows, list(pair)) for pair in buffers], marked, rest[:length].tobytes()
    )


@kernel
def _scan(
    data: np.ndarray,
    delimiter: int,
    mark: int,
    gap: np.ndarray,
    wanted: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    marked: np.ndarray,
    rest: np.ndarray,
    odd: np.ndarray,
) -> tuple[int, int, int]:
    """Give the rows (-1 to give up), the bytes in `rest` and the cells in `odd`. The last byte is a line feed."""
    at = row = length = odd_cells = 0
    while at < len(data):
        if data[at] == _LF or data[at] == _CR:
            at += 1
            continue
        if row == values.shape[1]:
            return -1, 0, 0
        column = 0
        for place in range(len(wanted)):
            start = at
            if wanted[place]:
                negative = data[_index(at)] == _MINUS
                at = first = at + negative
                digits = places = 0
                while _is_digit(data[_index(at)]):
                    digits, at = digits * 10 + (data[_index(at)] - _ZERO), at + 1
                whole = at - first
                if data[_index(at)] == mark and _is_digit(data[_index(at + 1)]):
                    at += 1
                    while _is_digit(data[_index(at)]):
                        digits = digits * 10 + (data[_index(at)] - _ZERO) if _index(digits) < 10**17 else -1
                        at, places = at + 1, places + 1
                value = _value(digits, whole, places, data[_index(first)] == _ZERO)
                if value >= 0 and _ends_cell(data[_index(at)], delimiter):
                    values[_index(column), _index(row)] = value * (1 - 2 * negative)
                    valid[_index(column), _index(row)] = True
                    marked[_index(column)] |= places > 0
                else:
                    at, is_gap = start, True
                    while not _ends_cell(data[_index(at)], delimiter):
                        is_gap = is_gap and at - start < len(gap) and data[_index(at)] == gap[_index(at - start)]
                        at += 1
                    if not is_gap or at - start != len(gap):
                        if odd_cells == len(odd):
                            return -1, 0, 0
                        odd[odd_cells, 0], odd[odd_cells, 1] = column, row
                        odd[odd_cells, 2], odd[odd_cells, 3] = start, at
                        odd_cells += 1
                column += 1
            else:
                while data[_index(at)] == _QUOTE:  # a doubled quote closes the cell and opens it again
                    at += 1
                    while at < len(data) - 1 and data[_index(at)] != _QUOTE:
                        at += 1
                    at = min(at + 1, len(data) - 1)
                while not _ends_cell(data[_index(at)], delimiter):
                    at += 1
                for source in range(start, at):
                    rest[_index(length + source - start)] = data[_index(source)]
                length += at - start + 1
                rest[length - 1] = delimiter
            if (data[_index(at)] == delimiter) == (place == len(wanted) - 1):
                return -1, 0, 0
            at += 1
        rest[length] = _LF
        length, row = length + 1, row + 1
    return row, length, odd_cells


@helper
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _ZERO + 9)


@helper
def _ends_cell(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == _LF) | (byte == _CR)


@helper
def _value(digits: int, whole: int, places: int, zero_first: bool) -> float:
    """The float nearest to a number with so many whole digits and places; or -1 to leave it to a slower reader."""
    if (whole > 0) & (whole + places <= 15) & ((whole == 1) | (not zero_first)):  # nearly every cell, in one test
        return digits / _POWERS[_index(places)]
    # 007 is a code, a long integer would lose digits as a float, and -1 stands for too many digits.
    if whole == 0 or ((whole > 1) & zero_first) or whole > 15 or digits < 0 or places >= len(_POWERS):
        return -1.0
    # Two exact floats have a correctly rounded quotient.
    return digits / _POWERS[_index(places)] if digits < 1 << 53 else _long_quotient(digits, _POWERS[_index(places)])


@helper
def _long_quotient(digits: int, power: float) -> float:
    """Divide, then correct by the exact remainder (Dekker's product). -1 where that is too near a tie to tell."""
    rounded = float(digits)
    quotient = rounded / power
    (a, b), (c, d) = _halves(quotient), _halves(power)
    product = quotient * power
    lost = ((a * c - product) + a * d + b * c) + b * d
    correction = ((rounded - product) - lost + (digits - int(rounded))) / power
    low, high = quotient + correction * (1 - 1e-9), quotient + correction * (1 + 1e-9)
    return low if low == high else -1.0


@helper
def _halves(value: float) -> tuple[float, float]:
    spread = value * (2**27 + 1)
    high = spread - (spread - value)
    return high, value - high
