"""The same search on the transposed mask: choose among patterns of rows, and count the columns that they all have.

It is the smaller problem where a table has many kinds of column but few kinds of row.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from salvage.core.mask import Bits, Mask, pack, unpack
from salvage.core.tables import Floats, Integers
from salvage.maximizer.merged_rows import MergedRows, take_rows
from salvage.maximizer.solver import Solver, weight_goals
from salvage.settings.search import SearchSettings

_MAX_CELLS = 10**8  # the mask is unpacked to a byte a cell to transpose it
_MAX_PATTERNS_PER_ITEM = 2  # with more, the original problem is the easier one


@dataclass(frozen=True, eq=False)
class Transposed:
    """A weighted search whose columns are the original's patterns of rows, each weighing its number of rows.

    It knows no quotas. So its bounds hold with them too, and what it finds is checked when the original tries it.
    """

    original: Solver
    columns: Integers
    """The original's columns that take part. They are the rows here."""
    columns_of_pattern: Bits
    pattern_rows: Floats
    merged: MergedRows

    @classmethod
    def if_smaller(cls, original: Solver) -> Self | None:
        observed = original.problem.observed
        item_count, words = observed.shape
        if words > item_count:
            return None
        columns = np.flatnonzero(original.item_of >= 0)
        examples, pattern_rows = original.merged.distinct_patterns(observed, observed[0])
        if len(examples) > _MAX_PATTERNS_PER_ITEM * item_count or len(examples) * len(columns) > _MAX_CELLS:
            return None
        by_pattern = np.ascontiguousarray(unpack(take_rows(observed, examples), len(examples)).T)
        mask = Mask(range(len(examples)), len(columns), take_rows(pack(by_pattern), original.item_of[columns]))
        return cls(original, columns, mask.bits, pattern_rows, MergedRows.of(mask))

    def make_solver(self) -> Solver:
        """Return a search that asks, for each open goal: with one row more, how many columns can a sub-set have?"""
        one_row_more = self.original.goal_rows[self.original.open_goals()] + 1
        goal_weight = np.union1d(one_row_more, np.ceil(weight_goals(self.pattern_rows))).astype(float)
        patterns = list(range(len(self.pattern_rows)))
        return Solver(self.merged, SearchSettings(), [], patterns, self.pattern_rows, goal_weight)

    def update_original(self, solved: Solver) -> None:
        """Hand the sub-sets and the bounds of a finished search to the original."""
        original = self.original
        widths = solved.goal_rows
        last_of_each_width = np.flatnonzero(np.diff(widths, append=0))
        for incumbent in last_of_each_width.tolist():
            if solved.best.weight[incumbent] > original.goal_rows[widths[incumbent] - 1]:
                patterns = solved.items(incumbent)[solved.item_of]
                shared = np.bitwise_and.reduce(self.columns_of_pattern[patterns])
                original.try_columns(self.columns[unpack(shared, len(self.columns))])
        # For each width, the first number of rows that is proved to have fewer columns. The bounds descend.
        first_too_many = np.searchsorted(-solved.bound, -original.goal_weight, "right")
        original.tighten(np.append(solved.goal_weight - 1, original.item_rows[0])[first_too_many].astype(np.int64))
