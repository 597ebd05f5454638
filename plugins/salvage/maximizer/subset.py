"""Sub-sets, and how the top k are picked from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from salvage.core.tables import Floats, Integers

_CONTAINED = 0.99  # a sub-set with this share of its cells inside a better one adds nothing to it
_SHOWN_NAMES = 5


@dataclass(frozen=True, repr=False)
class Subset:
    """Some columns, and the number of rows in which all of them are observed."""

    columns: list[Any]
    """In the source's order."""
    rows: int
    bound: int
    """No sub-set that meets the constraints and has at least this `weight` has more rows."""
    weight: float
    """The columns' summed weight: their number, unless weights were given."""

    def __repr__(self) -> str:
        proof = "proved" if self.proved else f"bound {self.bound:,}"
        return f"<Subset of {self.rows:,} rows × {describe_columns(self.columns)}, {proof}>"

    @property
    def cells(self) -> int:
        return self.rows * len(self.columns)

    @property
    def score(self) -> float:
        return self.rows * self.weight

    @property
    def proved(self) -> bool:
        return self.rows == self.bound

    @property
    def gap(self) -> float:
        """The share by which the best sub-set of this width might have more rows."""
        return self.bound / self.rows - 1


def describe_columns(columns: Sequence[Any]) -> str:
    """Return their number and the first few names."""
    names = ", ".join(map(repr, columns[:_SHOWN_NAMES])) + (", ..." if len(columns) > _SHOWN_NAMES else "")
    return f"{len(columns):,} column{'' if len(columns) == 1 else 's'} ({names})"


def is_near_copy(cells: int, other_cells: int, shared_cells: int, max_overlap: float) -> bool:
    """Return whether a sub-set overlaps a better one too much, or lies almost wholly inside it."""
    overlap = shared_cells / (cells + other_cells - shared_cells)
    return overlap > max_overlap or shared_cells / cells >= _CONTAINED


def ranked(rows: Integers, weights: Floats) -> Integers:
    """Return the positions of the Pareto-optimal points, by the product of rows and weight, then by rows."""
    heaviest_first = np.lexsort((-rows, -weights))
    most_rows = np.maximum.accumulate(rows[heaviest_first])
    optimal = heaviest_first[np.diff(most_rows, prepend=0) > 0]
    return optimal[np.lexsort((-rows[optimal], -rows[optimal] * weights[optimal]))]
