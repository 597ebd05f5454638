"""The frontier: for each number of columns, the most complete rows that any such columns have."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from salvage.core.mask import Mask, pack
from salvage.core.tables import named_columns, observed, plain
from salvage.errors import InputError, require_columns, unknown_name
from salvage.maximizer.greedy_order import greedy_order
from salvage.maximizer.infeasible import explain
from salvage.maximizer.local import fill_greedily
from salvage.maximizer.packing import mask_of
from salvage.maximizer.patterns import Integers, Patterns
from salvage.maximizer.problem import Floats
from salvage.maximizer.quota import Quota, quotas
from salvage.maximizer.relevance import information_weights
from salvage.maximizer.solver import CHAMPION, Solver
from salvage.maximizer.strategy import improve
from salvage.maximizer.subset import Subset, is_near_copy
from salvage.settings.search import SearchSettings


class Frontier:
    """Lists hold the value for k columns at [k - 1], and 0 where no k columns meet the constraints."""

    rows: list[int]
    """The most rows found."""
    bound: list[int]
    """No k columns that meet the constraints have more rows."""
    greedy_rows: list[int]
    """The published greedy's rows, which know no constraints."""
    greedy_order: list[Any]

    def __init__(self, mask: Mask, steering: SearchSettings, quotas: Sequence[Quota]) -> None:
        self.mask, self.steering, self.quotas = mask, steering, list(quotas)
        self._required = self._positions(steering.require, "require")
        self.excluded = self._positions(steering.exclude, "exclude")
        self._positions(list(steering.weights), "weights")
        self.patterns = Patterns.of(mask, quotas)
        self._published, rows = greedy_order(self.patterns.bits, self.patterns.worth, self.patterns.everything)
        self.greedy_order, self.greedy_rows = self._names(self._published), rows.tolist()
        self._plain = self._solve(steering, None)
        self.rows = (self._plain.records.rows[:CHAMPION] * self._plain.wanted).tolist()
        self.bound = (self._plain.bound * self._plain.wanted).tolist()
        self._weighted = self._solve_weighted(steering, steering.weights) if steering.weights else None

    def __repr__(self) -> str:
        cells = max((width * rows for width, rows in enumerate(self.rows, 1)), default=0)
        return (
            f"<Frontier of {len(self.rows):,} columns: at best {cells:,} cells, {'' if self.proved else 'not '}proved>"
        )

    @property
    def proved(self) -> bool:
        return self.rows == self.bound

    def columns(self, k: int) -> list[Any]:
        """The best k columns found, in the source's order."""
        if not 1 <= k <= len(self.rows):
            raise InputError(f"k must be from 1 to the number of features, {len(self.rows)}, not {k}")
        if not self.rows[k - 1]:
            raise InputError(f"found no {k} columns that have a complete row and meet the constraints")
        return self._names(np.flatnonzero(self._plain.columns(k - 1)))

    def top(self, k: int | None = None) -> list[Subset]:
        """The best sub-sets that are no near-copies of a better one: at most k, by default `top_k`."""
        if k is not None and k < 1:
            raise InputError(f"k must be at least 1, not {k}")
        if not any(self.rows):
            raise InputError(explain(self, search))
        solver = self._weighted or self._plain
        subsets = [self._subset(solver, record) for record in solver.top(k or self.steering.top_k)]
        return sorted(subsets, key=lambda subset: -subset.score)

    def is_near_copy(self, subset: Subset, chosen: Sequence[Subset]) -> bool:
        """Whether `subset` overlaps one of `chosen` by more than `max_overlap`, or lies almost wholly inside it."""
        for other in chosen:
            rows = self.patterns.count(self.patterns.complete(self.mask.positions([*subset.columns, *other.columns])))
            shared = int(rows) * len(set(subset.columns) & set(other.columns))
            if is_near_copy(subset.cells, other.cells, shared, self.steering.max_overlap):
                return True
        return False

    def _names(self, positions: Integers) -> list[Any]:
        return [self.mask.names[position] for position in positions.tolist()]

    def _positions(self, names: Sequence[Any], setting: str) -> list[int]:
        """Settings name columns as text, whatever the table calls them."""
        known = {str(name): position for position, name in enumerate(self.mask.names)} if names else {}
        for name in map(str, names):
            if name not in known:
                raise InputError(f"{setting}: {unknown_name('feature', name, known)}")
        return list(dict.fromkeys(known[str(name)] for name in names))

    def _solve(self, steering: SearchSettings, weights: Floats | None) -> Solver:
        allowed = np.delete(np.arange(len(self.mask.names)), self.excluded)
        optional = allowed[~np.isin(allowed, self._required)].tolist()
        # The parts of a quota share no row, so their minimums add up; the bounds can use that.
        least = max([steering.min_rows, *(int(quota.minimum.sum()) for quota in self.quotas)])
        solver = Solver(
            self.patterns, steering.model_copy(update={"min_rows": least}), self._required, optional, weights
        )
        if not solver.feasible:
            return solver
        solver.offer_columns(self._published)
        if self._required or self.excluded:
            order, _ = greedy_order(self.patterns.bits[allowed], self.patterns.worth, solver.problem.seen[0])
            solver.offer_columns(allowed[order])
        if steering.method == "optimal":
            for record in self._plain.top(steering.top_k) if weights is not None else ():
                solver.offer_columns(np.flatnonzero(self._plain.columns(record)))
            improve(solver)
        elif weights is not None:
            fill_greedily(solver.problem, solver.records)
        return solver

    def _solve_weighted(self, steering: SearchSettings, weights: Mapping[Any, float]) -> Solver | None:
        by_column = np.ones(len(self.mask.names))
        by_column[self._positions(list(weights), "weights")] = list(weights.values())
        if not (np.isfinite(by_column) & (by_column >= 0)).all():
            raise InputError("weights: each must be a finite number, 0 or more")
        # On this grid, sums of weights are exact, so they do not depend on the order of adding.
        grid = np.spacing(4 * by_column.sum())
        solver = self._solve(steering, np.round(by_column / grid) * grid)
        return solver if solver.score else None

    def _subset(self, solver: Solver, record: int) -> Subset:
        columns = np.flatnonzero(solver.columns(record))
        weight = len(columns) if solver.weights is None else float(solver.weights[columns].sum())
        return Subset(self._names(columns), int(solver.records.rows[record]), solver.bound_of(record), weight)


