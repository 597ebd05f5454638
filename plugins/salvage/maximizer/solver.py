"""One search: its problem, the best sub-sets found, and the bounds on what is left to find."""

from typing import NamedTuple

import numpy as np

from salvage.core.mask import Bits, identical_columns, unpack
from salvage.core.tables import Flags, Floats, Integers
from salvage.maximizer.bounds import bound_by_sparsest_item
from salvage.maximizer.merged_rows import MergedRows
from salvage.maximizer.problem import BEST_SCORE, Incumbents, Problem, best_score, try_order
from salvage.maximizer.subset import is_near_copy, ranked
from salvage.settings.search import SearchSettings

ROUND_UP = 1 + 1e-12
"""A score divided by a weight is multiplied by this, so that rounding cannot take a row off a bound."""

_MAX_WEIGHT_GOALS = 512  # enough to draw the top k from


def weight_goals(weights: Floats) -> Floats:
    """Return evenly spaced weights up to the total. The step is a power of two, so that whole weights fall on goals."""
    total = weights.sum()
    if not total:
        return np.zeros(0)
    step = 2 ** np.ceil(np.log2(total / _MAX_WEIGHT_GOALS))
    return np.append(np.arange(step, total, step), total)


class _Choice(NamedTuple):
    columns: Flags
    items: Flags
    surviving: Bits
    cells: int


