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
from salvage.maximizer.packing import mask_of, names_at
from salvage.maximizer.problem import lowest_bit
from salvage.settings.keywords import checked_keywords

if TYPE_CHECKING:
    import pandas as pd

# A column's key is its gaps times `_GAP`, plus a remainder that breaks ties. The lowest key is chosen.
_GAP = 1 << 24
_NOT_COUNTED = 0  # a remainder; otherwise it falls as the associated empties rise
_VERY_MANY = 1  # the remainder for more empties than it can tell apart
_CHOSEN = 1 << 62
_BLOCK = 64  # columns that vector instructions compare together, for a word of results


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
    return Greedy(names_at(mask, order), rows.tolist(), mask.rows, table)


class _State(NamedTuple):
    observed: Bits
    """Shape (words, columns), so that a step reads only the words in which it deletes rows."""
    multiplicity: Integers
    surviving: Bits
    keys: Integers
    """For each column. Its empties are counted only when it ties, and stay right until its gaps change."""
    row_empties: NDArray[np.int32]
    """Each row's missing cells plus 1, or 0 until they are needed."""


def greedy_order(bits: Bits, multiplicity: Integers, start: Bits) -> tuple[Integers, Integers]:
    """Return the columns as chosen and the rows left after each, starting from the rows `start`.

    A bit of word w stands for `multiplicity[w]` rows.
    """
    columns = len(bits)
    state = _State(
        observed=np.ascontiguousarray(bits.T),
        multiplicity=multiplicity,
        surviving=start.copy(),
        keys=np.zeros(columns, np.int64),
        row_empties=np.zeros(64 * len(start), np.int32),
    )
    order = np.zeros(columns, np.int64)
    rows = np.zeros(columns, np.int64)
    _choose_columns(state, order, rows)
    return order, rows


def _greedy_work(state: _State, *_: object) -> float:
    return len(state.keys) ** 2 + 100 * state.observed.size


@kernel_unless_small(_greedy_work)
def _choose_columns(state: _State, order: Integers, rows: Integers) -> None:
    keys = state.keys
    surviving = state.surviving
    rows_left = 0
    for word in range(len(surviving)):
        rows_left += _add_rows(state, word, surviving[word], state.multiplicity[word])
    step = 0
    while True:
        fewest_gaps = _lowest_with_gaps(keys) // _GAP
        limit = (fewest_gaps + 1) * _GAP - 1
        unbeatable = _lowest_possible_key(state, fewest_gaps)
        chosen = -1
        for start in range(0, len(keys), _BLOCK):
            # A short, wide table has thousands of ties at each step. This passes over most without a branch.
            candidates = _at_most(keys[start : start + _BLOCK], limit)
            while candidates:
                column = start + lowest_bit(candidates)
                candidates &= candidates - ONE
                if keys[column] < _GAP:  # it deletes no row and has no empties, so such columns go from left to right
                    order[step] = column
                    rows[step] = rows_left
                    keys[column] = _CHOSEN
                    step += 1
                elif chosen < 0:
                    chosen = column
                else:
                    chosen = _break_tie(state, chosen, column)
                    limit = max(keys[chosen] - 1, fewest_gaps * _GAP + _VERY_MANY)
                    if keys[chosen] == unbeatable:
                        limit = _GAP - 1
        if chosen < 0:
            return
        for word in range(len(surviving)):
            deleted = surviving[word] & ~state.observed[word, chosen]
            if deleted:
                rows_left += _add_rows(state, word, deleted, -state.multiplicity[word])
                surviving[word] &= ~deleted
        order[step] = chosen
        rows[step] = rows_left
        keys[chosen] = _CHOSEN
        step += 1


@helper
def _lowest_with_gaps(keys: Integers) -> int:
    lowest = _CHOSEN - 1
    for column in range(len(keys)):
        lowest = min(lowest, keys[column] if keys[column] >= _GAP else _CHOSEN)
    return lowest


@helper
def _lowest_possible_key(state: _State, gaps: int) -> int:
    """Return the key of a column whose only gap is in the emptiest row, or 0 unless that saves counting many ties."""
    if gaps > 1 or 64 * len(state.surviving) > len(state.keys) or len(state.keys) >= _GAP // 2:
        return 0
    most_empties = 0
    for word in range(len(state.surviving)):
        rows = state.surviving[word]
        while rows:
            most_empties = max(most_empties, _row_empties(state, word, lowest_bit(rows)))
            rows &= rows - ONE
    return 2 * _GAP - 1 - most_empties


@helper
def _at_most(keys: Integers, limit: int) -> np.uint64:
    """Return a word with a bit set for each key that is at most the limit."""
    found = np.uint64(0)
    for position in range(len(keys)):
        found |= np.uint64(keys[position] <= limit) << np.uint64(position)
    return found


@helper
def _add_rows(state: _State, word: int, rows: np.uint64, multiplicity: int) -> int:
    """Add these rows of one word to every column's gaps, or subtract them. Return the change in rows."""
    keys = state.keys
    observed = state.observed[word]
    for column in range(len(keys)):
        gaps = popcount(rows & ~observed[column])
        keys[column] = (keys[column] & -_GAP) + multiplicity * _GAP * gaps if gaps else keys[column]
    return multiplicity * popcount(rows)


@helper
def _break_tie(state: _State, left: int, right: int) -> int:
    """Return the column with more associated empties, or else the left one."""
    keys = state.keys
    for column in (left, right):
        if keys[column] % _GAP == _NOT_COUNTED:
            keys[column] += max(_GAP - 1 - _count_empties(state, column), _VERY_MANY)
    if keys[left] % _GAP == keys[right] % _GAP == _VERY_MANY:
        return right if _count_empties(state, right) > _count_empties(state, left) else left
    return right if keys[right] < keys[left] else left


@helper
def _count_empties(state: _State, column: int) -> int:
    """Count the missing cells of the surviving rows in which this column is missing."""
    total = 0
    for word in range(len(state.surviving)):
        gaps = state.surviving[word] & ~state.observed[word, column]
        while gaps:
            total += state.multiplicity[word] * _row_empties(state, word, lowest_bit(gaps))
            gaps &= gaps - ONE
    return total


@helper
def _row_empties(state: _State, word: int, bit: int) -> int:
    row = word * 64 + bit
    if state.row_empties[row] == 0:
        observed = state.observed[word]
        missing = 0
        for column in range(len(observed)):
            missing += not observed[column] & (ONE << np.uint64(bit))
        state.row_empties[row] = missing + 1
    return int(state.row_empties[row]) - 1