def search(mask: Mask, steering: SearchSettings, quotas: Sequence[Quota] = ()) -> Frontier:
    """Search a mask whose columns are all features."""
    return Frontier(mask, steering, quotas)


def best_weighted(frontier: Frontier, weights: Mapping[Any, float]) -> Subset | None:
    """The sub-set with the highest rows times summed weight under the frontier's constraints; None if all score 0."""
    solver = frontier._solve_weighted(frontier.steering.updated(top_k=1), weights)
    return frontier._subset(solver, CHAMPION) if solver else None


def maximize(table: Any, *, target: Any = None, group: Any = None, time: Any = None, **settings: Any) -> Frontier:
    """Search a pandas, Arrow or Polars table, or a 2-D array.

    `settings` are the keys of `SearchSettings`. The columns named as `target`, `group` and `time` are not features,
    and rows without a target are set aside. `weights="information"` weighs each feature by what it says about
    the target.
    """
    informed = isinstance(settings.get("weights"), str) and settings["weights"] == "information"
    if informed and target is None:
        raise InputError('weights="information" needs a target; name its column with target=')
    steering = SearchSettings.parse(settings | {"weights": {}} if informed else settings)
    roles = {role: name for role, name in [("target", target), ("group", group), ("time", time)] if name is not None}
    if not roles:
        mask = mask_of(table)
        return search(Mask(mask.names, mask.rows, np.ascontiguousarray(mask.bits)), steering, quotas(steering))
    columns = named_columns(table)
    for role, name in roles.items():
        require_columns([name], columns, role)
    carried = {role: columns[name] for role, name in roles.items()}
    features = {name: column for name, column in columns.items() if name not in roles.values()}
    mask = Mask.of(features)
    if target is not None and features:
        labelled = observed(columns[target])
        np.bitwise_and(mask.bits, pack(np.asarray(labelled)), out=mask.bits)
        carried = {role: pc.if_else(labelled, plain(column), None) for role, column in carried.items()}
    if informed:
        steering = steering.updated(weights=information_weights(features, columns[target]))
    return search(mask, steering, quotas(steering, **carried) if features else ())
