"""The greedy maximizer of Escobar, Arinez, Macias and Morales-Menendez, "Learning with Missing Data"."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel_unless_small, popcount
from salvage.core.mask import Bits, pack
from salvage.core.tables import named_columns, observed, plain
from salvage.maximizer.packing import mask_of

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Greedy:
    """Every output of the paper, whose names are given in capitals. Lists hold step k at [k - 1]."""

    order: list[Any]
    """Order: the columns as chosen."""
    rows: list[int]
    """RSC: the rows that survive each step."""
    table_rows: int
    _table: Any = field(repr=False, compare=False)

    @property
    def row_shares(self) -> list[float]:
        """PRSC."""
        return [rows / max(1, self.table_rows) for rows in self.rows]

    @property
    def cells(self) -> list[int]:
        """CRSC."""
        return [width * rows for width, rows in enumerate(self.rows, 1)]

    @property
    def cell_shares(self) -> list[float]:
        """PCRSC."""
        return [cells / max(1, self.table_rows * len(self.order)) for cells in self.cells]

    @property
    def total(self) -> int:
        """TRS."""
        return sum(self.rows)

    @property
    def total_share(self) -> float:
        """PTRS."""
        return self.total / max(1, self.table_rows * len(self.order))

    def permuted(self) -> pa.Table:
        """PermutedMatrix: column i holds the i-th chosen column's values in the rows surviving step i, then nulls."""
        columns, surviving, permuted = named_columns(self._table), pa.array(np.ones(self.table_rows, bool)), []
        for name in self.order:
            column = plain(columns[name])
            surviving = pc.and_(surviving, observed(column))
            kept = pa.chunked_array(pc.filter(column, surviving))
            permuted.append(pa.chunked_array([*kept.chunks, pa.nulls(self.table_rows - len(kept), kept.type)]))
        return pa.table(permuted, names=[str(name) for name in self.order])


def greedy(table: Any) -> Greedy:
    """Run the published algorithm on a pandas, Arrow or Polars table, or a 2-D array."""
    mask = mask_of(table)
    order, rows = greedy_order(mask.bits, np.ones(mask.bits.shape[1], np.int64), pack(np.ones(mask.rows, bool)))
    return Greedy([mask.names[column] for column in order.tolist()], rows.tolist(), mask.rows, table)


def greedy_order(bits: Bits, worth: Integers, start: Bits) -> tuple[Integers, Integers]:
    """The columns as chosen and the rows left after each, from the rows `start`. A bit of word w is worth[w] rows."""
    order, rows, kept, empties, valid_at, ties = np.full((6, len(bits)), -1)
    row_empties = np.zeros(64 * len(start), np.int32)
    _choose(np.ascontiguousarray(bits.T), worth, start.copy(), order, rows, kept, empties, valid_at, ties, row_empties)
    return order, rows


@kernel_unless_small(lambda seen, *_: seen.shape[1] ** 2 + 100 * seen.size)
def _choose(
    seen: Bits,
    worth: Integers,
    alive: Bits,
    order: Integers,
    rows: Integers,
    kept: Integers,
    empties: Integers,
    valid_at: Integers,
    ties: Integers,
    row_empties: NDArray[np.int32],
) -> None:
    # `seen` is words by columns, so that a step reads only the words in which it deletes rows.
    # `kept` is each column's observed cells in the surviving rows, and negative once the column is chosen.
    words, columns = seen.shape
    left = 0
    for column in range(columns):
        kept[column] = 0
    for word in range(words):
        left += _tally(kept, seen, word, alive[word], worth[word])
    step = 0
    while step < columns:
        count = _largest(kept, ties)
        most = kept[ties[0]]
        if most == left:  # these tie at no empties, so they go by index
            for column in ties[:count]:
                order[step], rows[step], kept[column] = column, left, -1
                step += 1
            continue
        best = ties[0]
        for column in ties[: count if count > 1 else 0]:
            if valid_at[column] != left - most:  # a column's empties change only when its gaps do
                empties[column], valid_at[column] = _empties(seen, worth, alive, column, row_empties), left - most
            if empties[column] > empties[best]:
                best = column
        for word in range(words):
            if alive[word] and alive[word] & ~seen[word, best]:
                left += _tally(kept, seen, word, alive[word] & ~seen[word, best], -worth[word])
                alive[word] &= seen[word, best]
        order[step], rows[step], kept[best] = best, left, -1
        step += 1


@helper
def _largest(values: Integers, found: Integers) -> int:
    """List the places of the largest value, and count them."""
    most, count = -1, 0
    for place in range(len(values)):
        most = max(most, values[place])
    for start in range(0, len(values), 64):
        block, hits = values[start : start + 64], 0
        for place in range(len(block)):  # vector instructions rule out most blocks at once
            hits += block[place] == most
        for place in range(len(block) if hits else 0):
            found[count] = start + place
            count += block[place] == most
    return count


@helper
def _tally(kept: Integers, seen: Bits, word: int, rows: np.uint64, worth: int) -> int:
    for column in range(len(kept)):
        kept[column] += worth * popcount(seen[word, column] & rows)
    return worth * popcount(rows)


@helper
def _empties(seen: Bits, worth: Integers, alive: Bits, column: int, row_empties: NDArray[np.int32]) -> int:
    """The missing cells of the surviving rows where `column` is missing. Each row is counted once and remembered."""
    total = 0
    for word in range(len(alive)):
        gaps = alive[word] & ~seen[word, column]
        while gaps:
            rest = gaps & (gaps - ONE)
            bit = gaps ^ rest
            row = word * 64 + popcount(bit - ONE)
            if not row_empties[row]:
                missing = 0
                for other in range(seen.shape[1]):
                    missing += not seen[word, other] & bit
                row_empties[row] = missing
            total += worth[word] * row_empties[row]
            gaps = rest
    return total
