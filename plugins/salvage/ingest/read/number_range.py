"""The range of a column's numbers, apart from the round ones at its ends that may be codes for a gap."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import to_numpy, whole
from salvage.core.tables import Column
from salvage.ingest.read import gap_codes

MOST_CODES = 4
SHORT_COLUMN = 100
"""With no more cells, Python has sorted a column sooner than numpy has started."""
_MIN_MAX = pc.get_function("min_max")  # without the wrapper, which takes longer than a small file's column


def _floats(numbers: Column) -> np.ndarray:
    """Return the numbers without their nulls."""
    numbers = numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers
    return to_numpy(whole(numbers.drop_null().cast(pa.float64(), safe=False)), np.float64)


def _ends(numbers: Column) -> tuple[float, float]:
    ends = _MIN_MAX.call([numbers])
    return float(ends[0].as_py()), float(ends[1].as_py())


def _ends_of_parsed(floats: pa.Array) -> tuple[float, float]:
    """Like `_ends` at four times the speed, for floats from the CSV reader, which leaves a zero beneath each null."""
    if len(floats) <= SHORT_COLUMN:
        nonzero = sorted(filter(None, memoryview(floats.buffers()[1]).cast("d")[: len(floats)].tolist()))
        if len(nonzero) + floats.null_count == len(floats) and not floats.offset:
            return nonzero[0], nonzero[-1]
    values = to_numpy(floats, np.float64)
    low = float(values.min())
    high = float(values.max())
    if not floats.null_count or low < 0 < high:
        return low, high
    if high > 0 and np.count_nonzero(values) + floats.null_count == len(values):
        # Positive floats sort like their bits, among which a zero less one is the largest.
        return float(values[(values.view(np.uint64) - 1).argmin()]), high
    return _ends(floats)


def find_range(
    numbers: Column, has_zeros_for_nulls: bool = False
) -> tuple[float | None, float | None, tuple[tuple[float, int], ...]]:
    """Return the lowest and highest number, after setting aside the round ones at both ends with their counts."""
    if numbers.null_count < len(numbers) and numbers.type != pa.float16():
        low, high = _ends_of_parsed(whole(numbers)) if has_zeros_for_nulls else _ends(numbers)
        if math.isfinite(high - low) and not gap_codes.is_round(low) and not gap_codes.is_round(high):
            return low, high, ()
    values = _floats(numbers)
    values = values[np.isfinite(values)]
    codes = []
    for find_end in (np.min, np.max):
        for _ in range(MOST_CODES):
            end = float(find_end(values)) if len(values) else 0
            if not gap_codes.is_round(end):
                break
            is_code = values == end
            codes.append((gap_codes.as_written(end), int(is_code.sum())))
            values = values[~is_code]
    return (float(values.min()), float(values.max()), tuple(codes)) if len(values) else (None, None, tuple(codes))
