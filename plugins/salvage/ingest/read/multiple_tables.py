"""Files and sheets with more than one table. Which is meant cannot be guessed, so a setting must say."""

import csv
import re
from itertools import groupby, islice, zip_longest

from salvage.errors import InputError
from salvage.ingest.read.find_table import BLANK, NUMERAL, TIME, WORD, Body, Row, TablePosition, pattern_of

_MOST_GAPS = 200


def side_by_side(position: TablePosition, rows: list[Row], table: int | None) -> range:
    """Return the columns to read, where tables may stand side by side with an empty column between them."""
    names = position.names
    if table is None and all(map(str.strip, names)):
        return range(len(names))
    data = rows[position.start :]
    used = [any(map(str.strip, cells)) for cells in zip_longest(names, *data, fillvalue="")]
    groups = [list(places) for filled, places in groupby(range(len(names)), used.__getitem__) if filled]
    spans = [slice(group[0], group[-1] + 1) for group in groups]
    if table is not None:
        if table > len(spans):
            raise InputError(f"table is {table}, but it holds only {len(spans)}; correct the setting")
        return range(len(names))[spans[table - 1]]
    # Each table has its own times, or starts with the same name.
    tables = [span for span in spans if span.stop - span.start > 1]
    early = Body.of(data[:2]).columns if len(tables) > 1 else ""
    timed = [span for span in tables if TIME in early[span]]
    firsts = [names[span.start].strip() for span in tables if names[span.start].strip()]
    if len(timed) > 1 or len(set(firsts)) < len(firsts):
        raise InputError(f"it holds {len(spans)} tables side by side; set table to the one to read, from 1 at the left")
    return range(len(names))


def stacked(head: bytes, delimiter: str, header: int | None) -> int | None:
    """Return the byte at which the table named on line `header` ends, if another follows it below an empty row."""
    gaps = re.finditer(rb'\n[ \t\r"%s]*+\n' % re.escape(delimiter.encode()), head)
    starts = [0, *(gap.end() for gap in islice(gaps, _MOST_GAPS))]
    tables: dict[str, tuple[int, int]] = {}
    for start, end in zip(starts, [*starts[1:], len(head)], strict=True) if len(starts) > 1 else ():
        lines = [line.decode() for line in head[start:end].split(b"\n", 8)[:8]]
        above = _names_line(lines, delimiter)
        if above is not None:
            tables.setdefault(lines[above], (head.count(b"\n", 0, start) + above + 1, start))
    if len(tables) > 1 and header is None:
        places = ", ".join(str(line) for line, _ in tables.values())
        raise InputError(f"it holds tables below each other, named on lines {places}; set header to the one to read")
    return next((start for _, start in tables.values() if header and head.count(b"\n", 0, start) >= header), None)


def _names_line(lines: list[str], delimiter: str) -> int | None:
    """Return which of a paragraph's first lines names the columns of a table, if it is one."""
    rows = csv.reader((line.replace("\r", "") for line in lines), delimiter=delimiter)
    patterns = [pattern_of(row).rstrip() for row in rows]
    for number, pattern in enumerate(patterns):
        if NUMERAL in pattern or TIME in pattern:
            break
        below = [other for other in patterns[number + 1 :] if NUMERAL in other]
        # Two columns with words on the left are keys and their values.
        if len(pattern.replace(BLANK, "")) > 1 and len(below) > 1 and (len(pattern) > 2 or below[0][0] != WORD):
            return number
    return None
