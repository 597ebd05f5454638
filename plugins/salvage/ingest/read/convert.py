"""A file's blocks into typed tables.

Columns take their form from the first block, while every cell adds to the evidence. Where the whole evidence gives
other forms, the file is converted once more. So no value is lost to sampling, and memory stays at a few blocks.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from statistics import mode
from typing import TypeVar

import pyarrow as pa
from pydantic import Field

from salvage.core import grammar
from salvage.core.records import Record
from salvage.errors import InputError
from salvage.ingest.discover.listing import printable
from salvage.ingest.read import zones
from salvage.ingest.read.block_cells import BlockCells
from salvage.ingest.read.evidence import STATUS, STORED_ZONE, Evidence, Form, RulesByColumn, join_columns
from salvage.ingest.read.infer_types import FLOAT, Ambiguous, describe, infer_forms, narrow, unlisted_words
from salvage.ingest.read.raw_table import Block, PlainColumns, RawTable
from salvage.ingest.results import Counts, add_counts

MOST_THREADS = 4
"""Each takes memory, so a large machine's cores are not all used."""
TIMESTAMP = Form("timestamp")
_PIECES_TO_JOIN = 16
_ISO = re.compile(r"9999-99-99[T ]99:99(:99(\.9{1,6})?)?")

T = TypeVar("T")


class FileReading(Record):
    """How a file was read."""

    how: str = ""
    notes: list[str] = Field(default_factory=list)
    markers: Counts = Field(default_factory=dict)
    """By column, the cells that each marker, stray word or gap code took."""
    words: Counts = Field(default_factory=dict)
    """By column, the unlisted words that keep it from being numbers or dates, and their cells."""
    renamed: dict[str, str] = Field(default_factory=dict)
    """By new name, the name in the file."""
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    forms: dict[str, Form] = Field(default_factory=dict)
    """Of the columns that are not plain floats."""
    doubts: dict[str, str] = Field(default_factory=dict)
    """By column, the refusal that is due unless other files settle how it is read."""

    def states_zone(self, name: str) -> bool:
        """Tell whether a column's times are instants in the file, whatever `timezone` says."""
        is_stored = name in self.evidence and self.evidence[name].some & STORED_ZONE
        return bool(is_stored) or self.forms.get(name, FLOAT).kind == "instant"


def threads() -> int:
    return min(pa.cpu_count(), MOST_THREADS)


