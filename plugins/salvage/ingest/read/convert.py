"""Blocks of cells into typed tables.

Columns take their form from the first block. Every later cell is checked against it, and where one does not fit, the
file is read again with what all its cells have shown. So no value is lost to sampling, and memory stays at a few
blocks.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from salvage.core.arrays import whole
from salvage.core.tables import is_text, value_type
from salvage.errors import InputError
from salvage.ingest.read import times, wincc, zones
from salvage.ingest.read.cells import TextCells, TypedCells
from salvage.ingest.read.evidence import TEXT, Evidence, Form, Rules, Tally
from salvage.ingest.read.infer_types import Conventions, check_time
from salvage.ingest.read.shapes import DECIMAL_MARKS, NUMBER, UNPLAIN
from salvage.ingest.read.source import Block, Decimals, Source
from salvage.settings.reading import Reading

MOST_THREADS = 4
EARLY_BLOCKS = 32
"""A first pass that meets a misfit this early starts again at once. Otherwise it reads on, to meet all others too."""

Columns = dict[str, TextCells | TypedCells]


class _Piece(NamedTuple):
    evidence: dict[str, Evidence]
    tallies: dict[str, Tally]
    table: pa.Table | None
    """None where a cell does not fit its column's form."""


class Converter:
    def __init__(self, source: Source, options: Reading) -> None:
        self.source, self.options = source, options
        self.evidence: dict[str, Evidence] = {}
        self.forms: dict[str, Form | None] = {}
        """None for a column that is left out."""
        self.tallies: dict[str, Tally] = {}
        self.rows = self.passes = 0
        self.settled = False
        self._types: dict[str, pa.DataType] = {}
        self._rules = cache(partial(Rules.of, options=options))

    def tables(self) -> Iterator[pa.Table]:
        """One pass over the file. What it gave is to be thrown away unless `settled` is true afterwards."""
        tables = self._pass()
        return zones.localized(tables, self.options.timezone, self.options.time) if self.options.timezone else tables

    @property
    def conventions(self) -> Conventions:
        return Conventions.of(self.evidence, self.options, self.source)

    def changed_any(self) -> bool:
        """Whether the columns of a typed source have lost a cell to a marker, or taken another type."""
        retyped = any(
            holds_text(self._types[name]) and form and form.type != TEXT.type for name, form in self.forms.items()
        )
        return retyped or any(tally.markers for tally in self.tallies.values())

    def _pass(self) -> Iterator[pa.Table]:
        self.tallies, self.rows, self.passes, fits = defaultdict(Tally), 0, self.passes + 1, True
        blocks = iter(self.source.blocks())
        columns = self._columns(next(blocks))
        self._learn(_evidence(columns))
        known, conventions = self.evidence, self.conventions
        self.forms, doubt = self._decide_all()
        first = self._convert(columns)
        columns.clear()
        if not doubt:
            check_time(self.forms, known, self.options.time)
        later = _ahead(partial(self._piece, block, known, conventions) for block in blocks)
        for number, piece in enumerate(chain([first], later)):
            self._learn(piece.evidence if number else {})
            if piece.table is None and self.passes == 1 and number < EARLY_BLOCKS:
                return
            fits = fits and piece.table is not None
            if fits and piece.table is not None:
                self.rows += len(piece.table)
                for name, tally in piece.tallies.items():
                    self.tallies[name].add(tally)
                yield piece.table
        forms, doubt = (self.forms, doubt) if self.evidence == known else self._decide_all()
        if doubt:
            raise doubt
        self.settled = fits and self.forms == forms

    def _piece(self, block: Block, known: dict[str, Evidence], conventions: Conventions) -> _Piece:
        columns = self._columns(block)
        for name, cells in columns.items():
            seen = known[name].join(cells.evidence) if name in known else None
            if seen is None or (seen != known[name] and self._decide(name, seen, conventions)[0] != self.forms[name]):
                return _Piece(_evidence(columns), {}, None)
        return self._convert(columns)

    def _columns(self, block: Block) -> Columns:
        table, decimals, unmarked = block(self._permit)
        columns: Columns = {}
        for name, cells in zip(table.column_names, map(whole, table.columns), strict=True):
            self._types[name] = kind = cells.type
            if holds_text(kind):
                text = cells if kind == TEXT.type else cells.cast(TEXT.type)
                columns[name] = TextCells(text, self._rules(name), trim=not self.source.typed)
            else:
                columns[name] = TypedCells(cells, self._rules(name), decimals, name in unmarked)
        wincc.settle_dates(columns)
        return columns

    def _permit(self, names: set[str], decimals: Decimals) -> set[str]:
        mark, unseen, gaps = DECIMAL_MARKS[decimals.mark], Evidence(), {decimals.gap}
        odd = UNPLAIN[mark]

        def is_plain(seen: Evidence, rules: Rules) -> bool:
            unruled = not (rules.as_text or rules.time_format or rules.keep)
            return bool(unruled and seen.every & rules.marks & mark and not seen.some & odd and seen.gaps <= gaps)

        return {name for name in names if is_plain(self.evidence.get(name, unseen), self._rules(name))}

    def _convert(self, columns: Columns) -> _Piece:
        rows = len(next(iter(columns.values())).values) if columns else 0
        arrays, tallies = {}, {}
        for name, form in self.forms.items():
            if form is not None:
                arrays[name], tally = (
                    columns[name].convert(form) if name in columns else (pa.nulls(rows, form.type), None)
                )
                if tally is not None:
                    tallies[name] = tally
        if len(pair := self.options.time) == 2 and pair[0] in arrays and pair[1] in arrays:
            arrays[pair[0]], arrays[pair[1]] = times.carry_end_of_day(arrays[pair[0]], arrays[pair[1]])
        return _Piece(_evidence(columns), tallies, pa.Table.from_arrays(list(arrays.values()), list(arrays)))

    def _learn(self, evidence: dict[str, Evidence]) -> None:
        known = self.evidence  # is replaced, not changed, since other threads read it
        self.evidence = known | {name: known.get(name, seen).join(seen) for name, seen in evidence.items()}

    def _decide_all(self) -> tuple[dict[str, Form | None], InputError | None]:
        conventions = self.conventions
        decided = {name: self._decide(name, seen, conventions) for name, seen in self.evidence.items()}
        doubts = (doubt for _, doubt in decided.values() if doubt)
        return {name: form for name, (form, _) in decided.items()}, next(doubts, None)

    def _decide(self, name: str, seen: Evidence, conventions: Conventions) -> tuple[Form | None, InputError | None]:
        if name in self.source.unnamed and not seen.filled:
            return None, None
        if self.source.typed and not holds_text(self._types[name]):
            return Form(self._types[name]), None
        if self.source.typed and name not in self.options.time and not (seen.filled and seen.every & NUMBER):
            return seen.text_form, None
        return conventions.decide(name, seen)


def holds_text(kind: pa.DataType) -> bool:
    return kind != pa.float64() and is_text(value_type(kind))


def _evidence(columns: Columns) -> dict[str, Evidence]:
    return {name: cells.evidence for name, cells in columns.items()}


def _ahead(jobs: Iterable[Callable[[], _Piece]]) -> Iterator[_Piece]:
    """Run a few jobs ahead on threads, and give their results in order."""
    threads = min(pa.cpu_count(), MOST_THREADS)
    waiting: deque[Future[_Piece]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            waiting.append(pool.submit(job))
            if len(waiting) > threads + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
