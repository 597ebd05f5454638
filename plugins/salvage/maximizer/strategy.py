"""Spending a budget of work on a search: on finding better sub-sets, and on proving that there are none.

Work is counted, never timed, and chance is seeded, so the same input always gets the same answer. The constants here
decide only how quickly a search closes its gap. No bound depends on them for being valid.
"""

import numpy as np

from salvage.core.jit import LITTLE_WORK
from salvage.core.tables import Integers
from salvage.maximizer.bounds import bound_by_loads, bound_by_pairs
from salvage.maximizer.branch_and_bound import Claim, Tree, prove
from salvage.maximizer.local_search import DRAWS_PER_MOVE, SearchState, add_greedily, search_locally
from salvage.maximizer.problem import try_order
from salvage.maximizer.relaxation import Relaxation, relax
from salvage.maximizer.solver import ROUND_UP, Solver
from salvage.maximizer.transposed import Transposed

# The budget at effort 1. A billion units of work take about a second.
_WORK_PER_ITEM = 1.5e6
_MIN_ITEM_WORK = 3e8
_MAX_ITEM_WORK = 1.5e9
_WORK_PER_WORD = 50  # so that a long mask can still be read many times
_MAX_WORD_WORK = 3e9

_CALL_WORK = 30_000  # what Python spends on one call of a kernel
_RANKING_WORK = 100 * _CALL_WORK  # and on picking the top k, or on setting up a solver

# Branching without the relaxation often finishes on few items, and seldom on many. It gets budget / divisor.
_FEW_ITEMS = 100
_FEW_ITEMS_DIVISOR = 3
_MANY_ITEMS_DIVISOR = 200

_TRANSPOSED_SHARE = 2 / 3  # of the budget; the rest is for what the transposed search leaves open
_LARGE_TRANSPOSED_SHARE = 0.15  # with many patterns it finds good sub-sets, but proves little
_MANY_PATTERNS = 400
_TRANSPOSED_PASS_SHARE = 3 / 4  # of what remains, since better sub-sets call for another pass

_ROOT_ROUND_SHARE = 0.01  # of the budget, in passes over the gaps
_MAX_ROOT_ROUNDS = 100
_LOOSE_RELAXATION = 1.5  # times the best score: a bound above this would only slow the branching

# The first turn of each tactic, in units of `_TURN_WORK`: local search, proving the top k, proving the other widths,
# and branching without the relaxation. Proofs lead where the relaxation is tight, and local search where it is loose.
_TURNS_IF_TIGHT = (2, 4, 20, 1)
_TURNS_IF_LOOSE = (20, 1, 1, 1)
_TURN_WORK = 1e6
_TURN_WORK_PER_WORD = 5
_GROWTH_AFTER_PROGRESS = 3
_GROWTH_AFTER_FAILED_PROOF = 2  # a proof starts over, so it needs more work to get any further

_MOVES = 12  # of one local search; many short ones from good starts beat few long ones
_TOP_FOCUS = 0.4  # the share of local searches that start near one of the top k
_WIDTHS_PER_SPREAD = 30  # a start lies about 1 + width / 30 goals from its own, which brings in other items

_WINDOWS = 24  # groups of neighbouring widths that are proved together
_WINDOW_OVERDRAFT = 1.5  # times its even share: many windows finish early, and leave theirs to the others
_WAITING_DIVISOR = 10  # the other widths get this much less while one of the top k is open
_HALVINGS = 4

# The semidefinite relaxation is for the top k that the first turns leave wide open.
_FIRST_TURNS_SHARE = 0.06  # of the budget, as are the next two
_SETTLING_SHARE = 0.2
_SEMIDEFINITE_SHARE = 0.4
_WIDE_GAP = 0.04  # branching seldom closes a wider one

_MAX_PAIR_ITEMS = 3000  # the pair bound holds a square matrix of the items
_MIN_PAIR_ITEMS = 4
_WORK_PER_PAIR = 60

