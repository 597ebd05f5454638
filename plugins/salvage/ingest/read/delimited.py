"""CSV and its relatives: find the table in the text, cut it into blocks of whole rows, and let Arrow split them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from salvage.core import grammar
from salvage.core.arrays import from_numpy, is_valid, to_numpy, whole
from salvage.errors import InputError
from salvage.ingest.read import multiple_tables
from salvage.ingest.read.find_table import NUMERAL, TIME, WORD, Row, TablePosition, find_table, is_blank, pattern_of
from salvage.ingest.read.raw_table import (
    NO_COMMAS,
    SEMICOLONS,
    Block,
    PlainColumns,
    RawTable,
    check_width,
    distinct_names,
    tidy_name,
)
from salvage.settings.reading import Reading

HEAD_BYTES = 4 << 20
HEAD_ROWS = 200
BLOCK_ROWS = 16_384
BLOCK_BYTES = 24 << 20
"""Each column of a block costs time, so blocks are long. Still longer ones lose more in claiming fresh memory."""
CHUNK_BYTES = 1 << 21
CHUNK_ROWS = 500
"""Arrow splits a block in chunks, which are fastest when they fit the processor's cache."""
MAX_CELL_BYTES = 131_072
MAX_PADDING = 20
"""Cells added to short rows for each byte of a block. More is a misjudged table, which would fill the memory."""
FOOTER_ROWS = 30
STEADY_ROWS = 20
DELIMITERS = "\t;|,"
"""By preference: where a comma and another fit alike, the comma is a decimal mark."""
LONG_CELL = f"a cell is longer than {MAX_CELL_BYTES:,} bytes; shorten it, or close the quote that opens it"
_TEXT = pa.string()
_CUT = "it ends in the middle of a row; copy it again, or end its last line if it is complete"
_SEP_LINE = re.compile(r'"?sep=([\t !#-~])"?[\t;,\s]*', re.IGNORECASE)

Lines = Callable[[int], Iterator[bytes]]
"""Gives a text from its start in blocks of whole lines, each of about the size that it is told."""


