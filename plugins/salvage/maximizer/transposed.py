"""The same search on the mask's side: choose among patterns of rows, and count the columns that they all have.

It is the smaller problem where a table has many kinds of column but few kinds of row.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from salvage.core.mask import Bits, Mask, pack, unpack
from salvage.maximizer.patterns import Integers, Patterns, take_rows
from salvage.maximizer.problem import Floats
from salvage.maximizer.solver import CHAMPION, Solver, weight_goals
from salvage.settings.search import SearchSettings

_MOST_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Transposed:
    """It knows no quotas, so its bounds hold with them too, and what it finds is checked when it is offered."""

    upright: Solver
    columns: Integers
    columns_of_pattern: Bits
    sizes: Floats
    patterns: Patterns

    @classmethod
    def if_smaller(cls, upright: Solver) -> Self | None:
        seen, columns = upright.problem.seen, np.flatnonzero(upright.item_of >= 0)
        if seen.shape[1] > len(seen):
            return None
        examples, sizes = upright.patterns.distinct(seen, seen[0])
        if len(examples) > 2 * len(seen) or len(examples) * len(columns) > _MOST_CELLS:
            return None
        observed = unpack(take_rows(seen, examples), len(examples))[upright.item_of[columns]]
        mask = Mask(range(len(examples)), len(columns), pack(observed.T))
        return cls(upright, columns, mask.bits, sizes, Patterns.of(mask))

    def question(self) -> Solver:
        """Asks of each open record how many columns one more row can have."""
        beaten = self.upright.records.rows[self.upright.open_goals()] + 1
        reach = np.union1d(beaten, np.ceil(weight_goals(self.sizes))).astype(float)
        return Solver(self.patterns, SearchSettings(), [], list(range(len(self.sizes))), self.sizes, reach)

    def learn(self, answer: Solver) -> None:
        upright, widths = self.upright, answer.records.rows[:CHAMPION]
        for record in np.flatnonzero(np.diff(widths, append=0)).tolist():
            if answer.records.weight[record] > upright.records.rows[widths[record] - 1]:
                shared = np.bitwise_and.reduce(self.columns_of_pattern[answer.taken(record)[answer.item_of]])
                upright.offer_columns(self.columns[unpack(shared, len(self.columns))])
        too_many_rows = np.searchsorted(-answer.bound, -upright.reach, "right")
        upright.tighten(np.append(answer.reach - 1, upright.kept[0])[too_many_rows].astype(np.int64))
