"""CSV and its relatives: find the table in the text, and cut it into blocks of whole rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import mode

import numpy as np

from salvage.errors import InputError
from salvage.ingest.read import limits, names
from salvage.ingest.read import multiple_tables as several
from salvage.ingest.read.find_table import NUMERAL, TIME, WORD, Layout, Row, find_layout, is_blank, pattern_of
from salvage.ingest.read.shapes import shape_of
from salvage.ingest.read.source import Block, Permit, Rows, Source
from salvage.ingest.read.splitting import Splitter
from salvage.settings.reading import Reading

HEAD_BYTES = 4 << 20
HEAD_ROWS = 200
BLOCK_ROWS = range(640, 16_384)
"""Each column of a block costs time, so a wide table has longer blocks, of about these cells, up to these bytes."""
BLOCK_CELLS = 4_000_000
BLOCK_BYTES = 56 << 20
LARGE_BYTES = 150_000_000
FOOTER_ROWS = 30
STEADY_ROWS = 20
DELIMITERS = "\t;|,"
"""By preference: where a comma and another fit alike, the comma is a decimal mark."""

Lines = Callable[[int], Iterator[bytes]]
"""Gives a text from its start in blocks of whole lines, each of about the size that it is told."""

_CUT = "it ends in the middle of a row; copy it again, or end its last line if it is complete"


def find(lines: Lines, options: Reading, size: int = 0, delimiter: str | None = None) -> tuple["Data", Source]:
    """`delimiter` is given for text that Salvage has written itself, from a sheet."""
    head = next(lines(HEAD_BYTES), b"")
    top = _first_lines(head, HEAD_ROWS + (options.header or 0)) or [""]
    stated = re.fullmatch(r'"?sep=([\t !#-~])"?[\t;,\s]*', top[0], re.IGNORECASE)
    separator = delimiter or options.delimiter or (stated[1] if stated else _sniff(top))
    if end := several.stacked(head, separator, options.header):
        top, lines = _first_lines(head[:end], len(top)), lambda _: iter([head[:end]])
    rows, starts = _split_rows(["\n", *top[1:]] if stated else top, separator)
    above = list(range(len(starts))) if delimiter else starts  # a sheet's user counts rows, not lines
    layout = find_layout(rows, options, _row_on_line(rows, above, options.header) if options.header else None)
    places = several.side_by_side(layout, rows, options.table)
    given = [names.tidy(layout.names[place]) for place in places]
    chosen, renamed = names.distinct(given)

    how = [] if delimiter else [f"delimiter {separator!r}"]
    how.append("no header" if layout.header is None else f"names on line {above[layout.header] + 1}")
    if layout.start != (0 if layout.header is None else layout.header + 1):
        how.append(f"data from line {above[layout.start] + 1}")
    loose = separator == " " or any(f'{separator} "' in line for line in top)
    repeatable = layout.header is not None and (NUMERAL in layout.body.columns or TIME in layout.body.columns)
    block_rows = min(BLOCK_ROWS.stop, max(BLOCK_ROWS.start, BLOCK_CELLS // len(layout.names)))
    large = size > LARGE_BYTES
    data = Data(
        lines=lines,
        layout=layout,
        splitter=Splitter(separator, len(layout.names), dict(zip(places, chosen, strict=True)), loose, large, how),
        skip=len("".join(top[: starts[layout.start]]).encode()),
        header=top[starts[layout.header or 0]].encode() if repeatable else b"",
        block_bytes=max(HEAD_BYTES, min(BLOCK_BYTES, block_rows * len(top[len(top) // 2]))),
        words={cell.strip() for row in rows[layout.start :][: max(1, len(rows) // 2 - 4)] for cell in row[:3]},
    )
    unnamed = {name for name, old in zip(chosen, given, strict=True) if not old}
    return data, Source(data.blocks, how, renamed, separator, unnamed, spelled=bool(delimiter), large=large)


def _first_lines(head: bytes, count: int) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(head), "utf-8", newline=""), count))


def _split_rows(lines: list[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """The rows, and the number of lines above each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [0]
    for row in reader:
        limits.check_width(len(row))
        rows.append(row)
        starts.append(reader.line_num)
    if all(map(is_blank, rows)):
        raise InputError("it is empty; export it again")
    return rows, starts


def _row_on_line(rows: list[Row], starts: list[int], line: int) -> int:
    number = next((row for row, end in enumerate(starts[1:]) if end >= line), None)
    if number is None or is_blank(rows[number]):
        raise InputError(f"header is {line}, but that line holds no names; correct the setting")
    return number


