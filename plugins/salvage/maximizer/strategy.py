"""Spends a budget of work on a search: on finding better sub-sets, and on proving that there are none.

Work is counted, never timed, and chance is seeded, so the same input always gets the same answer.
"""

import numpy as np

from salvage.core.jit import LITTLE_WORK
from salvage.maximizer.bounds import by_loads, by_pairs
from salvage.maximizer.branch import Claim, Tree, branch
from salvage.maximizer.local import DRAWS, Walker, fill_greedily, wander
from salvage.maximizer.patterns import Integers
from salvage.maximizer.problem import offer
from salvage.maximizer.relaxation import Sharing, relax
from salvage.maximizer.solver import CHAMPION, Solver
from salvage.maximizer.transposed import Transposed

_NO_GOALS = np.zeros(0, np.int64)
_WINDOWS = 24
_MOVES = 12
_CALL_WORK = 30_000
"""What Python spends on one call of a kernel."""


def improve(solver: Solver) -> None:
    """Search within a budget that grows with the items, and at most in proportion to the rows."""
    seen = solver.problem.seen
    work = np.clip(1.5e6 * len(seen), 3e8, 1.5e9) + min(50 * seen.size, 3e9)
    _Strategy(solver, solver.steering.effort * work / (1 if solver.weights is None else 2)).run()


