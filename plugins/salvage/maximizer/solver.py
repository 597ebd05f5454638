"""One search: its problem, the best sub-sets found, and what is known not to exist."""

import numpy as np
from numpy.typing import NDArray

from salvage.core.mask import Bits, unpack
from salvage.maximizer.bounds import by_costliest_item
from salvage.maximizer.patterns import Integers, Patterns
from salvage.maximizer.problem import Floats, Problem, Records, offer
from salvage.maximizer.subset import is_near_copy, ranked
from salvage.settings.search import SearchSettings

CHAMPION = -1
_WEIGHT_GOALS = 512


def weight_goals(weights: Floats) -> Floats:
    """Evenly spaced weights up to the total, as fine as a power of two allows, so that whole weights fall on goals."""
    total = weights.sum()
    if not total:
        return np.zeros(0)
    step = 2 ** np.ceil(np.log2(total / _WEIGHT_GOALS))
    return np.append(np.arange(step, total, step), total)


class Solver:
    """Looks for the frontier, or with `weights` for the highest score. Columns are known by their position."""

    def __init__(
        self,
        patterns: Patterns,
        steering: SearchSettings,
        required: list[int],
        optional: list[int],
        weights: Floats | None = None,
        reach: Floats | None = None,
    ) -> None:
        self.patterns, self.steering, self.optional, self.weights = patterns, steering, optional, weights
        start = patterns.complete(required)
        if weights is not None and steering.min_columns == 1:  # a worthless column joins only where it costs no row
            optional = [column for column in optional if weights[column]]
        self.members = [required, *patterns.twins(optional, start)]
        self.item_of = np.full(len(patterns.bits), -1)
        seen = np.empty((len(self.members), len(start)), np.uint64)
        for item, columns in enumerate(self.members):
            self.item_of[columns] = item
            seen[item] = patterns.bits[columns[0]] & start if item else start
        width = np.array([len(columns) for columns in self.members])
        weight = width.astype(float) if weights is None else np.array([weights[item].sum() for item in self.members])
        if weights is None:
            reach = np.arange(1.0, len(patterns.bits) + 1)
        elif reach is None:
            reach = weight_goals(weights[self.item_of >= 0])
        limits = steering.min_rows, steering.min_columns, patterns.tallies, patterns.surplus(start)
        self.problem = Problem(seen, patterns.worth, weight, width, *limits, work=np.zeros(1, np.int64))
        self.records = Records.empty(self.problem, reach)
        self.reach = reach
        self.wanted = self.reach >= (max(steering.min_columns, len(required)) if weights is None else 0)
        self.kept = np.array([patterns.count(rows) for rows in seen])
        self.feasible = bool(self.kept[0] >= steering.min_rows and (self.problem.surplus >= 0).all())
        self.score_bound = float(self.kept[0] * weight.sum() * self.feasible)
        self.bound = self.kept[0] * self.feasible * np.ones(len(reach), np.int64)
        self.tighten(by_costliest_item(self.problem, self.kept, self.reach))

    @property
    def score(self) -> float:
        return float(self.records.rows[CHAMPION] * self.records.weight[CHAMPION])

    def offer_columns(self, order: Integers) -> None:
        """Try each prefix of these columns."""
        items = [item for item in dict.fromkeys(self.item_of[order].tolist()) if item > 0]
        offer(self.problem, self.records, np.array(items, np.int64))

    def tighten(self, bound: Integers) -> None:
        self.bound = np.minimum.accumulate(np.minimum(self.bound, bound))
        self.bound[self.bound < self.problem.min_rows] = 0

    def open_goals(self) -> Integers:
        """The goals whose records are not yet proved best."""
        return np.flatnonzero(self.wanted & (self.bound > self.records.rows[:CHAMPION]))

    def goal_of(self, record: int) -> int:
        """The highest goal that a record reaches, or -1."""
        return int(np.searchsorted(self.reach, self.records.weight[record], "right")) - 1

    def bound_of(self, record: int) -> int:
        """The most rows of any sub-set that weighs as much as this record."""
        by_score = int(self.score_bound / self.records.weight[record] * (1 + 1e-12))
        goal = self.goal_of(record) if self.weights is not None else record
        return min(by_score, int(self.bound[goal])) if goal >= 0 else by_score

    def taken(self, record: int) -> NDArray[np.bool_]:
        return unpack(self.records.items[record], len(self.members))

    def columns(self, record: int) -> NDArray[np.bool_]:
        """A goal of the frontier has exactly its width. A weighted record gains the columns that cost it no row."""
        flags = self.taken(record)[self.item_of] & (self.item_of >= 0)
        if self.weights is not None:
            others = np.array(self.optional, np.int64)
            flags[self.patterns.complete_in(self._alive(self.taken(record)), others[~flags[others]])] = True
        elif surplus := int(self.records.weight[record] - self.reach[record]):
            flags[self.members[self.records.last[record]][-surplus:]] = False
        return flags

    def top(self, k: int) -> list[int]:
        """The best k records, skipping each that is a near-copy of a better one."""
        rows, weights = self.records.rows, self.records.weight
        if self.weights is None:
            rows, weights = rows[:CHAMPION] * self.wanted, self.reach
        chosen: dict[int, tuple[NDArray[np.bool_], NDArray[np.bool_], Bits]] = {}
        for record in ranked(rows.tolist(), weights.tolist()):
            columns, taken = self.columns(record), self.taken(record)
            for other, (other_columns, other_taken, other_alive) in chosen.items():
                shared_rows = self.patterns.count(other_alive & self._alive(taken & ~other_taken))
                cells = rows[record] * np.count_nonzero(columns), rows[other] * np.count_nonzero(other_columns)
                shared = shared_rows * np.count_nonzero(columns & other_columns)
                if is_near_copy(*cells, shared, self.steering.max_overlap):
                    break
            else:
                chosen[record] = columns, taken, self._alive(taken)
                if len(chosen) == k:
                    break
        return list(chosen)

    def _alive(self, taken: NDArray[np.bool_]) -> Bits:
        return np.bitwise_and.reduce(self.problem.seen[taken])
