"""Reading numbers from text."""

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def parse_numbers(text: pa.Array) -> pa.Array:
    """Return the cells as 64-bit floats, with null where a cell is no number."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
