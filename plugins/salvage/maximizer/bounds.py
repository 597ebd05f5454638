"""Upper bounds on the rows of any sub-set that reaches each goal weight, found without branching."""

import numpy as np

from salvage.core.jit import kernel
from salvage.core.tables import Floats, Integers
from salvage.maximizer.problem import ROUNDING, Problem, count_observed

_ITEM_COUNTS_TRIED = 300  # a bound for some items holds for more too, so the counts between need none of their own


def bound_by_sparsest_item(problem: Problem, item_rows: Integers, goal_weight: Floats) -> Integers:
    """Use that a sub-set has no more rows than its sparsest item."""
    densest_first = np.argsort(-item_rows, kind="stable")
    last_needed = np.maximum(
        np.searchsorted(problem.weight[densest_first].cumsum(), goal_weight),
        np.searchsorted(problem.width[densest_first].cumsum(), problem.min_columns),
    )
    return np.append(item_rows[densest_first], 0)[last_needed]


def bound_by_loads(rows: int, load: Floats, weight: Floats, items: Integers, goal_weight: Floats) -> Integers:
    """Use the relaxation: a sub-set loses at least its items' loads. `items` are in order of load per weight."""
    total_weight = np.append(weight[0], weight[items]).cumsum()
    total_load = np.append(0, load[items]).cumsum()
    return (rows - np.interp(goal_weight, total_weight, total_load) + ROUNDING).astype(np.int64)


def bound_by_pairs(problem: Problem, item_rows: Integers, goal_weight: Floats) -> Integers:
    """Use how seldom two items are missing together. This suits scattered gaps, where the relaxation is weak.

    For a row that lacks x of the items and any whole h, (2hx - x(x - 1)) / (h(h + 1)) is 0 if x is 0 and otherwise at
    most 1 (the Dawson-Sankoff inequality). Summed over rows, x counts the items' gaps and x(x - 1) their shared gaps.
    So that sum is at most the number of rows lost.
    """
    item_count = len(item_rows) - 1
    rows = item_rows[0]
    both_observed = np.zeros((item_count + 1, item_count + 1), np.int64)
    _count_pairs(problem, both_observed)
    gaps = rows - item_rows[1:]
    shared_gaps = both_observed[1:, 1:] + gaps + gaps[:, None] - rows
    np.fill_diagonal(shared_gaps, 0)
    # At [i, n - 1]: the most gaps that item i can share with n others.
    most_shared = np.sort(shared_gaps)[:, ::-1].cumsum(axis=1)

    lost = np.zeros(item_count + 2)
    for count in np.unique(np.geomspace(2, item_count, _ITEM_COUNTS_TRIED).astype(int)):
        shared = most_shared[:, count - 2]
        best_h = int(shared.sum() / max(1, gaps.sum()))  # the inequality is tightest near here
        for h in range(max(1, best_h - 1), best_h + 3):
            smallest_terms = np.partition(2 * h * gaps - shared, count - 1)[:count]
            lost[count] = max(lost[count], smallest_terms.sum() / (h * (h + 1)))
    heaviest_first = np.append(problem.weight[0], np.sort(problem.weight[1:])[::-1])
    fewest_items = np.searchsorted(heaviest_first.cumsum(), goal_weight)
    return (rows - np.maximum.accumulate(lost)[fewest_items] + ROUNDING).astype(np.int64)


@kernel
def _count_pairs(problem: Problem, both_observed: Integers) -> None:
    for item in range(len(both_observed)):
        for other in range(item):
            rows = count_observed(problem, problem.observed[item], other)
            both_observed[item, other] = rows
            both_observed[other, item] = rows
