"""What one file may hold. Past a limit it is refused before it can use up the worker."""

from salvage.errors import InputError

COLUMNS = 50_000
CELL_BYTES = 131_072
LINE_BYTES = 32 << 20
WORKBOOK_BYTES = 1 << 30
"""Unpacked. A workbook cannot be streamed."""
SHEET_CELLS = 10_000_000
"""In the rectangle of a sheet that has less than a byte for each."""
EXPANSION = 300
"""How many times its own size a gzip or zip file may unpack to, once it is past FREE_EXPANSION_BYTES."""
FREE_EXPANSION_BYTES = 64 << 20

LONG_CELL = f"a cell is longer than {CELL_BYTES:,} bytes; shorten it, or close the quote that opens it"


def check_width(columns: int) -> None:
    if columns > COLUMNS:
        raise InputError(f"it has more than {COLUMNS:,} columns; export fewer")
