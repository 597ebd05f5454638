"""Tabu search: drop a few items from a good sub-set, add the cheapest others, and repeat."""

from typing import NamedTuple, Self

import numpy as np

from salvage.core.jit import ONE, helper, kernel, popcount
from salvage.core.mask import Bits
from salvage.core.tables import Flags, Floats, Integers
from salvage.maximizer.problem import Incumbents, Problem, copy_state, count_observed, lowest_bit, take_item, try_order

DRAWS_PER_MOVE = 8
"""Uniform random numbers: one for the kind of move, one for how long its items are tabu, and the rest for lost rows."""

_MAX_TABU_MOVES = 4
_TINY_WEIGHT = 1e-30  # losses are divided by weights
_RECOUNT_COST = 6  # updating a count for a changed word is this many times slower than counting a word afresh


class SearchState(NamedTuple):
    """The current sub-set, which is the first items of `order`, and working arrays."""

    order: Integers
    rows_with: Integers
    """For each item, the rows that the sub-set would have if it were added."""
    tabu_until: Integers
    """For each item that was dropped, the first move at which it may come back."""
    surviving: Bits
    counted: Bits
    """The rows that survived when `rows_with` was last counted."""
    nearly_surviving: Bits
    """The rows that lack at most one item."""
    changed_words: Integers
    surplus: Integers

    @classmethod
    def starting_at(cls, problem: Problem, taken: Flags) -> Self:
        items, words = problem.observed.shape
        return cls(
            order=np.argsort(~taken[1:], kind="stable") + 1,
            rows_with=np.zeros(items, np.int64),
            tabu_until=np.zeros(items, np.int64),
            surviving=np.zeros(words, np.uint64),
            counted=np.zeros(words, np.uint64),
            nearly_surviving=np.zeros(words, np.uint64),
            changed_words=np.zeros(words, np.int64),
            surplus=problem.surplus.copy(),
        )


def add_greedily(problem: Problem, best: Incumbents) -> None:
    """Go from no item to all, always adding the one that loses the fewest rows for its weight."""
    state = SearchState.starting_at(problem, np.zeros(len(problem.observed), bool))
    search_locally(problem, best, state, 0, np.inf, np.zeros((0, DRAWS_PER_MOVE)))


@kernel
def search_locally(
    problem: Problem, best: Incumbents, state: SearchState, size: int, goal_weight: float, draws: Floats
) -> None:
    """Start from the first `size` items and add items up to `goal_weight`. Then make a move for each row of `draws`."""
    order = state.order
    for move in range(len(draws) + 1):
        if move > 0 and size > 0:
            size = _drop_items(problem, state, size, move, draws[move - 1])
        copy_state(problem.observed[0], problem.surplus, state.surviving, state.surplus)
        weight = problem.weight[0]
        width = problem.width[0]
        for item in order[:size]:
            take_item(problem, state.surviving, state.surplus, item)
            weight += problem.weight[item]
            width += problem.width[item]
        while size < len(order):
            may_lose_rows = weight < goal_weight or width < problem.min_columns
            position = _cheapest_item(problem, state, size, move, may_lose_rows)
            if position < 0:
                break
            item = order[position]
            if not take_item(problem, state.surviving, state.surplus, item):
                state.tabu_until[item] = move + 1
                continue
            order[position] = order[size]
            order[size] = item
            size += 1
            weight += problem.weight[item]
            width += problem.width[item]
        try_order(problem, best, order[:size])


@helper
def _cheapest_item(problem: Problem, state: SearchState, size: int, move: int, may_lose_rows: bool) -> int:
    """Return the position of the allowed item that loses the fewest rows for its weight, or -1 if there is none."""
    _recount(problem, state)
    rows = state.rows_with[0]
    cheapest = -1
    lowest_price = np.inf
    for position in range(size, len(state.order)):
        item = state.order[position]
        if state.rows_with[item] == rows:
            problem.work[0] += 4 * (position - size)
            return position
        price = (rows - state.rows_with[item]) / (problem.weight[item] + _TINY_WEIGHT)
        if price < lowest_price and state.rows_with[item] >= problem.min_rows and state.tabu_until[item] <= move:
            cheapest = position
            lowest_price = price
    problem.work[0] += 4 * (len(state.order) - size)
    return cheapest if may_lose_rows else -1


