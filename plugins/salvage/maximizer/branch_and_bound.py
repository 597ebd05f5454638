"""Branch and bound: proving that no sub-set beats the incumbents of some goals, and improving them on the way.

At each node some items are taken, some are left out, and the rest are undecided. The node is closed if no choice among
the undecided items can refute the claim. Otherwise one item is first taken and then left out.
"""

from typing import NamedTuple, Self

import numpy as np

from salvage.core.jit import helper, kernel_unless_small
from salvage.core.mask import Bits
from salvage.core.tables import Floats, Integers
from salvage.maximizer.problem import (
    ROUNDING,
    Incumbents,
    Problem,
    beats_incumbent,
    best_score,
    copy_state,
    count_observed,
    meets_quotas,
    sort_by,
    take_item,
    try_order,
)
from salvage.maximizer.relaxation import Relaxation, relax

# The states of an item.
_UNDECIDED = 0
_TAKEN = 1
_RULED_OUT = 2  # by a bound or a constraint
_SEARCHED = 3  # left out, after the branch that took it has been searched

# What a visit to a node returns, if not an item to branch on.
_CLOSED = -1
_VISIT_AGAIN = -2

_MAX_PATH_WORDS = 1 << 23  # bounds the memory of the path at 64 MB
_NODE_ROUNDS = 4  # of the relaxation: many nodes with rough bounds prove more than few with exact ones
_SCORE_TOLERANCE = 1e-11  # a score that is higher only through rounding refutes nothing
_REVISIT_SHARE = 0.25  # once more of the items than this are decided at a node, its loads are out of date
_LOSS_DIVISOR = 5  # in choosing an item to branch on, its plain loss counts for less than its load


class Claim(NamedTuple):
    """No sub-set beats the incumbent of any of `goals` by more than its `slack` in rows."""

    goals: Integers
    slack: Floats
    score_slack: float
    """Nor does any beat the best score by more than this. Infinite to claim nothing about scores."""
    use_relaxation: bool
    """Whether to bound nodes by the relaxation too, which makes them fewer but slower."""