def open_delimited(lines: Lines, options: Reading, is_sheet: bool = False) -> RawTable:
    """Find the table in a text. A sheet has been spelled with tabs, and its user counts rows, not lines."""
    opening = list(islice(lines(HEAD_BYTES), 2))
    head = opening[0] if opening else b""
    top = _first_lines(head, HEAD_ROWS + (options.header or 0)) or [""]
    stated = _SEP_LINE.fullmatch(top[0])
    delimiter = "\t" if is_sheet else options.delimiter or (stated[1] if stated else _sniff(top))
    end = multiple_tables.stacked(head, delimiter, options.header)
    if end:
        opening = [head[:end]]
        top = _first_lines(head[:end], len(top))
    rows, starts = _split_rows(["\n", *top[1:]] if stated else top, delimiter)
    above = list(range(len(starts))) if is_sheet else starts
    position = find_table(rows, options, _row_on_line(rows, above, options.header) if options.header else None)
    places = multiple_tables.side_by_side(position, rows, options.table)
    given = [tidy_name(position.names[place]) for place in places]
    names, renamed = distinct_names(given)

    how = [] if is_sheet else [f"delimiter {delimiter!r}"]
    how.append("no header" if position.header is None else f"names on line {above[position.header] + 1}")
    if position.start != (0 if position.header is None else position.header + 1):
        how.append(f"data from line {above[position.start] + 1}")
    between = rows[position.header + 1 : position.start] if position.header is not None else []
    described = [row for row in between if NUMERAL in pattern_of(row)]
    has_values = NUMERAL in position.body.columns or TIME in position.body.columns
    block_bytes = min(BLOCK_BYTES, max(HEAD_BYTES, BLOCK_ROWS * len(top[len(top) // 2])))
    text = _Text(
        chunks=partial(iter, opening) if len(opening) == 1 else partial(lines, block_bytes),
        position=position,
        delimiter=delimiter,
        columns=dict(zip(places, names, strict=True)),
        preamble="".join(top[: starts[position.start]]).encode(),
        header=top[starts[position.header]].encode() if position.header is not None and has_values else b"",
        is_padded=delimiter == " " or f'{delimiter} "' in "".join(top),
        chunk_bytes=max(CHUNK_BYTES, CHUNK_ROWS * len(top[len(top) // 2])),
        kept={word for rules in options.columns.values() for word in rules.keep},
        notes=[f"the row {' '.join(row).strip()[:30]!r} below the names is left out" for row in described],
    )
    shapes = [row for row in position.body.shapes if len(row) == len(position.names)]
    by_place = list(zip(*shapes, strict=True))
    return RawTable(
        blocks=text.blocks,
        how=how,
        traits={",": 0, ";": SEMICOLONS}.get(delimiter, NO_COMMAS),
        renamed=renamed,
        unnamed={name for name, old in zip(names, given, strict=True) if not old},
        sample={name: set(by_place[place]) if shapes else set() for place, name in text.columns.items()},
        notes=text.notes,
    )


def _first_lines(head: bytes, count: int) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(head), "utf-8", newline=""), count))


def _split_rows(lines: list[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """Return the rows, and the number of lines above each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    starts = [0]
    for row in reader:
        rows.append(row)
        starts.append(reader.line_num)
    check_width(max(map(len, rows), default=0))
    if all(map(is_blank, rows)):
        raise InputError("it is empty; export it again")
    return rows, starts


def _row_on_line(rows: list[Row], starts: list[int], line: int) -> int:
    number = next((row for row, end in enumerate(starts[1:]) if end >= line), None)
    if number is None or is_blank(rows[number]):
        raise InputError(f"header is {line}, but that line holds no names; correct the setting")
    return number


def _sniff(lines: list[str]) -> str:
    """Return the delimiter. Sniffer wants it as often on every line, so it is not shown titles and short rows."""
    text = re.sub(r'"[^"]*"', "q", "".join(lines[:40]))
    marks = [mark for mark in DELIMITERS if mark in text]
    if marks == [","] and "," in text[len(text) * 2 // 3 :]:
        return ","
    sample = [line for line in text.splitlines() if line.strip()] or [""]
    typical = sample[len(sample) * 2 // 3]
    marks = [mark for mark in marks if sum(mark in line for line in sample) * 2 >= len(sample)]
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
class _Text:
    chunks: Callable[[], Iterator[bytes]]
    position: TablePosition
    delimiter: str
    columns: dict[int, str]
    """The names of the places to read."""
    preamble: bytes
    header: bytes
    """The line of names, which comes again where exports were joined."""
    is_padded: bool
    """Whether spaces stand between the cells in a way that Arrow does not read."""
    chunk_bytes: int
    kept: set[str]
    notes: list[str]

    @property
    def layout(self) -> tuple[tuple[tuple[int, str], ...], int, str]:
        """What Arrow's reader is told of the table."""
        return tuple(self.columns.items()), len(self.position.names), self.delimiter

    def blocks(self) -> Iterator[Block]:
        chunks = self.chunks()
        last = next(chunks)[len(self.preamble) :]
        for chunk in chunks:
            if len(chunk) < HEAD_BYTES // 64 or self._ends_in_quotes(last):  # a footer or a cell must not be split
                if len(last) > 3 * max(BLOCK_BYTES, MAX_CELL_BYTES):
                    raise InputError(LONG_CELL)
                last += chunk
            else:
                yield TextBlock(self, last)
                last = chunk
        if self._ends_in_quotes(last):
            raise InputError(f"a quote is never closed, or {_CUT}")
        yield TextBlock(self, self._without_footer(last))

    def split(self, block: bytes, plain: PlainColumns) -> pa.Table:
        """Try with the plain columns parsed, then with every cell as text, then with the rows made regular."""
        table = None
        if plain.floats and not self.is_padded:
            table = self.parse(block, plain)  # this fails on any line that is no data
        if table is not None:
            return table if plain.gap else without_blank_rows(table)
        block = self._without_preambles(block)
        table = None if self.is_padded else self.parse(block, PlainColumns())
        if table is None:
            table = self.parse(self._regular(block), PlainColumns())
        if table is None:
            raise InputError("its quotes do not pair up; export it again")
        self._refuse_other_names(table)
        return without_blank_rows(table)

    def parse(self, block: bytes, plain: PlainColumns) -> pa.Table | None:
        """Return None where a row has another length, or a plain column holds something else."""
        has_quotes = b'"' in block
        options = _csv_options(*self.layout, plain, has_quotes, self.chunk_bytes)
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(block or b"\n"), *options)
        except pa.ArrowInvalid:
            return None
        if len(block) > self.chunk_bytes:
            table = table.combine_chunks()
        if plain.floats and (b"n" in block or b"N" in block):  # Arrow reads NaN and inf, which are markers to count
            for name in plain.floats:
                if not np.isfinite(to_numpy(whole(table[name]), np.float64)).all():
                    return None
        for name in set(self.columns.values()) - plain.floats - plain.times if len(block) > MAX_CELL_BYTES else ():
            if (pc.max(pc.binary_length(table[name])).as_py() or 0) > MAX_CELL_BYTES:
                raise InputError(LONG_CELL)
        return table

    def _rows(self, text: bytes) -> Iterator[Row]:
        return csv.reader(io.StringIO(text.decode(), newline=""), delimiter=self.delimiter, skipinitialspace=True)

    def _without_preambles(self, block: bytes) -> bytes:
        """Leave out the titles, names, units and # remarks that come again where exports were joined."""
        if self.header and b"#" in block and self.position.body.columns[0] != WORD:
            block = re.sub(rb"(?<![^\r\n])#(?: |[a-z]+,)[^\r\n]*", b"", block)
        if self.header and self.header in block:
            repeated = set(self.preamble.splitlines())
            block = b"".join(line for line in block.splitlines(True) if line.rstrip(b"\r\n") not in repeated)
        return block

    def _regular(self, block: bytes) -> bytes:
        """Write the rows again, all of one length."""
        width = len(self.position.names)
        written = io.StringIO()
        writer = csv.writer(written, delimiter=self.delimiter)
        padding = 0
        for row in self._rows(block):
            if not is_blank(row[width:]) or padding > MAX_PADDING * len(block) + 100_000:
                raise InputError(
                    f"the row {self.delimiter.join(row)[:60]!r} has {len(row)} cells where the table has {width}; "
                    "correct it, or set delimiter or header if the table was misjudged"
                )
            if not is_blank(row):
                padding += max(0, width - len(row))
                writer.writerow(row[:width] + [""] * (width - len(row)))
        return written.getvalue().encode()

    def _refuse_other_names(self, table: pa.Table) -> None:
        """Refuse a second table, whose columns would otherwise be read under the names of the first."""
        body = self.position.body
        values = [name for place, name in self.columns.items() if body.columns[place : place + 1] in (NUMERAL, TIME)]
        if len(values) < 2 or len(self.columns) < len(self.position.names):
            return
        first, second = (table[name] for name in values[:2])
        are_words = pc.and_(*(pc.match_substring_regex(cells, r"^\s*\pL") for cells in (first, second)))
        for cells in table.filter(pc.and_(are_words, pc.not_equal(first, second)))[:STEADY_ROWS].to_pylist():
            if body.is_names(list(cells.values())):
                raise InputError(
                    f"the row {self.delimiter.join(cells.values())[:60]!r} looks like the names of another table; "
                    "give each table a file, set header to its line, or list its words under missing"
                )

    def _ends_in_quotes(self, block: bytes) -> bool:
        if b'"' not in block or np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')) % 2 == 0:
            return False
        # A quote opens a cell only at its start: the one in `5" pipe` is a letter.
        quoted = rb'"(?<![^\r\n%s]")[^"]*+(?:""[^"]*+)*+("|\Z)' % re.escape(self.delimiter.encode())
        return any(not match[1] for match in re.finditer(quoted, block))

    def _without_footer(self, block: bytes) -> bytes:
        end = len(block)
        notes = []
        for _ in range(FOOTER_ROWS):
            filled = self._filled_end(block, end)
            start = block.rfind(b"\n", 0, filled) + 1
            start = block.rfind(b"\r", start, filled) + 1 or start
            line = block[start:end]
            row = [] if line.count(b'"') % 2 else next(self._rows(line), [])
            if is_blank(row):
                break
            apart = len(block[self._filled_end(block, start) : start].splitlines()) > 1
            if not self.position.body.is_footer(row, apart, partial(self._is_category, block, start)):
                if b"\n" not in line and b"\r" not in line and self._looks_cut(row, block[:start]):
                    raise InputError(_CUT)
                break
            notes.append(f"the closing row {' '.join(row).strip()[:30]!r} is left out")
            end = start
        if end == 0:  # a table of nothing but totals is a table of statistics
            return block
        self.notes.extend(note for note in notes if note not in self.notes)
        return block[:end]

    def _is_category(self, block: bytes, end: int, word: str) -> bool:
        """Tell whether a word such as Max is also a cell of a text column further up."""
        if word in self.kept or WORD not in self.position.body.columns:
            return word in self.kept
        edge = rb'[^\r\n" %s]' % re.escape(self.delimiter.encode())
        cell = re.compile(rb"(?<!%s)%s(?!%s)" % (edge, re.escape(word.encode()), edge))
        everywhere = sum(len(cell.findall(chunk)) for chunk in self.chunks() if word.encode() in chunk)
        return everywhere > len(cell.findall(self.preamble)) + len(cell.findall(block, end))

    def _looks_cut(self, row: Row, before: bytes) -> bool:
        """Tell whether a last row without a line end lacks cells, or the end that its last cell has in rows above."""
        lines = before[-(1 << 20) :].splitlines()[1:][-STEADY_ROWS:]
        rows = [cells for line in lines for cells in self._rows(line) if cells]
        named = len(pattern_of(self.position.names).rstrip() or self.position.body.columns)
        if len(row) < min(named, max(map(len, rows), default=named)):
            return True
        above = [grammar.row_shapes(cells)[-1] for cells in rows if len(cells) == len(row)]
        last = grammar.row_shapes(row)[-1]
        return len(above) == STEADY_ROWS and all(shape != last and shape.startswith(last) for shape in above)

    def _filled_end(self, block: bytes, end: int) -> int:
        """Return where the last cell with anything in it ends, before `end`."""
        return len(block[:end].rstrip(b' \t\r\n"' + self.delimiter.encode()))


@dataclass(frozen=True)
class TextBlock:
    """Whole rows of a text."""

    text: _Text
    content: bytes

    def __call__(self, plain: PlainColumns) -> pa.Table:
        return self.text.split(self.content, plain)


@lru_cache(16)
def _csv_options(
    columns: tuple[tuple[int, str], ...],
    width: int,
    delimiter: str,
    plain: PlainColumns,
    has_quotes: bool,
    chunk_bytes: int,
) -> tuple[object, ...]:
    names = dict(columns)
    types = dict.fromkeys(names.values(), _TEXT) | dict.fromkeys(plain.floats, pa.float64())
    types |= dict.fromkeys(plain.times, pa.timestamp("us"))
    all_names = [names.get(place, "") for place in range(width)]
    return (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=chunk_bytes, column_names=all_names),
        pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"', newlines_in_values=has_quotes),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=[plain.gap],
            decimal_point=plain.decimal,
        ),
    )


def without_blank_rows(table: pa.Table) -> pa.Table:
    if any(cells.type != _TEXT and not cells.null_count for cells in table.itercolumns()):
        return table
    blank = np.ones(len(table), bool)
    for cells in map(whole, table.itercolumns()):
        if cells.type == _TEXT:
            blank &= to_numpy(pc.binary_length(pc.utf8_trim_whitespace(cells)), np.int32) == 0
        else:
            blank &= ~is_valid(cells)
        if not blank.any():
            return table
    return table.filter(from_numpy(~blank, pa.bool_()))
