"""The greedy maximizer of Escobar, Arinez, Macias and Morales-Menendez, "Learning with Missing Data"."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel_unless_small, popcount
from salvage.core.mask import Bits, pack
from salvage.core.tables import Integers, Table, named_columns, observed, plain
from salvage.maximizer.packing import mask_of
from salvage.settings.keywords import checked_keywords

if TYPE_CHECKING:
    import pandas as pd

_CHOSEN = -1
_BLOCK = 64  # columns that vector instructions can rule out together


@dataclass(frozen=True, repr=False)
class Greedy:
    """Every output of the paper, whose names are given in capitals. Lists hold step k at [k - 1]."""

    order: list[Any]
    """Order: the columns as chosen."""
    rows: list[int]
    """RSC: the rows that survive each step."""
    table_rows: int
    _table: Any = field(compare=False)

    def __repr__(self) -> str:
        return f"<Greedy order of {len(self.order):,} columns: at best {max(self.cells, default=0):,} cells>"

    @property
    def row_shares(self) -> list[float]:
        """PRSC: `rows` as shares of the table's rows."""
        return [rows / max(1, self.table_rows) for rows in self.rows]

    @property
    def cells(self) -> list[int]:
        """CRSC: the complete cells after each step."""
        return [width * rows for width, rows in enumerate(self.rows, start=1)]

    @property
    def cell_shares(self) -> list[float]:
        """PCRSC: `cells` as shares of the table's cells."""
        return [cells / max(1, self.table_rows * len(self.order)) for cells in self.cells]

    @property
    def total(self) -> int:
        """TRS: the sum of `rows`."""
        return sum(self.rows)

    @property
    def total_share(self) -> float:
        """PTRS: `total` as a share of the table's cells."""
        return self.total / max(1, self.table_rows * len(self.order))

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each step: the `width` reached, the `column` chosen, and the `rows` and `cells` left."""
        import pandas as pd

        widths = range(1, len(self.order) + 1)
        return pd.DataFrame({"width": widths, "column": self.order, "rows": self.rows, "cells": self.cells})

    def permuted(self) -> pa.Table:
        """PermutedMatrix: column i holds the i-th chosen column's values in the rows surviving step i, then nulls."""
        columns = named_columns(self._table)
        surviving = pa.array(np.ones(self.table_rows, bool))
        permuted = []
        for name in self.order:
            column = plain(columns[name])
            surviving = pc.and_(surviving, observed(column))
            kept = pa.chunked_array(pc.filter(column, surviving))
            permuted.append(pa.chunked_array([*kept.chunks, pa.nulls(self.table_rows - len(kept), kept.type)]))
        return pa.table(permuted, names=[str(name) for name in self.order])


@checked_keywords
def greedy(table: Table) -> Greedy:
    """Run the published algorithm on a pandas, Arrow or Polars table, or a 2-D array.

    Each step chooses the column with the fewest missing cells in the surviving rows, and deletes the rows where it is
    missing. A tie goes to the column with the most associated empties, which are the missing cells of the rows that it
    would delete, and then to the leftmost.

    Example:
        >>> import pandas as pd
        >>> result = greedy(pd.DataFrame({"a": [1, None, None], "b": [1, 2, 3], "c": [1, 2, None]}))
        >>> result.order, result.rows
        (['b', 'c', 'a'], [3, 2, 1])
    """
    mask = mask_of(table)
    order, rows = greedy_order(mask.bits, np.ones(mask.bits.shape[1], np.int64), pack(np.ones(mask.rows, bool)))
    return Greedy([mask.names[column] for column in order.tolist()], rows.tolist(), mask.rows, table)


class _State(NamedTuple):
    observed: Bits
    """Shape (words, columns), so that a step reads only the words in which it deletes rows."""
    multiplicity: Integers
    surviving: Bits
    cells: Integers
    """Each column's observed cells in the surviving rows. Negative once the column is chosen."""
    ties: Integers
    empties: Integers
    """Each column's associated empties, when they were last counted."""
    gaps_when_counted: Integers
    """A column's empties change only when its number of gaps does, so they are counted again only then."""
    row_empties: NDArray[np.int32]
    """Each row's missing cells, or 0 until they are needed."""