_NO_GOALS = np.zeros(0, np.int64)


def improve(solver: Solver) -> None:
    """Search within a budget that grows with the items, and at most in proportion to the rows."""
    observed = solver.problem.observed
    work = np.clip(_WORK_PER_ITEM * len(observed), _MIN_ITEM_WORK, _MAX_ITEM_WORK)
    work += min(_WORK_PER_WORD * observed.size, _MAX_WORD_WORK)
    if solver.weights is not None:
        work /= 2  # it follows a plain search, whose best sub-sets it starts from
    Strategy(solver, solver.settings.effort * work).run()


class Strategy:
    """Runs the stages of a search in turn, from the cheapest, until one proves it or the budget is spent."""

    def __init__(self, solver: Solver, budget: float, is_transposed: bool = False) -> None:
        self.solver = solver
        self.budget = budget
        self.is_transposed = is_transposed
        self.problem = solver.problem
        self.best = solver.best
        self.is_weighted = solver.weights is not None
        self.item_count = len(solver.item_columns)
        self.tree = Tree.empty(self.problem, len(solver.goal_weight))
        self.relaxation = Relaxation.empty(self.problem)
        self.root_load = np.zeros(self.item_count)
        self.use_relaxation = True
        self.may_use_pairs = True
        self.allowances = np.zeros(0)
        self.random = np.random.default_rng(0)
        self.top_goals = _NO_GOALS

    @property
    def work(self) -> int:
        return int(self.problem.work[0])

    def run(self) -> None:
        stages = (
            self._branch_briefly,
            self._search_transposed,
            self._relax_root,
            self._take_first_turns,
            self._narrow_wide_gaps,
            self._take_turns,
            self._use_pairs,
        )
        for stage in stages:
            if not self._is_finished():
                stage()

    def _branch_briefly(self) -> None:
        """Most real tables have so few items that plain branching ends before anything cleverer would pay."""
        divisor = _FEW_ITEMS_DIVISOR if self.item_count < _FEW_ITEMS else _MANY_ITEMS_DIVISOR
        # The first try is small enough to be interpreted, so a small table never loads numba.
        for allowance in (LITTLE_WORK, self.budget / divisor):
            if not self._is_finished():
                self._prove_without_relaxation(allowance)

    def _search_transposed(self) -> None:
        transposed = None if self.is_weighted else Transposed.if_smaller(self.solver)
        if transposed is None:
            return
        share = _TRANSPOSED_SHARE if len(transposed.pattern_rows) < _MANY_PATTERNS else _LARGE_TRANSPOSED_SHARE
        deadline = self.work + self.budget * share
        while not self._is_finished() and self.work < deadline:
            rows_before = self.best.rows.sum()
            solver = transposed.make_solver()
            Strategy(solver, (deadline - self.work) * _TRANSPOSED_PASS_SHARE, is_transposed=True).run()
            transposed.update_original(solver)
            self.problem.work[0] += solver.problem.work[0] + _RANKING_WORK
            if self.best.rows.sum() == rows_before:
                break

    def _relax_root(self) -> None:
        """Bound every goal by the relaxation, and try the sub-sets that it suggests."""
        problem = self.problem
        solver = self.solver
        items = np.arange(1, self.item_count)
        gaps = sum(int(np.bitwise_count(problem.observed[0] & ~rows).sum()) for rows in problem.observed)
        rounds = int(np.clip(_ROOT_ROUND_SHARE * self.budget / (gaps + 1), 1, _MAX_ROOT_ROUNDS))
        relax(problem, self.relaxation, problem.observed[0], items, rounds)
        self.root_load = self.relaxation.load.copy()
        weight = self.relaxation.weight
        cheapest_first = items[np.argsort((self.root_load / weight)[items], kind="stable")]
        try_order(problem, self.best, cheapest_first)
        solver.tighten(bound_by_loads(solver.item_rows[0], self.root_load, weight, cheapest_first, solver.goal_weight))
        add_greedily(problem, self.best)
        self.use_relaxation = bool(self._highest_possible_score() < _LOOSE_RELAXATION * solver.score)
        self.allowances = np.array(_TURNS_IF_TIGHT if self.use_relaxation else _TURNS_IF_LOOSE, float)
        self.allowances *= _TURN_WORK + _TURN_WORK_PER_WORD * problem.observed.size

    def _take_first_turns(self) -> None:
        self._update_top_goals()
        self._take_turns(self.work + self.budget * _FIRST_TURNS_SHARE)

    def _take_turns(self, deadline: float = np.inf) -> None:
        """Alternate between the tactics, and give more work to those that narrow the gap."""
        tactics = (self._search_locally, self._prove_top, self._prove_others, self._prove_without_relaxation)
        while self.work < min(deadline, self.budget) and not self._is_finished():
            for turn, tactic in enumerate(tactics):
                gap_before = self._total_gap()
                tactic(self.allowances[turn])
                if self._total_gap() < gap_before:
                    self.allowances[turn] *= _GROWTH_AFTER_PROGRESS
                elif tactic != self._search_locally:
                    self.allowances[turn] *= _GROWTH_AFTER_FAILED_PROOF

    def _narrow_wide_gaps(self) -> None:
        """Turn to the semidefinite relaxation for those of the top k that branching has left wide open."""
        if self.is_transposed or not len(self._wide_top_goals()):
            return
        # Its bound is tight only near the widths that it is fitted to, so those should first come to rest.
        self._search_locally(self.budget * _SETTLING_SHARE)
        self._update_top_goals()
        from salvage.maximizer.semidefinite import narrow_gaps  # few searches get here, and SciPy is slow to load

        gap_before = self._total_gap()
        narrow_gaps(self.solver, self._wide_top_goals(), self.budget * _SEMIDEFINITE_SHARE, self.random)
        if self._total_gap() < gap_before:
            self.may_use_pairs = False  # the pair bound is weaker
            if len(self._wide_top_goals()) == len(self.top_goals):
                self._search_locally(np.inf)  # branching cannot get near this bound

    def _wide_top_goals(self) -> Integers:
        goals = np.sort(self.top_goals)
        return goals[self.solver.bound[goals] > (1 + _WIDE_GAP) * self.solver.goal_rows[goals]]

    def _use_pairs(self) -> None:
        pair_work = self.item_count * self.problem.observed.size / 4 + _WORK_PER_PAIR * self.item_count**2
        if self.may_use_pairs and _MIN_PAIR_ITEMS <= self.item_count <= _MAX_PAIR_ITEMS and pair_work < self.budget:
            self.solver.tighten(bound_by_pairs(self.problem, self.solver.item_rows, self.solver.goal_weight))
            self.problem.work[0] += _WORK_PER_PAIR * self.item_count**2

    def _search_locally(self, allowance: float) -> None:
        """Start local searches from incumbents near an open goal, often one of the top k."""
        goals = self._open_goals()
        if not len(goals) and not len(self.top_goals):
            return
        deadline = min(self.budget, self.work + allowance)
        while self.work < deadline:
            on_top = len(self.top_goals) > 0 and (len(goals) == 0 or self.random.random() < _TOP_FOCUS)
            goal = self.random.choice(self.top_goals if on_top else goals)
            nearby = int(goal + self.random.normal() * (1 + goal / _WIDTHS_PER_SPREAD))
            widest_found = int(np.count_nonzero(self.solver.goal_rows)) - 1
            taken = self.solver.items(max(0, min(nearby, widest_found)))
            state = SearchState.starting_at(self.problem, taken)
            draws = self.random.random((_MOVES, DRAWS_PER_MOVE))
            search_locally(self.problem, self.best, state, int(taken[1:].sum()), self.solver.goal_weight[goal], draws)
            self.problem.work[0] += 2 * _CALL_WORK

    def _prove_top(self, allowance: float) -> None:
        """Prove that no sub-set has a higher score, then the width of each of the top k."""
        if self.work >= self.budget:
            return
        if self.solver.score_bound > self.solver.score:
            self._close_or_halve(_NO_GOALS, allowance / 2, with_score=True)
        self._update_top_goals()
        for goal in self.top_goals:
            self._close_or_halve(np.array([goal]), allowance / len(self.top_goals))

    def _prove_others(self, allowance: float) -> None:
        """Neighbouring widths agree on most items, so they are proved together."""
        goals = self._open_goals()
        if np.isin(self.top_goals, goals).any():
            allowance /= _WAITING_DIVISOR
        deadline = self.work + allowance
        windows = np.array_split(goals, np.clip(len(goals), 1, _WINDOWS))
        for done, window in enumerate(windows):
            self._close_or_halve(window, _WINDOW_OVERDRAFT * (deadline - self.work) / (len(windows) - done))

    def _prove_without_relaxation(self, allowance: float) -> None:
        self._try_claim(self._open_goals(), self.is_weighted, 0, allowance, use_relaxation=False)

    def _close_or_halve(self, goals: Integers, allowance: float, with_score: bool = False) -> None:
        """Close the gap of these goals or, failing that, halve it a few times."""
        deadline = self.work + allowance
        if self._try_claim(goals, with_score, 0, allowance / 2, self.use_relaxation):
            return
        for _ in range(_HALVINGS):
            if not self._try_claim(goals, with_score, 0.5, deadline - self.work, self.use_relaxation):
                break

    def _try_claim(
        self, goals: Integers, with_score: bool, gap_share: float, allowance: float, use_relaxation: bool
    ) -> bool:
        """Try to prove that at most this share of the present gap remains, and if so tighten the bounds."""
        solver = self.solver
        rows = self.best.rows
        goals = goals[solver.bound[goals] > rows[goals]]
        allowance = min(allowance, self.budget - self.work)
        if not (len(goals) or with_score) or allowance <= 0:
            return False
        slack = np.floor(gap_share * (solver.bound[goals] - rows[goals]))
        score_slack = gap_share * max(0.0, self._highest_possible_score() - solver.score) if with_score else np.inf
        claim = Claim(goals, slack, score_slack, use_relaxation)
        deadline = self.work + int(allowance)
        is_proved = prove(self.problem, deadline, self.best, self.tree, self.relaxation, claim, self.root_load)
        self.problem.work[0] += _CALL_WORK
        if is_proved:
            solver.score_bound = min(solver.score_bound, solver.score + score_slack)
            bound = np.minimum(solver.bound, solver.score_bound * ROUND_UP / solver.goal_weight).astype(np.int64)
            bound[goals] = rows[goals] + slack
            solver.tighten(bound)
        return is_proved

    def _update_top_goals(self) -> None:
        goals = [self.solver.goal_of(incumbent) for incumbent in self.solver.top(self.solver.settings.top_k)]
        self.top_goals = np.array([goal for goal in goals if goal >= 0], np.int64)
        self.problem.work[0] += _RANKING_WORK

    def _open_goals(self) -> Integers:
        """Return the goals left to prove. A weighted search for one sub-set needs only the best score."""
        return _NO_GOALS if self.is_weighted and self.solver.settings.top_k == 1 else self.solver.open_goals()

    def _is_finished(self) -> bool:
        score_is_open = self.is_weighted and self.solver.score_bound > self.solver.score
        return not len(self._open_goals()) and not score_is_open

    def _total_gap(self) -> float:
        solver = self.solver
        return float((solver.bound - solver.goal_rows).sum() + solver.score_bound - solver.score)

    def _highest_possible_score(self) -> float:
        solver = self.solver
        # A weighted sub-set that reaches one goal may weigh almost as much as the next.
        rows = np.append(solver.item_rows[0], solver.bound)[:-1] if self.is_weighted else solver.bound
        return min(solver.score_bound, float((rows * solver.goal_weight).max(initial=0)))
