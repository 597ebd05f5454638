"""Columns of numbers: their ranges, and the codes such as -9999 that stand for a gap.

A code is known by being round, repeated and far from the column's readings.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from salvage.core import dates, grammar
from salvage.core.arrays import from_numpy, is_valid, to_numpy, whole, without
from salvage.core.error_codes import HUGE, as_written, is_error_code
from salvage.core.tables import Column, is_number
from salvage.ingest.read.evidence import ANYTHING, NO_SPAN, STORED, STORED_ZONE, Form

FEWEST_READINGS = 10
SMALLEST = 99
MOST_CODES = 4
SPREADSHEET_DAYS = 25_569
"""From the day 0 of spreadsheets to 1970."""

Range = tuple[int, float | None, float | None, tuple[tuple[float, int], ...]]
"""How many numbers there are, the lowest and highest, and the round ones beyond these with their counts."""


def stored_traits(kind: pa.DataType) -> tuple[int, int]:
    """Return the traits that all, and that some, cells of a file's own type have."""
    if not is_number(kind):
        return ANYTHING, STORED | (STORED_ZONE if getattr(kind, "tz", None) else 0)
    return grammar.NUMBER, grammar.NUMBER | STORED | (0 if pa.types.is_integer(kind) else grammar.EXPONENT)


def find_ranges(columns: Sequence[Column]) -> list[Range]:
    """Return the range of each column. They are searched as one matrix, since a table may have thousands."""
    arrays = [_plain(whole(column)) for column in columns]
    if not arrays:
        return []
    tensor = pa.RecordBatch.from_arrays(arrays, [""] * len(arrays)).to_tensor(null_to_nan=True, row_major=False)
    matrix = np.asarray(tensor).T
    lows = np.fmin.reduce(matrix, axis=1, initial=np.nan).tolist()
    highs = np.fmax.reduce(matrix, axis=1, initial=np.nan).tolist()
    counts = [matrix.shape[1] - array.null_count for array in arrays]
    return [
        (count, low, high, ()) if has_plain_ends(low, high) else _without_codes(count, matrix[place])
        for place, (count, low, high) in enumerate(zip(counts, lows, highs, strict=True))
    ]


def has_plain_ends(low: float, high: float) -> bool:
    return -SMALLEST < low <= high < SMALLEST or (math.isfinite(high - low) and not (is_round(low) or is_round(high)))


def _without_codes(count: int, values: np.ndarray) -> Range:
    values = values[np.isfinite(values)]
    codes = []
    for find_end in (np.min, np.max):
        for _ in range(MOST_CODES):
            end = find_end(values) if len(values) else 0
            if not is_round(float(end)):
                break
            codes.append((as_written(float(end)), int((values == end).sum())))
            values = values[values != end]
    if not len(values):
        return count, None, None, tuple(codes)
    return count, float(values.min()), float(values.max()), tuple(codes)


def _plain(numbers: pa.Array) -> pa.Array:
    """Return decimals and half floats as floats. Cast directly, a decimal could miss its nearest float."""
    if isinstance(numbers, pa.DoubleArray | pa.FloatArray | pa.lib.IntegerArray):
        return numbers
    return (numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers).cast(pa.float64())


def drop_numbers(numbers: Column, markers: Mapping[float, str], counts: Counter[str]) -> Column:
    """Take out the numbers that equal a marker, and add them to `counts`."""
    for value, marker in markers.items():
        numbers = whole(numbers)
        plain = _plain(numbers)
        letter = "f" if pa.types.is_floating(plain.type) else "i" if pa.types.is_signed_integer(plain.type) else "u"
        values = to_numpy(plain, f"{letter}{plain.type.byte_width}")
        with np.errstate(over="ignore"):  # the marker is rounded to the column's precision, as its cells were
            found = values == value if abs(value) < HUGE else np.isclose(values, value, rtol=1e-6)
        found &= is_valid(numbers)
        if found.any():
            counts[marker] += int(found.sum())
            numbers = without(numbers, found)
    return numbers


def finish_numbers(numbers: Column, form: Form, counts: Counter[str]) -> Column:
    """Take out the gap codes, or turn counts of time into timestamps."""
    if not form.tick:
        return drop_numbers(numbers, {code: f"{code:.15g}" for code in form.codes}, counts)
    floats = whole(numbers.cast(pa.float64(), safe=False))
    valid = is_valid(floats) & np.isfinite(to_numpy(floats, np.float64))
    ticks = np.where(valid, to_numpy(floats, np.float64), 0)
    is_days = form.tick == dates.DAY
    # A fraction of a day is exact to a millisecond at best.
    micros = np.round((ticks - SPREADSHEET_DAYS) * form.tick, -3) if is_days else np.round(ticks * form.tick)
    return from_numpy(micros.clip(*NO_SPAN).astype(np.int64), pa.timestamp("us", None if is_days else "UTC"), valid)


def is_round(value: float) -> bool:
    """Tell whether a number could be a code: all nines, the limit of a type, or a negative one such as -200."""
    if abs(value) < SMALLEST or SMALLEST <= value < 999:
        return False
    value = as_written(value)
    return is_error_code(value) or (value < 0 and float(f"{value:.1g}") == value)


def is_outside(code: float, low: float, high: float) -> bool:
    """Tell whether a code lies far from the readings, which run from `low` to `high`."""
    if code > 0:
        return code >= 2 * high and code - high > high - low
    if low >= 0:  # no reading is negative, so a negative code stands out though it is near
        return is_error_code(code) or low - code > (high - low) / 20
    return code <= 2 * low and low - code > high - low


def proved_codes(counts: Mapping[float, int], readings: int, low: float | None, high: float | None) -> set[float]:
    """Return the round values that a column's own cells show to be codes."""
    if low is None or high is None:  # a dead sensor
        return {code for code, count in counts.items() if count > 1 and code <= -999 and is_error_code(code)}
    # -100 beside 0 and 50 is one more setpoint.
    is_measured = high % 10 != 0 or low % 10 != 0
    candidates = {code for code, count in counts.items() if count > 1 and (is_measured or is_error_code(code))}
    if readings < FEWEST_READINGS:
        return set()
    # A round value that is a reading widens the range for the others.
    ordinary = [code for code in counts if not is_outside(code, low, high)]
    return {code for code in candidates if is_outside(code, min([low, *ordinary]), max([high, *ordinary]))}
