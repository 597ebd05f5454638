"""One block of delimited lines into columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from salvage.core.arrays import from_numpy, is_valid, text_buffers, to_numpy, whole
from salvage.errors import InputError
from salvage.ingest.read import limits
from salvage.ingest.read.find_table import Row, is_blank
from salvage.ingest.read.scanning import scan
from salvage.ingest.read.shapes import DECIMAL_MARKS, GAP, NUMBER, UNPLAIN, Trait, row_shapes, traits
from salvage.ingest.read.source import Decimals, Permit, Rows

_SAMPLE_ROWS = 6
_LINE = re.compile(rb"[\r\n]+([^\r\n]*)[\r\n]")


class _Sample(NamedTuple):
    """What a few rows of a block suggest. The parsers check every cell."""

    decimals: Decimals
    plain: set[str]
    """The columns with only plain numbers and gaps."""
    marked: set[str]
    """The columns with a decimal mark."""


@dataclass
class Splitter:
    delimiter: str
    width: int
    columns: dict[int, str]
    """The names of the places to read."""
    loose: bool
    """Whether spaces stand between the cells in a way that Arrow does not read."""
    large: bool
    """Whether the file repays loading the compiled scanner."""
    how: list[str] = field(default_factory=list)

    def rows(self, text: bytes) -> Iterator[Row]:
        return csv.reader(io.StringIO(text.decode(), newline=""), delimiter=self.delimiter, skipinitialspace=True)

    def note(self, remark: str) -> None:
        if remark not in self.how:
            self.how.append(remark)

    def split(self, block: bytes, permit: Permit) -> Rows:
        """Try the fast ways, then with every cell as text, then with the rows made regular."""
        if not self.loose and (sample := self._sample(block)):
            decimals = sample.decimals
            numbers = permit(sample.plain, decimals)
            rows = self._scan(block, numbers, decimals) if self.large and numbers else None
            if rows is None and (marked := numbers & sample.marked):
                table = self._parse(block, marked, decimals)
                rows = None if table is None else Rows(table, decimals)
            if rows is not None:
                return rows if decimals.gap else rows._replace(table=_without_blank_rows(rows.table))
        table = None if self.loose else self._parse(block, set(), Decimals())
        if table is None and (table := self._parse(self._regular(block), set(), Decimals())) is None:
            raise InputError("its quotes do not pair up; export it again")
        return Rows(_without_blank_rows(table))

    def _sample(self, block: bytes) -> _Sample | None:
        lines = (_LINE.search(block, len(block) * number // _SAMPLE_ROWS) for number in range(_SAMPLE_ROWS))
        rows = [row_shapes(row) for line in lines if line for row in self.rows(line[1]) if len(row) == self.width]
        counts = Counter(chain.from_iterable(rows))
        found = {shape: traits(shape) for shape in counts}
        marks = [mark for mark in ".," if any(trait & NUMBER == DECIMAL_MARKS[mark] for trait in found.values())]
        if not marks and (
            self.delimiter == "," or not any(trait & NUMBER and not trait & Trait.BARE for trait in found.values())
        ):
            marks = ["."]
        if len(marks) != 1 or not rows or marks[0] == self.delimiter:
            return None
        gaps = [shape for shape in counts if found[shape] & GAP and "9" not in shape]
        decimals = Decimals(marks[0], max(gaps, key=counts.__getitem__, default=""))
        mark = DECIMAL_MARKS[decimals.mark]
        plain = {shape for shape, trait in found.items() if trait & mark and not trait & UNPLAIN[mark]}
        marked = {shape for shape in plain if decimals.mark in shape}
        cells = list(zip(*rows, strict=True))
        plain.add(decimals.gap)
        return _Sample(
            decimals,
            {name for place, name in self.columns.items() if plain.issuperset(cells[place])},
            {name for place, name in self.columns.items() if not marked.isdisjoint(cells[place])},
        )

    def _scan(self, block: bytes, numbers: set[str], decimals: Decimals) -> Rows | None:
        wanted = [self.columns.get(place) in numbers for place in range(self.width)]
        if (scanned := scan(block, self.delimiter, wanted, decimals)) is None:
            return None
        names = [name for name in self.columns.values() if name in numbers]
        columns = dict(zip(names, scanned.numbers, strict=True))
        if len(names) < len(self.columns):
            left = [place for place in range(self.width) if not wanted[place]]
            kept = {new: self.columns[place] for new, place in enumerate(left) if place in self.columns}
            text = replace(self, width=len(left) + 1, columns=kept)._parse(scanned.rest, set(), decimals)
            if text is None:
                return None
            columns |= zip(text.column_names, text.columns, strict=True)
        table = pa.Table.from_arrays([columns[name] for name in self.columns.values()], list(self.columns.values()))
        return Rows(table, decimals, frozenset(compress(names, ~scanned.marked)))

    def _parse(self, block: bytes, parsed: set[str], decimals: Decimals) -> pa.Table | None:
        """None where a row has another length, or a column to be parsed holds something else."""
        number, text = pa.float64(), pa.string()
        types = {str(place): number if name in parsed else text for place, name in self.columns.items()}
        places = list(map(str, range(self.width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block or b"\n"),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=places),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=b'"' in block),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=[decimals.gap],
                    decimal_point=decimals.mark,
                ),
            )
        except pa.ArrowInvalid:
            return None
        for cells in map(whole, table.columns):
            if cells.type == text:
                if np.diff(text_buffers(cells)[0]).max(initial=0) > limits.CELL_BYTES:
                    raise InputError(limits.LONG_CELL)
            elif not np.isfinite(to_numpy(cells, np.float64)).all():  # Arrow reads NaN and inf, which are markers
                return None
        return table.rename_columns(list(self.columns.values()))

    def _regular(self, block: bytes) -> bytes:
        """The rows written again, all of one length."""
        written = io.StringIO()
        writer = csv.writer(written, delimiter=self.delimiter)
        padding = 0
        for row in self.rows(block):
            if not is_blank(row[self.width :]) or padding > 20 * len(block) + 100_000:
                raise InputError(
                    f"the row {self.delimiter.join(row)[:60]!r} has {len(row)} cells where the table has {self.width}; "
                    "correct it, or set delimiter or header if the table was misjudged"
                )
            if not is_blank(row):
                padding += max(0, self.width - len(row))
                writer.writerow(row[: self.width] + [""] * (self.width - len(row)))
        if padding:
            self.note("short rows end in missing cells")
        return written.getvalue().encode()


def _without_blank_rows(table: pa.Table) -> pa.Table:
    rows = np.arange(len(table))
    for cells in map(whole, table.itercolumns()):
        if not len(rows):
            return table
        if len(rows) < len(table):
            cells = cells.take(from_numpy(rows, pa.int64()))
        if cells.type == pa.string():
            rows = rows[(np.diff(text_buffers(cells)[0]) == 0) | to_numpy(pc.utf8_is_space(cells), np.bool_)]
        else:
            rows = rows[~is_valid(cells)]
    kept = np.ones(len(table), bool)
    kept[rows] = False
    return table.filter(from_numpy(kept, pa.bool_())) if len(rows) else table