def greedy_order(bits: Bits, multiplicity: Integers, start: Bits) -> tuple[Integers, Integers]:
    """Return the columns as chosen and the rows left after each, starting from the rows `start`.

    A bit of word w stands for `multiplicity[w]` rows.
    """
    columns = len(bits)
    state = _State(
        observed=np.ascontiguousarray(bits.T),
        multiplicity=multiplicity,
        surviving=start.copy(),
        cells=np.zeros(columns, np.int64),
        ties=np.zeros(columns + 1, np.int64),
        empties=np.zeros(columns, np.int64),
        gaps_when_counted=np.zeros(columns, np.int64),
        row_empties=np.zeros(64 * len(start), np.int32),
    )
    order = np.zeros(columns, np.int64)
    rows = np.zeros(columns, np.int64)
    _choose_columns(state, order, rows)
    return order, rows


def _greedy_work(state: _State, *_: object) -> float:
    return len(state.cells) ** 2 + 100 * state.observed.size


@kernel_unless_small(_greedy_work)
def _choose_columns(state: _State, order: Integers, rows: Integers) -> None:
    cells = state.cells
    surviving = state.surviving
    rows_left = 0
    for word in range(len(surviving)):
        rows_left += _add_rows(state, word, surviving[word], state.multiplicity[word])
    step = 0
    while step < len(cells):
        tie_count = _find_largest(cells, state.ties)
        ties = state.ties[:tie_count]
        gaps = rows_left - cells[ties[0]]
        if gaps > 0:
            chosen = ties[0] if tie_count == 1 else _most_empties(state, ties, gaps)
            for word in range(len(surviving)):
                deleted = surviving[word] & ~state.observed[word, chosen]
                if deleted:
                    rows_left += _add_rows(state, word, deleted, -state.multiplicity[word])
                    surviving[word] &= ~deleted
            ties[0] = chosen
            ties = ties[:1]
        # Columns without gaps delete no row and have no empties, so they all follow each other from left to right.
        for column in ties:
            order[step] = column
            rows[step] = rows_left
            cells[column] = _CHOSEN
            step += 1


@helper
def _find_largest(values: Integers, positions: Integers) -> int:
    """Write the positions of the largest value, and return their number."""
    largest = _CHOSEN
    for position in range(len(values)):
        largest = max(largest, values[position])
    count = 0
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        matches = 0
        for offset in range(len(block)):
            matches += block[offset] == largest
        if matches:
            for offset in range(len(block)):
                positions[count] = start + offset
                count += block[offset] == largest
    return count


@helper
def _add_rows(state: _State, word: int, rows: np.uint64, multiplicity: int) -> int:
    """Add these rows of one word to every column's cells, or subtract them. Return the change in rows."""
    cells = state.cells
    observed = state.observed[word]
    for column in range(len(cells)):
        cells[column] += multiplicity * popcount(observed[column] & rows)
    return multiplicity * popcount(rows)


@helper
def _most_empties(state: _State, ties: Integers, gaps: int) -> int:
    """Return the first of the tied columns that has the most associated empties. Each has this many gaps."""
    chosen = ties[0]
    for column in ties:
        if state.gaps_when_counted[column] != gaps:
            state.empties[column] = _count_empties(state, column)
            state.gaps_when_counted[column] = gaps
        if state.empties[column] > state.empties[chosen]:
            chosen = column
    return chosen


@helper
def _count_empties(state: _State, column: int) -> int:
    """Count the missing cells of the surviving rows in which this column is missing."""
    total = 0
    for word in range(len(state.surviving)):
        observed = state.observed[word]
        gaps = state.surviving[word] & ~observed[column]
        while gaps:
            other_gaps = gaps & (gaps - ONE)
            bit = gaps ^ other_gaps
            row = word * 64 + popcount(bit - ONE)
            if state.row_empties[row] == 0:
                missing = 0
                for other in range(len(observed)):
                    missing += not observed[other] & bit
                state.row_empties[row] = missing
            total += state.multiplicity[word] * state.row_empties[row]
            gaps = other_gaps
    return total
