"""The words and numbers that stand for a missing cell."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from salvage.core.arrays import is_valid, to_numpy, without

# In these exact spellings, since Na is sodium and Nan a name.
ANYWHERE = [
    "NA",
    "N/A",
    "n/a",
    "N.A.",
    "n.a.",
    "#N/A",
    "#NA",
    "<NA>",
    "NaN",
    "nan",
    "NAN",
    "NaT",
    "NULL",
    "null",
    r"\N",
]

# In any letter case, but only in columns that hold no other words.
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

_DEFAULT = {re.sub(r"\d", "9", word).lower() for word in ANYWHERE + STATUS_WORDS}
_PI_ERROR = re.compile(r"\[-9+\] .+")  # [-11059] No Good Data For Calculation


def is_default(shape: str) -> bool:
    return shape.lower() in _DEFAULT or bool(_PI_ERROR.fullmatch(shape))


def drop_numbers(numbers: pa.Array, declared: list[str]) -> tuple[pa.Array, dict[str, int]]:
    """Take out the numbers that equal a declared marker, however either is spelled, and count them."""
    taken: dict[str, int] = {}
    if not declared:
        return numbers, taken
    if pa.types.is_decimal(numbers.type):
        floats, taken = drop_numbers(numbers.cast(pa.string()).cast(pa.float64()), declared)
        return without(numbers, ~is_valid(floats)), taken
    for marker in declared if pa.types.is_floating(numbers.type) or pa.types.is_integer(numbers.type) else ():
        if (value := _value(marker)) is not None:
            values = to_numpy(numbers, f"{_numpy_kind(numbers.type)}{numbers.type.byte_width}")
            with np.errstate(over="ignore"):  # the marker is rounded to the column's precision, as its cells were
                found = (values == value) & is_valid(numbers)
            if count := int(found.sum()):
                numbers, taken[marker] = without(numbers, found), count
    return numbers, taken


def has_numbers(declared: list[str]) -> bool:
    return any(_value(marker) is not None for marker in declared)


def _value(marker: str) -> float | None:
    if re.fullmatch(r"[-+]?\d{1,19}", marker):
        return int(marker)
    with suppress(ValueError):
        return float(marker.replace(",", "."))
    return None


def _numpy_kind(kind: pa.DataType) -> str:
    return "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
