"""Branch and bound: shows that no sub-set beats the records of some goals, improving them on the way."""

from typing import NamedTuple, Self

import numpy as np

from salvage.core.jit import helper, kernel_unless_small
from salvage.core.mask import Bits
from salvage.maximizer.patterns import Integers
from salvage.maximizer.problem import (
    ROUNDING,
    Floats,
    Problem,
    Records,
    copy_state,
    fits,
    is_record,
    offer,
    overlap,
    sort_by,
    take,
)
from salvage.maximizer.relaxation import Sharing, relax

UNDECIDED, TAKEN, LEFT, REFUSED = range(4)
"""An item is LEFT when a bound rules it out, and REFUSED once the branch that took it has been searched."""
CLOSED, CHANGED = -1, -2
_MOST_PATH_WORDS = 1 << 23
_ROUNDS = 4
"""Rounds of sharing at each node. Many nodes with rough bounds prove more than few with exact ones."""


class Claim(NamedTuple):
    """No sub-set beats the record of one of `goals` by over its `slack` in rows, or the champion by `score_slack`."""

    goals: Integers
    slack: Floats
    score_slack: float
    relaxed: bool
    """Whether to bound nodes by the relaxation too, which makes them fewer but dearer."""


class Tree(NamedTuple):
    """The path from the root to the present node, by depth, and that node's working arrays."""

    alive: Bits
    surplus: Integers
    branched: Integers
    state: Integers
    decided_at: Integers
    order: Integers
    """The taken items, then the undecided ones."""
    loss: Floats
    """The rows that each undecided item would cost if it were taken next."""
    price: Floats
    """Its load in the relaxation, per weight."""
    excess: Floats
    needed: Floats

    @classmethod
    def empty(cls, problem: Problem, goals: int) -> Self:
        items, words = problem.seen.shape
        depth = min(items + 2, 3 + _MOST_PATH_WORDS // (words + len(problem.surplus)))
        return cls(
            alive=np.empty((depth, words), np.uint64),
            surplus=np.empty((depth, len(problem.surplus)), np.int64),
            branched=np.zeros(depth, np.int64),
            state=np.zeros(items, np.int64),
            decided_at=np.zeros(items, np.int64),
            order=np.zeros(items + 1, np.int64),
            loss=np.zeros(items),
            price=np.zeros(items),
            excess=np.zeros(items),
            needed=np.zeros(goals),
        )


@kernel_unless_small(lambda problem, *others: max(others[-1] - problem.work[0], 20 * problem.seen.size))
def branch(
    problem: Problem, records: Records, tree: Tree, sharing: Sharing, claim: Claim, root_load: Floats, deadline: int
) -> bool:
    """Whether the claim was shown before the work counter passed `deadline`. Depth first, taking before leaving."""
    for item in range(len(problem.seen)):
        tree.state[item], tree.decided_at[item], sharing.load[item] = UNDECIDED, 0, root_load[item]
    tree.state[0], depth, visits = TAKEN, 0, 0
    copy_state(problem.seen[0], problem.surplus, tree.alive[0], tree.surplus[0])
    while problem.work[0] < deadline and depth + 1 < len(tree.alive):
        chosen = _visit(problem, records, tree, sharing, claim, depth, visits > 0)
        visits += 1
        if chosen >= 0:
            copy_state(tree.alive[depth], tree.surplus[depth], tree.alive[depth + 1], tree.surplus[depth + 1])
            if take(problem, tree.alive[depth + 1], tree.surplus[depth + 1], chosen):
                depth += 1
                tree.branched[depth], tree.state[chosen], tree.decided_at[chosen] = chosen, TAKEN, depth
                continue
            for item in range(len(problem.seen)):  # too dear for every node, but here the quotas bind
                if tree.state[item] == UNDECIDED and not fits(problem, tree.alive[depth], tree.surplus[depth], item):
                    tree.state[item], tree.decided_at[item] = LEFT, depth
        elif chosen == CLOSED:
            if not depth:
                return True
            for item in range(len(problem.seen)):
                if tree.decided_at[item] == depth:
                    tree.state[item], tree.decided_at[item] = UNDECIDED, 0
            tree.state[tree.branched[depth]], tree.decided_at[tree.branched[depth]] = REFUSED, depth - 1
            depth -= 1
    return False


@helper
def _visit(
    problem: Problem, records: Records, tree: Tree, sharing: Sharing, claim: Claim, depth: int, stale_loads: bool
) -> int:
    """Returns the item to branch on, CLOSED, or CHANGED if so much was decided that the node needs another visit."""
    alive, surplus, state, order = tree.alive[depth], tree.surplus[depth], tree.state, tree.order
    rows, weight, width, taken, undecided = overlap(problem, alive, 0), 0.0, 0, 0, 0
    problem.work[0] += 100 + 3 * len(problem.seen) + 3 * len(claim.goals) + len(surplus)
    if rows < problem.min_rows:
        return CLOSED
    for item in range(len(problem.seen)):
        if state[item] == REFUSED and overlap(problem, alive, item) == rows:
            return CLOSED  # the branch that took this item had all that is here, and more
        if state[item] == UNDECIDED:
            kept = overlap(problem, alive, item)
            tree.loss[item] = rows - kept
            if kept == rows or kept < problem.min_rows:
                state[item], tree.decided_at[item] = TAKEN if kept == rows else LEFT, depth
        if state[item] == TAKEN:
            order[taken], taken = item, taken + 1
            weight += problem.weight[item]
            width += problem.width[item]
    if width >= problem.min_columns and is_record(records, rows, weight):
        offer(problem, records, order[1:taken])

    for item in range(len(problem.seen)):
        order[taken + undecided] = item
        undecided += state[item] == UNDECIDED
    free = order[taken : taken + undecided]
    sort_by(free, tree.loss)
    problem.work[0] += 20 * len(free)
    useful = _useful_items(problem, records, tree, claim, free, rows, weight, width)
    for item in free[useful:]:
        state[item], tree.decided_at[item] = LEFT, depth
    if not useful or not claim.relaxed:
        return free[useful - 1] if useful else CLOSED

    free = free[:useful]
    if stale_loads:
        relax(problem, sharing, alive, free, _ROUNDS)
    for item in free:
        tree.price[item] = sharing.load[item] / sharing.capacity[item]
    sort_by(free, tree.price)
    problem.work[0] += 40 * useful
    if _leads_to_record(problem, records, tree, depth, free, weight):
        offer(problem, records, order[1 : taken + useful])
    critical = _excesses(records, tree, sharing, claim, free, float(rows), weight, problem.min_rows)
    return _decide(problem, tree, sharing, depth, free, critical) if critical >= 0 else CLOSED


@helper
def _score_needed(records: Records, claim: Claim) -> float:
    return (records.rows[-1] * records.weight[-1] + claim.score_slack) * (1 + 1e-11)


@helper
def _useful_items(
    problem: Problem, records: Records, tree: Tree, claim: Claim, free: Integers, rows: int, weight: float, width: int
) -> int:
    """How many of the items, sorted by loss, could be the costliest of a sub-set that refutes the claim.

    Also sets the rows that would refute it for each goal: infinite where this alone shows that there are too few.
    """
    useful, at, least, score = 0, 0, np.inf, _score_needed(records, claim)
    for place in range(len(free)):
        left = rows - tree.loss[free[place]]
        weight += problem.weight[free[place]]
        width += problem.width[free[place]]
        if width < problem.min_columns:
            continue
        while at < len(claim.goals) and records.reach[claim.goals[at]] <= weight:
            needed = max(records.rows[claim.goals[at]] + claim.slack[at] + 1, problem.min_rows)
            tree.needed[at] = needed if left >= needed else np.inf
            least = min(least, needed)
            at += 1
        if left >= least or left * weight > score:
            useful = place + 1
    for beyond in range(at, len(claim.goals)):
        tree.needed[beyond] = np.inf
    return useful


@helper
def _leads_to_record(problem: Problem, records: Records, tree: Tree, depth: int, free: Integers, weight: float) -> bool:
    alive, surplus = records.walk_alive, records.walk_surplus
    copy_state(tree.alive[depth], tree.surplus[depth], alive, surplus)
    for item in free:
        weight += problem.weight[item]
        rows = overlap(problem, alive, item)
        if rows < problem.min_rows or not take(problem, alive, surplus, item):
            break
        if is_record(records, rows, weight):
            return True
    return False


@helper
def _excesses(
    records: Records, tree: Tree, sharing: Sharing, claim: Claim, free: Integers, rows: float, weight: float, least: int
) -> int:
    """The relaxation bounds rows against weight by a line for each item, in order of price.

    Sets by how many rows each line exceeds what the claim allows. Returns the item whose line does most, or -1.
    """
    critical, most, at, score = -1, 0.0, 0, _score_needed(records, claim)
    for item in free:
        price, reached, excess = tree.price[item], weight + sharing.capacity[item], -np.inf
        while at < len(claim.goals) and records.reach[claim.goals[at]] <= reached:
            beyond = max(0.0, records.reach[claim.goals[at]] - weight)
            excess = max(excess, rows - price * beyond - tree.needed[at] + ROUNDING)
            at += 1
        if score < np.inf and rows + ROUNDING >= least:
            peak = min(max((score / price) ** 0.5 if price > 0 else reached, weight), reached)
            excess = max(excess, rows - price * (peak - weight) - (score / peak if score else 0))
        tree.excess[item] = excess
        if excess > most:
            critical, most = item, excess
        rows, weight = rows - sharing.load[item], reached
    return critical


@helper
def _decide(problem: Problem, tree: Tree, sharing: Sharing, depth: int, free: Integers, critical: int) -> int:
    """Decide each item whose other choice would cost every line its excess, or else pick an item to branch on."""
    cheapest, dearest = np.inf, -np.inf
    for item in free:
        if tree.excess[item] > 0:
            cheapest, dearest = min(cheapest, tree.price[item]), max(dearest, tree.price[item])
    chosen, highest_stake, decided = critical, -np.inf, 0
    for item in free:
        price, capacity = tree.price[item], sharing.capacity[item]
        certain = price < cheapest or price > dearest
        for line in free:
            if not certain:
                break
            certain = abs(price - tree.price[line]) * capacity > tree.excess[line]
        if certain:
            tree.state[item], tree.decided_at[item] = TAKEN if price < cheapest else LEFT, depth
            if price < cheapest and not take(problem, tree.alive[depth], tree.surplus[depth], item):
                return CLOSED
            decided += 1
            problem.work[0] += len(free)
        else:  # heavy items that the relaxation is in two minds about split the search best
            stake = tree.loss[item] / 5 + (tree.price[critical] - abs(price - tree.price[critical])) * capacity
            if stake > highest_stake:
                chosen, highest_stake = item, stake
    return CHANGED if 4 * decided > len(free) else chosen