class Converter:
    """Converts one file: `survey`, `decide`, then `convert`, which takes the first two steps if the caller has not.

    `fixed` has the forms that the file's feed has decided otherwise than the file would alone.
    """

    def __init__(self, raw: RawTable, rules: RulesByColumn, fixed: Mapping[str, Form]) -> None:
        self.raw = raw
        self.rules = rules
        self.options = rules.options
        self.fixed = fixed
        self.forms = dict(fixed)
        self.shapes = dict(raw.sample)
        self.decimal = self._proved_decimal()
        self.blocks = iter(raw.blocks())
        self.block = next(self.blocks)
        self.plain = self._plain_columns()
        self.converted: list[tuple[BlockCells, pa.Table]] = []

    def survey(self, table: pa.Table | None = None) -> None:
        """Look at the first block. A caller that has split it already, as `plain` says, gives its `table`."""
        table = self.block(self.plain) if table is None else table
        self.first = BlockCells(table, self.rules, self.raw.traits, self.plain)

    def decide(self) -> None:
        self._decide(self.first.evidence)
        self.converted.append((self.first, self.first.convert(self.forms)))
        del self.first, self.block

    def convert(self, write: Callable[[Iterator[pa.Table]], T]) -> tuple[T, FileReading]:
        """Hand the tables to `write` and return its result. It is called again if a late cell changes a form."""
        if not self.converted:
            self.survey()
            self.decide()
        result = write(self._localized())
        used = self.forms
        if len(self.pieces) > 1:
            self._decide(join_columns(self.pieces))
        for doubt in self.doubts.values():
            if not isinstance(doubt, Ambiguous):
                raise doubt
        if self.forms != used and self.forms != {name: self._narrowed(name, form) for name, form in used.items()}:
            self.blocks = iter(self.raw.blocks())
            result = write(self._localized())
        return result, self._reading()

    def _reading(self) -> FileReading:
        content = self.raw.content
        zone = [f"times in {self.options.timezone}"] if self.options.timezone else []
        forms = {name: form for name, form in self.forms.items() if form != FLOAT}
        texts = [name for name, form in forms.items() if form.kind in ("text", "mixed")]
        how = [*(content.how if content else []), *self.raw.how, *describe(self.forms, self.evidence), *zone]
        reading = FileReading(
            how=printable(", ".join(how)),
            notes=self.raw.notes + (content.notes if content else []),
            markers=self.markers,
            words={name: dict(self.evidence[name].words) for name in texts if unlisted_words(self.evidence[name])},
            renamed=self.raw.renamed,
            doubts={name: str(doubt) for name, doubt in self.doubts.items()},
        )
        # Validating these two would take longer than finding them.
        return reading.model_copy(update={"evidence": self.evidence, "forms": forms})

    def _localized(self) -> Iterator[pa.Table]:
        zone = self.options.timezone
        return zones.localized(self._tables(), zone, self.options.time) if zone else self._tables()

    def _tables(self) -> Iterator[pa.Table]:
        self.markers: Counts = {}
        self.pieces: list[dict[str, Evidence]] = []
        for cells, table in self._blocks():
            if len(self.pieces) > _PIECES_TO_JOIN:
                self.pieces = [join_columns(self.pieces)]
            self.pieces.append(cells.evidence)
            add_counts(self.markers, {name: counts for name, counts in cells.markers.items() if counts})
            for name, shapes in cells.shapes() if self.decimal else ():
                self.shapes[name] = self.shapes[name] | shapes
            yield table

    def _blocks(self) -> Iterator[tuple[BlockCells, pa.Table]]:
        """Convert a few blocks ahead on threads, and yield them in order."""
        is_first_pass = bool(self.converted)
        if is_first_pass:
            yield self.converted.pop()
        second = next(self.blocks, None)
        if second is None:
            return
        if is_first_pass and self.decimal:  # a sensor that is out so far will most likely come back like the others
            out = [name for name, form in self.forms.items() if form == FLOAT and not self.evidence[name].values]
            self.forms |= {name: Form("float", self.decimal) for name in out if name not in self.fixed}
        ahead: deque[Future[tuple[BlockCells, pa.Table]]] = deque()
        with ThreadPoolExecutor(threads()) as pool:
            for block in chain([second], self.blocks):
                ahead.append(pool.submit(self._convert, block, self._plain_columns()))
                if len(ahead) > 2 * threads():  # enough to keep them busy while a row group is written
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _convert(self, block: Block, plain: PlainColumns) -> tuple[BlockCells, pa.Table]:
        cells = BlockCells(block(plain), self.rules, self.raw.traits, plain)
        return cells, cells.convert(self.forms)

    def _decide(self, evidence: dict[str, Evidence]) -> None:
        decisions = infer_forms(evidence, self.options)
        self.evidence = evidence
        self.doubts: dict[str, InputError] = {
            name: doubt for name, (_, doubt) in decisions.items() if doubt and name not in self.fixed
        }
        self.forms = {name: narrow(form, evidence[name]) for name, (form, _) in decisions.items()}
        for name in self.raw.unnamed & self.forms.keys():
            if not evidence[name].some & (grammar.VALUE | grammar.WORD | grammar.MARKER | STATUS):
                self.forms[name] = Form("omitted")
        self.forms.update(self.fixed)

    def _narrowed(self, name: str, form: Form) -> Form:
        """A column that has stayed empty reads the same with either decimal mark."""
        return FLOAT if form.kind == "float" and not self.evidence[name].values else form

    def _proved_decimal(self) -> str:
        """Return the decimal mark that the sample proves, or nothing."""
        found = {grammar.traits(shape) & grammar.NUMBER for shape in set().union(*self.shapes.values())}
        marks = "".join(mark for mark in ".," if grammar.MARKS[mark] in found)
        if not self.raw.traits:  # between commas, the point needs no proof
            marks = "" if "," in marks else "."
        return marks if len(marks) == 1 and self.options.decimal in (None, marks) else ""

    def _plain_columns(self) -> PlainColumns:
        """Return the columns in which only plain decimals or times, and one kind of gap, have been seen so far."""
        if not self.decimal:
            return PlainColumns()
        found = {shape: grammar.traits(shape) for shape in set().union(*self.shapes.values())}
        odd = grammar.HAS_MARK[grammar.OTHER_MARK[self.decimal]] | grammar.DECORATED
        plain = {shape for shape, bits in found.items() if bits & grammar.MARKS[self.decimal] and not bits & odd}
        decimals = {shape for shape in plain if self.decimal in shape}
        gaps = {shape for shape, bits in found.items() if bits & grammar.GAP and "9" not in shape}
        others = {name: shapes - plain for name, shapes in self.shapes.items()}
        gap = mode(sorted(shape for shapes in others.values() if shapes <= gaps for shape in shapes) or [""])
        wanted = Form("float", self.decimal)
        floats = [name for name, shapes in self.shapes.items() if others[name] <= {gap} and shapes & decimals]
        floats = [name for name in floats if self.forms.get(name, wanted)[:2] == wanted[:2]]
        floats = [name for name in floats if name not in self.options.time]
        iso = {shape for shape, bits in found.items() if bits & grammar.HAS_TIME and _ISO.fullmatch(shape)}
        times = [name for name, shapes in self.shapes.items() if shapes and shapes <= iso]
        times = [name for name in times if self.forms.get(name, TIMESTAMP) == TIMESTAMP]
        times = [name for name in times if not (self.rules[name].time_format or name in self.options.time[1:])]
        times = [name for name in times if iso.isdisjoint(grammar.row_shapes(list(self.rules[name].missing)))]
        as_text = self.rules.as_text
        return PlainColumns(frozenset(floats) - as_text, frozenset(times) - as_text, self.decimal, gap)
