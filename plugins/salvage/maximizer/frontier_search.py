"""Searching a mask under the user's settings, with columns known by name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from salvage.core.mask import Mask, unpack
from salvage.core.tables import Floats
from salvage.errors import InputError, unknown_name
from salvage.maximizer.greedy import greedy_order
from salvage.maximizer.local_search import add_greedily
from salvage.maximizer.merged_rows import MergedRows
from salvage.maximizer.packing import names_at
from salvage.maximizer.quota import Quota
from salvage.maximizer.solver import Solver
from salvage.maximizer.strategy import improve
from salvage.maximizer.subset import Subset
from salvage.settings.search import SearchSettings


class FrontierSearch:
    """Finds the frontier. Lists hold the value for k columns at [k - 1]: 0 where no k columns meet the constraints."""

    rows: list[int]
    """The most rows found."""
    bound: list[int]
    """No k columns that meet the constraints have more rows."""
    greedy_rows: list[int]
    """The published greedy's rows, which know no constraints."""
    greedy_order: list[Any]

    def __init__(self, mask: Mask, settings: SearchSettings, quotas: Sequence[Quota]) -> None:
        self.mask = mask
        self.settings = settings
        self.quotas = list(quotas)
        self._required = self._positions(settings.require, "require")
        self.excluded = self._positions(settings.exclude, "exclude")
        self._positions(list(settings.weights), "weights")  # so that a misspelt name fails before the search

        self.merged = MergedRows.of(mask, quotas)
        self._greedy_order, greedy_rows = greedy_order(self.merged.bits, self.merged.multiplicity, self.merged.all_rows)
        self.greedy_order = names_at(self.mask, self._greedy_order)
        self.greedy_rows = greedy_rows.tolist()

        self.solver = self._solve(settings, weights=None)
        self.rows = (self.solver.goal_rows * self.solver.is_wanted).tolist()
        self.bound = (self.solver.bound * self.solver.is_wanted).tolist()

    def columns(self, k: int) -> list[Any]:
        """Return the best k columns found, in the source's order."""
        if not 1 <= k <= len(self.rows):
            raise InputError(f"k must be from 1 to the number of features, {len(self.rows)}, not {k}")
        if not self.rows[k - 1]:
            raise InputError(f"found no {k} columns that have a complete row and meet the constraints")
        return names_at(self.mask, np.flatnonzero(self.solver.columns(k - 1)))

    def column_changes(self) -> Iterator[tuple[list[int], list[int]]]:
        """For each width, yield the positions of the columns that it adds to the width before, and that it drops.

        A width without rows changes nothing.
        """
        solver = self.solver
        best = solver.best
        held = [0] * len(solver.item_columns)  # a width has the first columns of each item: this many
        previous_items = np.zeros_like(best.scratch_items)
        previous_last = 0
        for goal, rows in enumerate(self.rows):
            added: list[int] = []
            dropped: list[int] = []
            if rows:
                items = best.items[goal]
                last = int(best.last_item[goal])
                is_taken = unpack(items, len(held))
                changed = unpack(items ^ previous_items, len(held)).nonzero()[0].tolist()
                for item in {*changed, previous_last, last}:
                    columns = solver.item_columns[item]
                    extra = int(best.weight[goal]) - (goal + 1) if item == last else 0
                    count = len(columns) - extra if is_taken[item] else 0
                    added += columns[held[item] : count]
                    dropped += columns[count : held[item]]
                    held[item] = count
                previous_items = items
                previous_last = last
            yield sorted(added), sorted(dropped)

    def solve_weighted(self, settings: SearchSettings, weights: Mapping[Any, float]) -> Solver | None:
        """Search for the highest rows times summed weight. Return None if every sub-set scores 0."""
        by_column = np.ones(len(self.mask.names))
        by_column[self._positions(list(weights), "weights")] = list(weights.values())
        if not (np.isfinite(by_column) & (by_column >= 0)).all():
            raise InputError("weights: each must be a finite number, 0 or more")
        # On this grid, sums of weights are exact, so they do not depend on the order of adding.
        grid = np.spacing(4 * by_column.sum())
        solver = self._solve(settings, np.round(by_column / grid) * grid)
        return solver if solver.score else None

    def subset(self, solver: Solver, incumbent: int) -> Subset:
        columns = np.flatnonzero(solver.columns(incumbent))
        weight = len(columns) if solver.weights is None else float(solver.weights[columns].sum())
        return Subset(
            names_at(self.mask, columns), int(solver.best.rows[incumbent]), solver.bound_of(incumbent), weight
        )

    def _positions(self, names: Sequence[Any], setting: str) -> list[int]:
        """Look up columns by their names as text, which is how settings name them whatever the table calls them."""
        if not names:
            return []
        known = {str(name): position for position, name in enumerate(self.mask.names)}
        for name in map(str, names):
            if name not in known:
                raise InputError(f"{setting}: {unknown_name('feature', name, known)}")
        return list(dict.fromkeys(known[str(name)] for name in names))

    def _solve(self, settings: SearchSettings, weights: Floats | None) -> Solver:
        allowed = np.delete(np.arange(len(self.mask.names)), self.excluded)
        optional = allowed[~np.isin(allowed, self._required)].tolist()
        # The strata of a quota share no row, so their minimums add up. The bounds can use that.
        min_rows = max([settings.min_rows, *(int(quota.minimum.sum()) for quota in self.quotas)])
        settings = settings.model_copy(update={"min_rows": min_rows})
        solver = Solver(self.merged, settings, self._required, optional, weights)
        if not solver.is_feasible:
            return solver

        solver.try_columns(self._greedy_order)
        if self._required or self.excluded:
            order, _ = greedy_order(self.merged.bits[allowed], self.merged.multiplicity, solver.problem.observed[0])
            solver.try_columns(allowed[order])
        if settings.method == "greedy":
            if weights is not None:
                add_greedily(solver.problem, solver.best)
            return solver
        if weights is not None:
            for incumbent in self.solver.top(settings.top_k):
                solver.try_columns(np.flatnonzero(self.solver.columns(incumbent)))
        improve(solver)
        return solver