class Solver:
    """The state of a search for the frontier, or with `weights` for the highest score.

    Columns are known by their position. `strategy.improve` does the searching.

    Attributes:
        item_columns: The columns of each item.
        item_of: The item of each column, or -1 if it takes no part.
        item_rows: The rows in which each item is observed.
        is_wanted: For each goal, whether the constraints allow a sub-set that narrow.
        bound: For each goal, the most rows that a sub-set can have.
        score_bound: The highest score that a sub-set can have.
    """

    def __init__(
        self,
        merged: MergedRows,
        settings: SearchSettings,
        required: list[int],
        optional: list[int],
        weights: Floats | None = None,
        goal_weight: Floats | None = None,
    ) -> None:
        self.merged = merged
        self.settings = settings
        self.optional = optional
        self.weights = weights

        required_rows = merged.complete(required)
        if weights is not None and settings.min_columns == 1:
            # A column of weight 0 is added afterwards, and only where it costs no row.
            optional = [column for column in optional if weights[column]]
        self.item_columns = [required, *identical_columns(merged.bits, optional, required_rows)]
        self.item_of = np.full(len(merged.bits), -1)
        for item, columns in enumerate(self.item_columns):
            self.item_of[columns] = item
        self.problem = self._make_problem(required_rows)

        if weights is None:
            goal_weight = np.arange(1.0, len(merged.bits) + 1)
        elif goal_weight is None:
            goal_weight = weight_goals(weights[self.item_of >= 0])
        self.goal_weight = goal_weight
        self.best = Incumbents.empty(self.problem, goal_weight)
        self.is_wanted = goal_weight >= (max(settings.min_columns, len(required)) if weights is None else 0)

        self.item_rows = np.array([merged.count(rows) for rows in self.problem.observed])
        self.is_feasible = bool(self.item_rows[0] >= settings.min_rows and (self.problem.surplus >= 0).all())
        most_rows = self.item_rows[0] if self.is_feasible else 0
        self.score_bound = float(most_rows * self.problem.weight.sum())
        self.bound = np.full(len(goal_weight), most_rows, np.int64)
        self.tighten(bound_by_sparsest_item(self.problem, self.item_rows, goal_weight))

    def _make_problem(self, required_rows: Bits) -> Problem:
        observed = np.empty((len(self.item_columns), len(required_rows)), np.uint64)
        observed[0] = required_rows
        for item in range(1, len(observed)):
            observed[item] = self.merged.bits[self.item_columns[item][0]] & required_rows
        width = np.array([len(columns) for columns in self.item_columns])
        if self.weights is None:
            weight = width.astype(float)
        else:
            weight = np.array([self.weights[columns].sum() for columns in self.item_columns])
        return Problem(
            observed=observed,
            multiplicity=self.merged.multiplicity,
            weight=weight,
            width=width,
            min_rows=self.settings.min_rows,
            min_columns=self.settings.min_columns,
            quota_counts=self.merged.quota_counts,
            surplus=self.merged.surplus(required_rows),
            work=np.zeros(1, np.int64),
        )

    @property
    def score(self) -> float:
        """The highest score found."""
        return float(best_score(self.best))

    @property
    def goal_rows(self) -> Integers:
        """The most rows found for each goal."""
        return self.best.rows[:BEST_SCORE]

    def try_columns(self, order: Integers) -> None:
        """Try each prefix of these columns as a sub-set."""
        items = self.item_of[order]
        items = items[items > 0]
        steps = np.arange(len(items))
        first_step = np.full(len(self.item_columns), len(items))
        np.minimum.at(first_step, items, steps)
        try_order(self.problem, self.best, items[first_step[items] == steps])

    def tighten(self, bound: Integers) -> None:
        """Lower each goal's bound to this one, where that is lower. A goal's bound holds for all higher goals too."""
        self.bound = np.minimum.accumulate(np.minimum(self.bound, bound))
        self.bound[self.bound < self.problem.min_rows] = 0

    def open_goals(self) -> Integers:
        """Return the goals whose incumbents are not yet proved best."""
        return np.flatnonzero(self.is_wanted & (self.bound > self.goal_rows))

    def goal_of(self, incumbent: int) -> int:
        """Return the highest goal that an incumbent reaches, or -1."""
        return int(np.searchsorted(self.goal_weight, self.best.weight[incumbent], "right")) - 1

    def bound_of(self, incumbent: int) -> int:
        """Return the most rows of any sub-set that weighs as much as this incumbent."""
        by_score = int(self.score_bound / self.best.weight[incumbent] * ROUND_UP)
        goal = incumbent if self.weights is None else self.goal_of(incumbent)
        return min(by_score, int(self.bound[goal])) if goal >= 0 else by_score

    def items(self, incumbent: int) -> Flags:
        return unpack(self.best.items[incumbent], len(self.item_columns))

    def columns(self, incumbent: int) -> Flags:
        """Return an incumbent's columns: exactly its goal's width, or with weights, also all that cost it no row."""
        items = self.items(incumbent)
        flags = items[self.item_of] & (self.item_of >= 0)
        if self.weights is not None:
            optional = np.array(self.optional, np.int64)
            flags[self.merged.complete_in(self._surviving(items), optional[~flags[optional]])] = True
            return flags
        extra = int(self.best.weight[incumbent] - self.goal_weight[incumbent])
        if extra:
            flags[self.item_columns[self.best.last_item[incumbent]][-extra:]] = False
        return flags

    def top(self, k: int) -> list[int]:
        """Return the best k incumbents, skipping each that is a near-copy of a better one."""
        rows = self.goal_rows * self.is_wanted if self.weights is None else self.best.rows
        weights = self.goal_weight if self.weights is None else self.best.weight
        chosen: dict[int, _Choice] = {}
        for incumbent in ranked(rows, weights).tolist():
            columns = self.columns(incumbent)
            items = self.items(incumbent)
            cells = rows[incumbent] * np.count_nonzero(columns)
            if not any(self._is_near_copy(columns, items, cells, better) for better in chosen.values()):
                chosen[incumbent] = _Choice(columns, items, self._surviving(items), cells)
                if len(chosen) == k:
                    break
        return list(chosen)

    def _is_near_copy(self, columns: Flags, items: Flags, cells: int, better: _Choice) -> bool:
        shared_rows = self.merged.count(better.surviving & self._surviving(items & ~better.items))
        shared_cells = shared_rows * np.count_nonzero(columns & better.columns)
        return is_near_copy(cells, better.cells, shared_cells, self.settings.max_overlap)

    def _surviving(self, items: Flags) -> Bits:
        return np.bitwise_and.reduce(self.problem.observed[items])
