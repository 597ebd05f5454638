"""Local search: drop a few items from a good sub-set, add the cheapest others, and repeat."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel, popcount
from salvage.core.mask import Bits
from salvage.maximizer.patterns import Integers
from salvage.maximizer.problem import Floats, Problem, Records, copy_state, lowest_bit, offer, overlap, take

DRAWS = 8
"""Random numbers that one move uses."""
_WEIGHTLESS = 1e-30


class Walker(NamedTuple):
    """The present sub-set, as the first items of `order`, with the rows that each item would keep if it were added."""

    order: Integers
    kept: Integers
    barred_until: Integers
    """The first move at which an item that was dropped may come back."""
    alive: Bits
    counted: Bits
    """The rows that were alive when `kept` was last counted."""
    nearly_alive: Bits
    """The rows that lack at most one item."""
    changed_words: Integers
    surplus: Integers

    @classmethod
    def at(cls, problem: Problem, taken: NDArray[np.bool_]) -> Self:
        items, words = problem.seen.shape
        return cls(
            order=np.argsort(~taken[1:], kind="stable") + 1,
            kept=np.zeros(items, np.int64),
            barred_until=np.zeros(items, np.int64),
            alive=np.zeros(words, np.uint64),
            counted=np.zeros(words, np.uint64),
            nearly_alive=np.zeros(words, np.uint64),
            changed_words=np.zeros(words, np.int64),
            surplus=problem.surplus.copy(),
        )


def fill_greedily(problem: Problem, records: Records) -> None:
    """From no item to all, always add the one that loses fewest rows for its weight."""
    wander(problem, records, Walker.at(problem, np.zeros(len(problem.seen), bool)), 0, np.inf, np.zeros((0, DRAWS)))


@kernel
def wander(problem: Problem, records: Records, walker: Walker, size: int, reach: float, draws: Floats) -> None:
    """Start from the first `size` items, fill up to the weight `reach`, then make a move for each row of draws."""
    order = walker.order
    for move in range(len(draws) + 1):
        if move and size:
            size = _drop(problem, walker, size, move, draws[move - 1])
        copy_state(problem.seen[0], problem.surplus, walker.alive, walker.surplus)
        weight, width = problem.weight[0], problem.width[0]
        for item in order[:size]:
            take(problem, walker.alive, walker.surplus, item)
            weight += problem.weight[item]
            width += problem.width[item]
        while size < len(order):
            place = _cheapest(problem, walker, size, move, weight < reach or width < problem.min_columns)
            if place < 0:
                break
            if not take(problem, walker.alive, walker.surplus, order[place]):
                walker.barred_until[order[place]] = move + 1
                continue
            order[size], order[place] = order[place], order[size]
            weight += problem.weight[order[size]]
            width += problem.width[order[size]]
            size += 1
        offer(problem, records, order[:size])


@helper
def _cheapest(problem: Problem, walker: Walker, size: int, move: int, may_lose: bool) -> int:
    """The place of the item that loses fewest rows for its weight, is not barred and leaves enough rows; or -1."""
    _recount(problem, walker)
    rows, best, least = walker.kept[0], -1, np.inf
    for place in range(size, len(walker.order)):
        item = walker.order[place]
        if walker.kept[item] == rows:
            problem.work[0] += 4 * (place - size)
            return place
        price = (rows - walker.kept[item]) / (problem.weight[item] + _WEIGHTLESS)
        if price < least and walker.kept[item] >= problem.min_rows and walker.barred_until[item] <= move:
            best, least = place, price
    problem.work[0] += 4 * (len(walker.order) - size)
    return best if may_lose else -1


@helper
def _recount(problem: Problem, walker: Walker) -> None:
    """Bring `kept` up to date, reading only the words that changed if they are few."""
    seen, alive, counted, changes = problem.seen, walker.alive, walker.counted, 0
    for word in range(len(alive)):
        walker.changed_words[changes] = word
        changes += alive[word] != counted[word]
    for item in range(len(seen) if changes else 0):
        if 6 * changes > len(alive):
            walker.kept[item] = overlap(problem, alive, item)
            continue
        gain = 0
        for word in walker.changed_words[:changes]:
            gain += problem.worth[word] * (
                popcount(seen[item, word] & alive[word]) - popcount(seen[item, word] & counted[word])
            )
        walker.kept[item] += gain
        problem.work[0] += 4 + 2 * changes
    for word in range(len(alive)):
        counted[word] = alive[word]
    problem.work[0] += len(alive)


@helper
def _drop(problem: Problem, walker: Walker, size: int, move: int, draws: Floats) -> int:
    """Drop the item that costs most rows for its weight, or all that a lost row lacks. Returns how many remain."""
    seen, order, alive, nearly = problem.seen, walker.order, walker.alive, walker.nearly_alive
    for word in range(len(alive)):
        alive[word] = nearly[word] = seen[0, word]
    for item in order[:size]:
        for word in range(len(alive)):
            nearly[word] = (nearly[word] & seen[item, word]) | alive[word]
            alive[word] &= seen[item, word]
    problem.work[0] += size * (20 + len(alive) // 4)
    costliest, lost = -1, -1
    if draws[0] < 0.5:
        rows, most = overlap(problem, nearly, 0), -1.0
        for item in order[:size]:
            price = (rows - overlap(problem, nearly, item)) / (problem.weight[item] + _WEIGHTLESS)
            if price > most:
                costliest, most = item, price
    else:
        lost = _lost_bit(problem, walker, size, draws[2:])
    remaining = 0
    for place in range(size):
        item = order[place]
        if item == costliest or (lost >= 0 and not seen[item, lost >> 6] >> np.uint64(lost & 63) & ONE):
            walker.barred_until[item] = move + 1 + int(4 * draws[1])
        else:
            order[place], order[remaining] = order[remaining], item
            remaining += 1
    return remaining


@helper
def _lost_bit(problem: Problem, walker: Walker, size: int, draws: Floats) -> int:
    """Of a few random lost rows, the one that the least weight stands in the way of; -1 if none was met."""
    best, least = -1, np.inf
    for draw in draws:
        word, shift = divmod(int(draw * 64 * len(walker.alive)), 64)
        lost = (problem.seen[0, word] & ~walker.alive[word]) >> np.uint64(shift)
        if lost:
            shift += lowest_bit(lost)
            blocking = 0.0
            for item in walker.order[:size]:
                blocking += problem.weight[item] * (not problem.seen[item, word] >> np.uint64(shift) & ONE)
            if blocking / problem.worth[word] < least:
                best, least = word * 64 + shift, blocking / problem.worth[word]
    problem.work[0] += 4 * size * len(draws)
    return best
