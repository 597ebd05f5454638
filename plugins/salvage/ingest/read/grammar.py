"""The grammar of numbers and dates, as plain functions on columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, is_number
from salvage.ingest.read import times
from salvage.ingest.read.arrays import from_numpy, only, whole
from salvage.ingest.read.shapes import DECIMAL_MARKS, MINUS, NUMBER, SPACES, Trait, shapes_of, traits


def parse_numbers(column: Column, decimal: str | None = None) -> pa.Array:
    """Return the cells as 64-bit floats, with null where a cell is no number."""
    if is_number(column.type) or pa.types.is_boolean(column.type):
        return whole(column.cast(pa.float64(), safe=False))
    text = pc.utf8_trim_whitespace(whole(column.cast(pa.string())))
    shapes, codes = shapes_of(text)
    marks = np.array([traits(shape) & DECIMAL_MARKS[decimal] for shape in shapes.to_pylist()], int).take(codes)
    usual = Trait.COMMA if (marks == Trait.COMMA).any() and not (marks == Trait.POINT).any() else Trait.POINT
    comma = from_numpy(np.where(marks == NUMBER, usual, marks) == Trait.COMMA, pa.bool_())
    text = pc.replace_substring_regex(only(text, marks > 0), rf"[{SPACES}]|^\+", "")
    text = pc.replace_substring_regex(text, f"^{MINUS}(.*)|(.*)-$", r"-\1\2")
    commas = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    return pc.if_else(comma, commas, pc.replace_substring(text, ",", "")).cast(pa.float64())


def parse_times(column: Column, day_first: bool | None = None) -> pa.Array:
    """Return text as timestamps without a zone, with null where a cell is no date or could be two."""
    text = pc.utf8_trim_whitespace(whole(column.cast(pa.string())))
    shapes, codes = shapes_of(text)
    fields = times.Fields.of(text, codes, [times.date_spelling(shape) for shape in shapes.to_pylist()])
    (by_day, day_valid), (by_month, month_valid) = times.instants(fields)
    day_valid = day_valid & (day_first is not False)
    month_valid = month_valid & (day_first is not True)
    valid = (day_valid ^ month_valid) | (day_valid & (by_day == by_month))
    return from_numpy(np.where(day_valid, by_day, by_month), pa.timestamp("us"), valid)