@helper
def _recount(problem: Problem, state: SearchState) -> None:
    """Bring `rows_with` up to date, reading only the words that changed if they are few."""
    observed = problem.observed
    surviving = state.surviving
    counted = state.counted
    changes = 0
    for word in range(len(surviving)):
        state.changed_words[changes] = word
        changes += surviving[word] != counted[word]
    if _RECOUNT_COST * changes > len(surviving):
        for item in range(len(observed)):
            state.rows_with[item] = count_observed(problem, surviving, item)
    elif changes > 0:
        for item in range(len(observed)):
            gain = 0
            for word in state.changed_words[:changes]:
                now = popcount(observed[item, word] & surviving[word])
                before = popcount(observed[item, word] & counted[word])
                gain += problem.multiplicity[word] * (now - before)
            state.rows_with[item] += gain
        problem.work[0] += len(observed) * (4 + 2 * changes)
    for word in range(len(surviving)):
        counted[word] = surviving[word]
    problem.work[0] += len(surviving)


@helper
def _drop_items(problem: Problem, state: SearchState, size: int, move: int, draws: Floats) -> int:
    """Drop either the item that costs most rows for its weight, or all that one lost row lacks. Return the new size."""
    observed = problem.observed
    order = state.order
    surviving = state.surviving
    nearly_surviving = state.nearly_surviving
    for word in range(len(surviving)):
        surviving[word] = observed[0, word]
        nearly_surviving[word] = observed[0, word]
    for item in order[:size]:
        for word in range(len(surviving)):
            nearly_surviving[word] = (nearly_surviving[word] & observed[item, word]) | surviving[word]
            surviving[word] &= observed[item, word]
    problem.work[0] += size * (20 + len(surviving) // 4)

    costliest = -1
    lost_bit = -1
    if draws[0] < 0.5:
        rows = count_observed(problem, nearly_surviving, 0)
        highest_price = -1.0
        for item in order[:size]:
            price = (rows - count_observed(problem, nearly_surviving, item)) / (problem.weight[item] + _TINY_WEIGHT)
            if price > highest_price:
                costliest = item
                highest_price = price
    else:
        lost_bit = _easiest_lost_bit(problem, state, size, draws[2:])

    remaining = 0
    for position in range(size):
        item = order[position]
        if item == costliest or (lost_bit >= 0 and _is_missing(problem, item, lost_bit)):
            state.tabu_until[item] = move + 1 + int(_MAX_TABU_MOVES * draws[1])
        else:
            order[position] = order[remaining]
            order[remaining] = item
            remaining += 1
    return remaining


@helper
def _easiest_lost_bit(problem: Problem, state: SearchState, size: int, draws: Floats) -> int:
    """Draw a few lost rows, and return the bit of the one that costs the least weight to win back, or -1."""
    easiest = -1
    lowest_cost = np.inf
    for draw in draws:
        word, shift = divmod(int(draw * 64 * len(state.surviving)), 64)
        lost = (problem.observed[0, word] & ~state.surviving[word]) >> np.uint64(shift)
        if lost:
            bit = word * 64 + shift + lowest_bit(lost)
            blocking_weight = 0.0
            for item in state.order[:size]:
                blocking_weight += problem.weight[item] * _is_missing(problem, item, bit)
            cost = blocking_weight / problem.multiplicity[word]
            if cost < lowest_cost:
                easiest = bit
                lowest_cost = cost
    problem.work[0] += 4 * size * len(draws)
    return easiest


@helper
def _is_missing(problem: Problem, item: int, bit: int) -> bool:
    return not (problem.observed[item, bit // 64] >> np.uint64(bit % 64)) & ONE
