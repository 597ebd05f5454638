"""The search against brute force. Small tables end at its first stage, so each stage is also put to work alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from scipy.optimize import Bounds, LinearConstraint, milp

import salvage
from salvage.core.mask import Mask, pack
from salvage.maximizer import best_weighted, quotas, search, strategy
from salvage.maximizer.semidefinite import Semidefinite
from salvage.settings.search import SearchSettings
from tests.maximizer import plain
from tests.maximizer.plain import generators, with_gaps

WITHOUT = {
    "every stage": [],
    "transposed first": ["_branch_briefly"],
    "relaxation": ["_branch_briefly", "_search_transposed", "_prove_without_relaxation", "_search_locally"],
    "local search and bounds": ["_branch_briefly", "_search_transposed", "_try_claim"],
}


def random_case(rng):
    """A small table, random constraints, the search's arguments, and every feasible sub-set."""
    rows, columns = rng.choice([3, 12, 70, 400, 1500]), rng.integers(1, 10)
    seen, named = plain.random_table(rng, rows, columns), rng.permutation(columns).tolist()
    options = {"require": named[:1], "exclude": named[1:3], "min_rows": int(rng.integers(1, rows + 1) // 2 + 1)}
    options["min_columns"] = int(rng.integers(1, columns + 1))
    limits = {key: value for key, value in options.items() if rng.random() < 0.3}
    classes, groups = rng.integers(3, size=rows) ** 2 // 3, np.arange(rows) * 4 // rows
    per_class, share = int(rng.choice([0, 0, 1, rows // 8])), float(rng.choice([0, 0, 0.25, 0.5]))
    parts = [(classes == label, per_class) for label in set(classes)]
    parts += [(groups == label, share * (groups == label).sum()) for label in set(groups)]
    constraints = SearchSettings(**limits, min_class_rows=per_class, min_group_coverage=share)
    needs = quotas(constraints, pa.array(classes), pa.array(groups))
    return (
        Mask(range(columns), rows, pack(seen.T)),
        constraints,
        needs,
        plain.feasible_subsets(seen, **limits, parts=parts),
    )


def random_weights(rng, columns):
    return dict(enumerate((rng.lognormal(0, rng.choice([0.1, 2]), columns) * (rng.random(columns) < 0.8)).tolist()))


def check(frontier, subsets, weights):
    """Whatever was found exists, no bound is too low, and returns whether all of it is proved."""
    best = plain.best_rows(subsets, len(frontier.rows))
    for k, (rows, most, bound) in enumerate(zip(frontier.rows, best, frontier.bound, strict=True), 1):
        assert rows <= most <= bound
        if rows:
            assert (len(frontier.columns(k)), subsets[tuple(frontier.columns(k))]) == (k, rows)
    scores = {columns: rows * sum(weights[c] for c in columns) for columns, rows in subsets.items()}
    best_scoring, highest = best_weighted(frontier, weights), max(scores.values(), default=0)
    if best_scoring is None:
        return frontier.proved and not highest
    assert best_scoring.score == pytest.approx(scores[tuple(best_scoring.columns)])
    heavier = [rows for columns, rows in subsets.items() if scores[columns] / rows >= best_scoring.weight * (1 - 1e-12)]
    assert best_scoring.bound >= max(heavier)
    return frontier.proved and best_scoring.proved and best_scoring.score == pytest.approx(highest)


def skipping(stages):
    stack = ExitStack()
    for stage in stages:
        stack.enter_context(patch.object(strategy.Strategy, stage, lambda *_, **__: False))
    return stack


@pytest.mark.parametrize("stages", ["every stage", "transposed first", "relaxation"])
@settings(max_examples=150)
@given(generators)
def test_the_optimum_is_found_and_proved_under_any_constraints(stages, rng):
    mask, constraints, needs, subsets = random_case(rng)
    with skipping(WITHOUT[stages]):
        assert check(search(mask, constraints, needs), subsets, random_weights(rng, len(mask.names)))


@pytest.mark.parametrize("stages", WITHOUT)
@settings(max_examples=100)
@given(generators)
def test_a_search_that_is_cut_short_gives_valid_bounds(stages, rng):
    mask, constraints, needs, subsets = random_case(rng)
    effort = 10 ** rng.uniform(-7, -1.5)
    with skipping(WITHOUT[stages]):
        frontier = search(mask, constraints.updated(effort=effort), needs)
        check(frontier, subsets, random_weights(rng, len(mask.names)))
    greedy = search(mask, constraints.updated(method="greedy"), needs)
    check(greedy, subsets, random_weights(rng, len(mask.names)))
    assert all(np.greater_equal(frontier.rows, greedy.rows))


@settings(max_examples=60)
@given(generators)
def test_a_gap_that_is_only_narrowed_stays_a_bound(rng):
    mask, constraints, needs, subsets = random_case(rng)
    claim = strategy.Strategy._try_claim

    def never_exact(self, goals, with_score, share, *rest, **more):
        return share > 0 and claim(self, goals, with_score, share, *rest, **more)

    with skipping(["_search_locally"]), patch.object(strategy.Strategy, "_try_claim", never_exact):
        check(search(mask, constraints.updated(effort=0.05), needs), subsets, random_weights(rng, len(mask.names)))


@pytest.mark.parametrize("transposed", [False, True], ids=["more rows", "more columns"])
@settings(max_examples=100)
@given(generators)
def test_the_semidefinite_bound_is_valid_however_it_is_fitted(transposed, rng):
    seen = plain.random_table(rng, rng.choice([5, 8] if transposed else [70, 1500]), 11)
    seen[:, 1:] &= rng.random((len(seen), 10)) > rng.choice([0.02, 0.2])
    required = [0] if rng.random() < 0.3 else []
    subsets = plain.feasible_subsets(seen, require=required)
    frontier = salvage.maximize(with_gaps(seen), require=required, method="greedy")
    weights = {column: 1e-9 * weight for column, weight in random_weights(rng, 11).items()}
    solver = (rng.random() < 0.5 and frontier.solve_weighted(frontier.settings, weights)) or frontier.solver
    items = np.flatnonzero((solver.problem.weight[1:] > 0) & (solver.item_rows[1:] >= rng.random() * len(seen) / 2)) + 1
    assume(len(items) >= 3)

    relaxation = Semidefinite(solver, items, rng.choice([5, 50, 1e6]), rng)
    relaxation.fit(rng.choice(solver.goal_weight), rng.choice([1, 10, 200]))
    if rng.random() < 0.3:
        relaxation.mixing.penalty[:] *= rng.random(len(items))
    bound = relaxation.bound(solver.goal_weight)

    by_column = np.ones(11) if solver.weights is None else solver.weights
    weight = np.array([by_column[list(columns)].sum() for columns in subsets])
    rows = np.array(list(subsets.values()))
    assert all(
        rows[weight >= goal].max(initial=0) <= most for goal, most in zip(solver.goal_weight, bound, strict=True)
    )


def test_penalties_that_are_too_small_give_no_bound():
    seen = np.random.default_rng(0).random((300, 30)) > 0.05
    solver = salvage.maximize(with_gaps(seen), method="greedy").solver
    relaxation = Semidefinite(solver, np.arange(1, 31), 1e6, np.random.default_rng(0))
    relaxation.fit(15, 100)
    assert solver.goal_rows[14] <= relaxation.bound(solver.goal_weight)[14] < 1.1 * solver.goal_rows[14]
    with patch("salvage.maximizer.semidefinite._MARGINS", [0.9]):
        assert (relaxation.bound(solver.goal_weight) == 300).all()


def test_a_plant_too_wide_for_branching_has_its_gap_narrowed():
    table = with_gaps(plain.simulated_plant(np.random.default_rng(0), 200, 1500))
    with skipping(["_narrow_wide_gaps"]):
        branched = salvage.maximize(table, effort=0.2)
    narrowed = salvage.maximize(table, effort=0.2)
    assert all(np.greater_equal(narrowed.bound, branched.rows))
    assert max(subset.gap for subset in narrowed.top()) < max(subset.gap for subset in branched.top()) / 4


def solve_as_integer_program(seen, k):
    patterns, counts = np.unique(seen, axis=0, return_counts=True)
    gaps, size = np.argwhere(~patterns), sum(patterns.shape)
    exclusive = np.zeros((len(gaps), size))
    exclusive[np.arange(len(gaps)), gaps[:, 0]] = exclusive[np.arange(len(gaps)), len(patterns) + gaps[:, 1]] = 1
    is_column = np.arange(size) >= len(patterns)
    constraints = [LinearConstraint(exclusive, ub=1), LinearConstraint(is_column, lb=k)]
    costs = np.append(-counts, np.zeros(seen.shape[1]))
    solution = milp(
        costs, constraints=constraints, integrality=is_column, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}
    )
    return round(-solution.fun)


def test_a_plant_too_wide_for_brute_force_agrees_with_an_integer_program():
    seen = plain.simulated_plant(np.random.default_rng(0), 5000, 200)
    frontier = salvage.maximize(with_gaps(seen))
    assert frontier.proved
    assert sum(frontier.rows) > sum(frontier.greedy_rows)
    for k in (30, 90, len(frontier.top(1)[0].columns), 180):
        assert (
            frontier.rows[k - 1] == solve_as_integer_program(seen, k) == plain.complete(seen, frontier.columns(k)).sum()
        )


def test_a_table_of_few_rows_and_many_columns_is_proved():
    seen = np.random.default_rng(0).random((12, 3000)) > 0.3
    most_columns = plain.best_rows(plain.feasible_subsets(seen.T), 12)
    frontier = salvage.maximize(with_gaps(seen))
    assert frontier.rows == frontier.bound == [sum(columns >= k for columns in most_columns) for k in range(1, 3001)]


def test_more_effort_narrows_the_gap_on_scattered_gaps():
    table = with_gaps(np.random.default_rng(0).random((2000, 120)) > 0.03)
    little, more = (salvage.maximize(table, effort=effort) for effort in (0.001, 0.3))
    assert not more.proved
    assert sum(more.greedy_rows) <= sum(little.rows) < sum(more.rows) < sum(more.bound) < sum(little.bound)


def test_the_answer_does_not_depend_on_threads():
    table = with_gaps(np.random.default_rng(0).random((45_000, 200)) > 0.02).astype(np.float32)

    def answer(_=None):
        frontier = salvage.maximize(table, effort=0.05)
        return frontier.rows, frontier.bound, frontier.top(3)

    threads = pa.cpu_count()
    try:
        pa.set_cpu_count(1)
        alone = answer()
        pa.set_cpu_count(4)
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(answer, range(3))) == [alone] * 3
    finally:
        pa.set_cpu_count(threads)