class Tree(NamedTuple):
    """The path from the root to the current node, and that node's working arrays."""

    surviving: Bits
    """By depth, as are the next two."""
    surplus: Integers
    branch_item: Integers
    state: Integers
    """By item, as are all but the last."""
    decided_at: Integers
    """The depth at which the item got its state."""
    order: Integers
    """The taken items, then the undecided ones."""
    loss: Floats
    """The rows that each undecided item would cost if it were taken next."""
    price: Floats
    """Its load in the relaxation, per weight."""
    excess: Floats
    """See `_find_excesses`."""
    refuting_rows: Floats
    """For each goal of the claim, the rows that would refute it. Infinite where this node cannot have that many."""

    @classmethod
    def empty(cls, problem: Problem, goals: int) -> Self:
        items, words = problem.observed.shape
        depth = min(items + 2, 3 + _MAX_PATH_WORDS // (words + len(problem.surplus)))
        return cls(
            surviving=np.empty((depth, words), np.uint64),
            surplus=np.empty((depth, len(problem.surplus)), np.int64),
            branch_item=np.zeros(depth, np.int64),
            state=np.zeros(items, np.int64),
            decided_at=np.zeros(items, np.int64),
            order=np.zeros(items + 1, np.int64),
            loss=np.zeros(items),
            price=np.zeros(items),
            excess=np.zeros(items),
            refuting_rows=np.zeros(goals),
        )


def _proof_work(problem: Problem, deadline: int, *_: object) -> float:
    return float(max(deadline - problem.work[0], 20 * problem.observed.size))


@kernel_unless_small(_proof_work)
def prove(
    problem: Problem,
    deadline: int,
    best: Incumbents,
    tree: Tree,
    relaxation: Relaxation,
    claim: Claim,
    root_load: Floats,
) -> bool:
    """Search depth first. Return whether the claim was proved before the work counter passed `deadline`."""
    item_count = len(problem.observed)
    for item in range(item_count):
        _decide(tree, item, _UNDECIDED, 0)
        relaxation.load[item] = root_load[item]
    tree.state[0] = _TAKEN
    copy_state(problem.observed[0], problem.surplus, tree.surviving[0], tree.surplus[0])
    depth = 0
    visits = 0
    while problem.work[0] < deadline and depth + 1 < len(tree.surviving):
        outcome = _visit(problem, best, tree, relaxation, claim, depth, visits == 0)
        visits += 1
        if outcome == _CLOSED:
            if depth == 0:
                return True
            for item in range(item_count):
                if tree.decided_at[item] == depth:
                    _decide(tree, item, _UNDECIDED, 0)
            _decide(tree, tree.branch_item[depth], _SEARCHED, depth - 1)
            depth -= 1
        elif outcome != _VISIT_AGAIN:
            surviving = tree.surviving[depth]
            surplus = tree.surplus[depth]
            copy_state(surviving, surplus, tree.surviving[depth + 1], tree.surplus[depth + 1])
            if take_item(problem, tree.surviving[depth + 1], tree.surplus[depth + 1], outcome):
                depth += 1
                tree.branch_item[depth] = outcome
                _decide(tree, outcome, _TAKEN, depth)
                continue
            # Checking every item against the quotas is too slow for every node, but here they bind.
            for item in range(item_count):
                if tree.state[item] == _UNDECIDED and not meets_quotas(problem, surviving, surplus, item):
                    _decide(tree, item, _RULED_OUT, depth)
    return False


@helper
def _decide(tree: Tree, item: int, state: int, depth: int) -> None:
    tree.state[item] = state
    tree.decided_at[item] = depth


@helper
def _visit(
    problem: Problem, best: Incumbents, tree: Tree, relaxation: Relaxation, claim: Claim, depth: int, has_loads: bool
) -> int:
    """Bound the current node. Return the item to branch on, `_CLOSED` or `_VISIT_AGAIN`."""
    surviving = tree.surviving[depth]
    state = tree.state
    order = tree.order
    item_count = len(problem.observed)
    rows = count_observed(problem, surviving, 0)
    problem.work[0] += 100 + 3 * item_count + 3 * len(claim.goals) + len(problem.surplus)
    if rows < problem.min_rows:
        return _CLOSED

    # Take each item that costs no row, and rule out each that leaves too few.
    taken = 0
    weight = 0.0
    width = 0
    for item in range(item_count):
        if state[item] == _SEARCHED and count_observed(problem, surviving, item) == rows:
            return _CLOSED  # the branch that took this item had all that is here, and more
        if state[item] == _UNDECIDED:
            kept = count_observed(problem, surviving, item)
            tree.loss[item] = rows - kept
            if kept == rows:
                _decide(tree, item, _TAKEN, depth)
            elif kept < problem.min_rows:
                _decide(tree, item, _RULED_OUT, depth)
        if state[item] == _TAKEN:
            order[taken] = item
            taken += 1
            weight += problem.weight[item]
            width += problem.width[item]
    if width >= problem.min_columns and beats_incumbent(best, rows, weight):
        try_order(problem, best, order[1:taken])

    # The simple bound: a sub-set has no more rows than its costliest item leaves.
    end = taken
    for item in range(item_count):
        order[end] = item
        end += state[item] == _UNDECIDED
    undecided = order[taken:end]
    sort_by(undecided, tree.loss)
    problem.work[0] += 20 * len(undecided)
    useful = _count_useful_items(problem, best, tree, claim, undecided, rows, weight, width)
    for item in undecided[useful:]:
        _decide(tree, item, _RULED_OUT, depth)
    if useful == 0:
        return _CLOSED
    if not claim.use_relaxation:
        return undecided[useful - 1]

    # The relaxation's bound. Its order of items also makes good sub-sets.
    undecided = undecided[:useful]
    if not has_loads:
        relax(problem, relaxation, surviving, undecided, _NODE_ROUNDS)
    for item in undecided:
        tree.price[item] = relaxation.load[item] / relaxation.weight[item]
    sort_by(undecided, tree.price)
    problem.work[0] += 40 * useful
    if _order_beats_incumbent(problem, best, tree, depth, undecided, weight):
        try_order(problem, best, order[1 : taken + useful])
    critical = _find_excesses(best, tree, relaxation, claim, undecided, float(rows), weight, problem.min_rows)
    if critical < 0:
        return _CLOSED
    return _fix_or_choose(problem, tree, relaxation, depth, undecided, critical)


@helper
def _refuting_score(best: Incumbents, claim: Claim) -> float:
    return (best_score(best) + claim.score_slack) * (1 + _SCORE_TOLERANCE)


@helper
def _count_useful_items(
    problem: Problem, best: Incumbents, tree: Tree, claim: Claim, items: Integers, rows: int, weight: float, width: int
) -> int:
    """Return how many of the items, sorted by loss, could be the costliest of a sub-set that refutes the claim.

    Also set `tree.refuting_rows`.
    """
    refuting_score = _refuting_score(best, claim)
    fewest_refuting_rows = np.inf
    useful = 0
    reached = 0  # the goals of the claim that the items so far weigh enough for
    for position in range(len(items)):
        item = items[position]
        rows_left = rows - tree.loss[item]
        weight += problem.weight[item]
        width += problem.width[item]
        if width < problem.min_columns:
            continue
        while reached < len(claim.goals) and best.goal_weight[claim.goals[reached]] <= weight:
            needed = max(best.rows[claim.goals[reached]] + claim.slack[reached] + 1, problem.min_rows)
            tree.refuting_rows[reached] = needed if rows_left >= needed else np.inf
            fewest_refuting_rows = min(fewest_refuting_rows, needed)
            reached += 1
        if rows_left >= fewest_refuting_rows or rows_left * weight > refuting_score:
            useful = position + 1
    for unreached in range(reached, len(claim.goals)):
        tree.refuting_rows[unreached] = np.inf
    return useful


@helper
def _order_beats_incumbent(
    problem: Problem, best: Incumbents, tree: Tree, depth: int, items: Integers, weight: float
) -> bool:
    """Return whether taking these items in turn from the current node would improve any incumbent."""
    surviving = best.scratch_rows
    surplus = best.scratch_surplus
    copy_state(tree.surviving[depth], tree.surplus[depth], surviving, surplus)
    for item in items:
        weight += problem.weight[item]
        rows = count_observed(problem, surviving, item)
        if rows < problem.min_rows or not take_item(problem, surviving, surplus, item):
            break
        if beats_incumbent(best, rows, weight):
            return True
    return False


@helper
def _find_excesses(
    best: Incumbents,
    tree: Tree,
    relaxation: Relaxation,
    claim: Claim,
    items: Integers,
    rows: float,
    weight: float,
    min_rows: int,
) -> int:
    """Set each item's excess, and return the item with the largest, or -1 if none is above 0.

    With the items in order of price, the relaxation bounds rows against weight by a line segment for each item. An
    item's excess is the most rows by which its segment rises above what the claim allows.
    """
    refuting_score = _refuting_score(best, claim)
    critical = -1
    largest = 0.0
    reached = 0
    for item in items:
        price = tree.price[item]
        end_weight = weight + relaxation.weight[item]
        excess = -np.inf
        while reached < len(claim.goals) and best.goal_weight[claim.goals[reached]] <= end_weight:
            added_weight = max(0.0, best.goal_weight[claim.goals[reached]] - weight)
            excess = max(excess, rows - price * added_weight - tree.refuting_rows[reached] + ROUNDING)
            reached += 1
        if refuting_score < np.inf and rows + ROUNDING >= min_rows:
            # The segment is furthest above the curve rows = score / weight where their slopes are equal.
            tangent = (refuting_score / price) ** 0.5 if price > 0 else end_weight
            peak = min(max(tangent, weight), end_weight)
            allowed_rows = refuting_score / peak if refuting_score else 0
            excess = max(excess, rows - price * (peak - weight) - allowed_rows)
        tree.excess[item] = excess
        if excess > largest:
            critical = item
            largest = excess
        rows -= relaxation.load[item]
        weight = end_weight
    return critical


@helper
def _fix_or_choose(
    problem: Problem, tree: Tree, relaxation: Relaxation, depth: int, items: Integers, critical: int
) -> int:
    """Decide items by their reduced costs, and choose one of the others to branch on.

    The relaxation takes the items that are cheaper than a segment and leaves those that are dearer. If doing the
    opposite with an item would cost every segment its whole excess, the item is decided.
    """
    lowest_price = np.inf
    highest_price = -np.inf
    for item in items:
        if tree.excess[item] > 0:
            lowest_price = min(lowest_price, tree.price[item])
            highest_price = max(highest_price, tree.price[item])
    chosen = critical
    highest_priority = -np.inf
    decided = 0
    for item in items:
        price = tree.price[item]
        weight = relaxation.weight[item]
        is_certain = price < lowest_price or price > highest_price
        for segment in items:
            if not is_certain:
                break
            is_certain = abs(price - tree.price[segment]) * weight > tree.excess[segment]
        if is_certain:
            is_taken = price < lowest_price
            _decide(tree, item, _TAKEN if is_taken else _RULED_OUT, depth)
            if is_taken and not take_item(problem, tree.surviving[depth], tree.surplus[depth], item):
                return _CLOSED
            decided += 1
            problem.work[0] += len(items)
        else:
            # Heavy items whose price is near the critical one split the search best.
            nearness = tree.price[critical] - abs(price - tree.price[critical])
            priority = tree.loss[item] / _LOSS_DIVISOR + nearness * weight
            if priority > highest_priority:
                chosen = item
                highest_priority = priority
    return _VISIT_AGAIN if decided > _REVISIT_SHARE * len(items) else chosen