class _Strategy:
    def __init__(self, solver: Solver, budget: float) -> None:
        self.solver, self.problem, self.records, self.budget = solver, solver.problem, solver.records, budget
        self.weighted, self.items = solver.weights is not None, len(solver.members)
        self.tree, self.sharing = Tree.empty(self.problem, len(solver.reach)), Sharing.empty(self.problem)
        self.root_load, self.relaxed = np.zeros(self.items), True
        self.random = np.random.default_rng(0)
        self.published = _NO_GOALS

    @property
    def work(self) -> int:
        return int(self.problem.work[0])

    def run(self) -> None:
        for stage in (self._try_plainly, self._try_transposed, self._relax, self._take_turns, self._bound_by_pairs):
            if not self._finished():
                stage()

    def _try_plainly(self) -> None:
        """Most real tables have so few items that plain branching ends before anything cleverer would pay."""
        for allowance in (LITTLE_WORK, self.budget / (3 if self.items < 100 else 200)):
            if not self._finished():
                self._prove_plainly(allowance)

    def _try_transposed(self) -> None:
        transposed = None if self.weighted else Transposed.if_smaller(self.solver)
        deadline, found = self.work + self.budget * 2 / 3, -1
        while transposed and not self._finished() and self.work < deadline and found < self.records.rows.sum():
            found, question = self.records.rows.sum(), transposed.question()
            _Strategy(question, (deadline - self.work) * 3 / 4).run()
            transposed.learn(question)
            self.problem.work[0] += question.problem.work[0] + 100 * _CALL_WORK

    def _relax(self) -> None:
        problem, solver, items = self.problem, self.solver, np.arange(1, self.items)
        gaps = sum(int(np.bitwise_count(problem.seen[0] & ~seen).sum()) for seen in problem.seen)
        relax(problem, self.sharing, problem.seen[0], items, int(np.clip(self.budget / 100 / (gaps + 1), 1, 100)))
        self.root_load = self.sharing.load.copy()
        items = items[np.argsort((self.root_load / self.sharing.capacity)[items], kind="stable")]
        offer(problem, self.records, items)
        solver.tighten(by_loads(solver.kept[0], self.root_load, self.sharing.capacity, items, solver.reach))
        fill_greedily(problem, self.records)
        # Where the relaxation is far off it would only slow the branching, and little can be proved in any case.
        self.relaxed = bool(self._score_ceiling() < 1.5 * solver.score)

    def _take_turns(self) -> None:
        """A tactic that narrowed the gap gets more work next turn. So does a failed proof, which has to start over."""
        tactics = self._wander, self._prove_top, self._prove_rest, self._prove_plainly
        allowances = np.array([2, 4, 20, 1] if self.relaxed else [20, 1, 1, 1]) * (1e6 + 5 * self.problem.seen.size)
        self._rank()
        while self.work < self.budget and not self._finished():
            for turn, tactic in enumerate(tactics):
                before = self._gap()
                tactic(allowances[turn])
                allowances[turn] *= 3 if self._gap() < before else 1 if tactic == self._wander else 2

    def _bound_by_pairs(self) -> None:
        if 3 < self.items <= 3000 and self.items * self.problem.seen.size < 4 * self.budget:
            self.solver.tighten(by_pairs(self.problem, self.solver.kept, self.solver.reach))
            self.problem.work[0] += 20 * self.items**2

    def _wander(self, allowance: float) -> None:
        """Local search from records near an open goal, often one that will be published."""
        goals, deadline = self._goals(), min(self.budget, self.work + allowance)
        while self.work < deadline and len(goals) + len(self.published):
            focused = len(self.published) and (not len(goals) or self.random.random() < 0.4)
            goal = self.random.choice(self.published if focused else goals)
            near = int(goal + self.random.normal() * (1 + goal / 30))
            record = max(0, min(near, int(np.count_nonzero(self.records.rows[:CHAMPION])) - 1))
            taken, draws = self.solver.taken(record), self.random.random((_MOVES, DRAWS))
            walker = Walker.at(self.problem, taken)
            wander(self.problem, self.records, walker, int(taken[1:].sum()), self.solver.reach[goal], draws)
            self.problem.work[0] += 2 * _CALL_WORK

    def _prove_top(self, allowance: float) -> None:
        if self.solver.score_bound > self.solver.score:
            self._prove(_NO_GOALS, True, allowance / 2)
        self._rank()
        for goal in self.published:
            self._prove(np.array([goal]), False, allowance / len(self.published))

    def _prove_rest(self, allowance: float) -> None:
        """Neighbouring widths agree on most items, so they are proved together. They wait for the published ones."""
        goals = self._goals()
        deadline = self.work + allowance / (10 if np.isin(self.published, goals).any() else 1)
        windows = np.array_split(goals, np.clip(len(goals), 1, _WINDOWS))
        for done, window in enumerate(windows):
            self._prove(window, False, 1.5 * (deadline - self.work) / (len(windows) - done))

    def _prove_plainly(self, allowance: float) -> None:
        self._claim(self._goals(), self.weighted, 0, allowance, relaxed=False)

    def _prove(self, goals: Integers, champion: bool, allowance: float) -> None:
        """Close the gap or, failing that, halve it a few times."""
        deadline = self.work + allowance
        if not self._claim(goals, champion, 0, allowance / 2, self.relaxed):
            for _ in range(4):
                if not self._claim(goals, champion, 0.5, deadline - self.work, self.relaxed):
                    break

    def _claim(self, goals: Integers, champion: bool, share: float, allowance: float, relaxed: bool) -> bool:
        """Try to show that at most this share of the present gap remains."""
        solver, rows = self.solver, self.records.rows
        goals, allowance = goals[solver.bound[goals] > rows[goals]], min(allowance, self.budget - self.work)
        if not (len(goals) or champion) or allowance <= 0:
            return False
        slack = np.floor(share * (solver.bound[goals] - rows[goals]))
        score_slack = share * max(0.0, self._score_ceiling() - solver.score) if champion else np.inf
        claim, deadline = Claim(goals, slack, score_slack, relaxed), self.work + int(allowance)
        shown = branch(self.problem, self.records, self.tree, self.sharing, claim, self.root_load, deadline)
        self.problem.work[0] += _CALL_WORK
        if shown:
            solver.score_bound = min(solver.score_bound, solver.score + score_slack)
            bound = np.minimum(solver.bound, solver.score_bound * (1 + 1e-12) / solver.reach).astype(np.int64)
            bound[goals] = rows[goals] + slack
            solver.tighten(bound)
        return shown

    def _rank(self) -> None:
        if self.work < self.budget:
            goals = [self.solver.goal_of(record) for record in self.solver.top(self.solver.steering.top_k)]
            self.published = np.array([goal for goal in goals if goal >= 0], np.int64)
            self.problem.work[0] += 100 * _CALL_WORK

    def _goals(self) -> Integers:
        """The open goals, unless only the champion is asked for."""
        return _NO_GOALS if self.weighted and self.solver.steering.top_k == 1 else self.solver.open_goals()

    def _finished(self) -> bool:
        return not len(self._goals()) and not (self.weighted and self.solver.score_bound > self.solver.score)

    def _gap(self) -> float:
        solver = self.solver
        return float((solver.bound - self.records.rows[:CHAMPION]).sum() + solver.score_bound - solver.score)

    def _score_ceiling(self) -> float:
        solver = self.solver
        # A weighted sub-set that reaches one goal may weigh almost as much as the next.
        rows = np.append(solver.kept[0], solver.bound)[:-1] if self.weighted else solver.bound
        return min(solver.score_bound, float((rows * solver.reach).max(initial=0)))