def _sniff(lines: list[str]) -> str:
    """Sniffer wants a delimiter as often on every line, so it is not shown titles, remarks and short rows."""
    sample = [line for line in re.sub(r'"[^"]*"', "q", "".join(lines[:40])).splitlines() if line.strip()] or [""]
    typical = sample[len(sample) * 2 // 3]
    marks = [mark for mark in DELIMITERS if sum(mark in line for line in sample) * 2 >= len(sample)]
    marks = marks or [mark for mark in DELIMITERS if mark in typical]
    if len(marks) == 1:
        return marks[0]
    if not marks:
        words = pattern_of(typical.split()[:100])
        return " " if len(words) > 1 and words.count(WORD) * 2 <= len(words) and pattern_of([typical]) == WORD else ","
    usual = {mark: mode(line.count(mark) for line in sample[::-1] if mark in line) for mark in marks}
    rows = [row for row in sample if any(row.count(m) == n and (n > 1 or f"{m} " not in row) for m, n in usual.items())]
    sniffer = csv.Sniffer()
    sniffer.preferred = marks
    try:
        return sniffer.sniff("\n".join(rows or sample), "".join(marks)).delimiter
    except csv.Error:
        raise InputError(f"its columns could be split at {' or '.join(map(repr, marks))}; set delimiter") from None


@dataclass(frozen=True)
class Data:
    lines: Lines
    layout: Layout
    splitter: Splitter
    skip: int
    """Bytes above the data."""
    header: bytes
    """The line of names, which comes again where exports were joined."""
    block_bytes: int
    words: set[str]
    """Those that start the first rows, and so do not mark a total."""

    def blocks(self) -> Iterator[Block]:
        blocks = self.lines(self.block_bytes)
        last = next(blocks)[self.skip :]
        for block in blocks:
            if len(block) < HEAD_BYTES // 64 or self.ends_in_quotes(last):  # a footer or a cell must not be split
                if len(last) > 3 * BLOCK_BYTES:
                    raise InputError(limits.LONG_CELL)
                last += block
            else:
                yield partial(self._split, last)
                last = block
        if self.ends_in_quotes(last):
            raise InputError(f"a quote is never closed, or {_CUT}")
        yield partial(self._split, self.without_footer(last))

    def _split(self, block: bytes, permit: Permit) -> Rows:
        if self.header:
            block = block.removeprefix(self.header).replace(b"\n" + self.header, b"\n")
        return self.splitter.split(block, permit)

    def ends_in_quotes(self, block: bytes) -> bool:
        if b'"' not in block or np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')) % 2 == 0:
            return False
        # A quote opens a cell only at its start: the one in `5" pipe` is a letter.
        quoted = rb'"(?<![^\r\n%s]")[^"]*+(?:""[^"]*+)*+("|\Z)' % re.escape(self.splitter.delimiter.encode())
        return any(not match[1] for match in re.finditer(quoted, block))

    def without_footer(self, block: bytes) -> bytes:
        end, body = len(block), self.layout.body
        for _ in range(FOOTER_ROWS):
            filled = self._filled_end(block, end)
            start = max(block.rfind(b"\n", 0, filled), block.rfind(b"\r", 0, filled)) + 1
            line = block[start:end]
            if line.count(b'"') % 2 or is_blank(row := next(self.splitter.rows(line), [])):
                break
            apart = len(block[self._filled_end(block, start) : start].splitlines()) > 1
            if not body.is_footer(row, apart, self.words):
                if b"\n" not in line and b"\r" not in line and self._looks_cut(row, block[:start]):
                    raise InputError(_CUT)
                break
            self.splitter.note(f"footer {' '.join(row).strip()[:30]!r} left out")
            end = start
        return block[:end]

    def _looks_cut(self, row: Row, before: bytes) -> bool:
        """Whether a last row without a line end lacks cells, or the end that its last cell has in all rows above."""
        if len(row) < len(pattern_of(self.layout.names).rstrip() or self.layout.body.columns):
            return True
        lines = before[-(1 << 20) :].splitlines()[1:][-STEADY_ROWS:]
        above = [shape_of(cells[-1]) for line in lines for cells in self.splitter.rows(line) if len(cells) == len(row)]
        last = shape_of(row[-1])
        return len(above) == STEADY_ROWS and all(shape != last and shape.startswith(last) for shape in above)

    def _filled_end(self, block: bytes, end: int) -> int:
        """Where the last cell with anything in it ends, before `end`."""
        return len(block[:end].rstrip(b' \t\r\n"' + self.splitter.delimiter.encode()))
