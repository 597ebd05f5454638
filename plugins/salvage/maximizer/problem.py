"""What the kernels search, the best sub-sets found so far, and the steps that all kernels share.

Columns with the same gaps are merged into one item, as in a knapsack problem. A sub-set is a choice of items. Its rows
are those in which all its items are observed: the surviving rows.
"""

from typing import NamedTuple, Self

import numpy as np

from salvage.core.jit import ONE, helper, kernel_unless_small, popcount
from salvage.core.mask import Bits, word_count
from salvage.core.tables import Floats, Integers
from salvage.maximizer.merged_rows import QuotaCounts

ROUNDING = 1e-3
"""Rows added to a bound that was summed in floating point, far above its error, so that it stays a bound."""

BEST_SCORE = -1
"""The position among the incumbents of the sub-set with the highest score."""


class Problem(NamedTuple):
    """Item 0 holds the required columns and is always taken. Every other item's rows lie within its rows."""

    observed: Bits
    """For each item, its rows."""
    multiplicity: Integers
    """For each word, the rows that one bit stands for."""
    weight: Floats
    width: Integers
    """For each item, its number of columns."""
    min_rows: int
    min_columns: int
    quota_counts: QuotaCounts
    surplus: Integers
    """By how many rows item 0 exceeds each stratum's minimum."""
    work: Integers
    """One counter of the work done so far, which stands in for a clock.

    Its unit is about the time to count the bits of four words. Each step adds an estimate of its own time in that unit,
    which is where the small factors beside `problem.work[0] +=` come from.
    """


class Incumbents(NamedTuple):
    """The best sub-sets found so far: one for each goal, followed by the one with the highest score.

    A goal is a least total weight; without weights, it is a number of columns. Its incumbent has the most rows of the
    sub-sets that weigh that much. A score is rows times weight.
    """

    goal_weight: Floats
    """Ascending."""
    rows: Integers
    weight: Floats
    items: Bits
    last_item: Integers
    """The item that reached the goal. Leaving out some of its columns gives the widths just below."""
    scratch_rows: Bits
    scratch_surplus: Integers
    scratch_items: Bits

    @classmethod
    def empty(cls, problem: Problem, goal_weight: Floats) -> Self:
        count = len(goal_weight) + 1
        item_words = word_count(len(problem.observed))
        return cls(
            goal_weight=goal_weight,
            rows=np.zeros(count, np.int64),
            weight=np.zeros(count),
            items=np.zeros((count, item_words), np.uint64),
            last_item=np.zeros(count, np.int64),
            scratch_rows=problem.observed[0].copy(),
            scratch_surplus=problem.surplus.copy(),
            scratch_items=np.zeros(item_words, np.uint64),
        )


@helper
def count_observed(problem: Problem, rows: Bits, item: int) -> int:
    """Count those of these rows in which the item is observed. Item 0 counts them all."""
    observed = problem.observed
    multiplicity = problem.multiplicity
    total = 0
    for word in range(len(rows)):
        total += multiplicity[word] * popcount(rows[word] & observed[item, word])
    problem.work[0] += 12 + len(rows) // 4
    return total


@helper
def take_item(problem: Problem, surviving: Bits, surplus: Integers, item: int) -> bool:
    """Keep only the rows where the item is observed. If that would break a quota, change nothing and return False."""
    if not _change_surplus(problem, surviving, surplus, item, -1):
        _change_surplus(problem, surviving, surplus, item, 1)
        return False
    for word in range(len(surviving)):
        surviving[word] &= problem.observed[item, word]
    problem.work[0] += 8 + len(surviving) // 8
    return True


@helper
def meets_quotas(problem: Problem, surviving: Bits, surplus: Integers, item: int) -> bool:
    """Return whether the quotas would still be met if the item were taken."""
    met = _change_surplus(problem, surviving, surplus, item, -1)
    _change_surplus(problem, surviving, surplus, item, 1)
    return met


@helper
def _change_surplus(problem: Problem, surviving: Bits, surplus: Integers, item: int, sign: int) -> bool:
    """Subtract from the surplus, or add back, the rows that the item would lose. Return False if one goes below 0."""
    if not len(surplus):
        return True
    starts, stratum, rows, _ = problem.quota_counts
    met = True
    work = len(surviving)
    for word in range(len(surviving)):
        lost = surviving[word] & ~problem.observed[item, word]
        while lost:
            bit = word * 64 + lowest_bit(lost)
            lost &= lost - ONE
            for entry in range(starts[bit], starts[bit + 1]):
                surplus[stratum[entry]] += sign * rows[entry]
                met &= surplus[stratum[entry]] >= 0
            work += 2 + starts[bit + 1] - starts[bit]
    problem.work[0] += work
    return met


@helper
def lowest_bit(word: np.uint64) -> int:
    """Return the position of the lowest bit that is set. `word &= word - ONE` then clears it."""
    return popcount(~word & (word - ONE))


@helper
def copy_state(surviving: Bits, surplus: Integers, to_surviving: Bits, to_surplus: Integers) -> None:
    for word in range(len(surviving)):
        to_surviving[word] = surviving[word]
    for stratum in range(len(surplus)):
        to_surplus[stratum] = surplus[stratum]


@helper
def best_score(best: Incumbents) -> float:
    return best.rows[BEST_SCORE] * best.weight[BEST_SCORE]


@helper
def beats_incumbent(best: Incumbents, rows: int, weight: float) -> bool:
    """Return whether a sub-set beats the highest goal that it reaches, or the best score."""
    reached = 0
    unreached = len(best.goal_weight)
    while reached < unreached:  # a binary search for the number of goals that it reaches
        middle = (reached + unreached) // 2
        if best.goal_weight[middle] <= weight:
            reached = middle + 1
        else:
            unreached = middle
    return (reached > 0 and rows > best.rows[reached - 1]) or rows * weight > best_score(best)


def _order_work(problem: Problem, *_: object) -> float:
    return 10 * (problem.observed.size + len(problem.quota_counts.stratum))


@kernel_unless_small(_order_work)
def try_order(problem: Problem, best: Incumbents, order: Integers) -> None:
    """Take the items in turn, skipping those that break a constraint, and keep each step that beats an incumbent.

    Incumbents change only here, and always from the first item on. So an incumbent's rows are exact at each width that
    it stands for.
    """
    surviving = best.scratch_rows
    surplus = best.scratch_surplus
    taken = best.scratch_items
    copy_state(problem.observed[0], problem.surplus, surviving, surplus)
    for word in range(len(taken)):
        taken[word] = 0
    goal = 0
    weight = 0.0
    width = 0
    for step in range(len(order) + 1):
        item = order[step - 1] if step > 0 else 0
        rows = count_observed(problem, surviving, item)
        if rows < problem.min_rows or not take_item(problem, surviving, surplus, item):
            continue
        taken[item // 64] |= ONE << np.uint64(item % 64)
        weight += problem.weight[item]
        width += problem.width[item]
        if width < problem.min_columns:
            continue
        while goal < len(best.goal_weight) and best.goal_weight[goal] <= weight:
            if rows > best.rows[goal]:
                _replace_incumbent(best, goal, rows, weight, item)
            goal += 1
        if rows * weight > best_score(best):
            _replace_incumbent(best, len(best.rows) - 1, rows, weight, item)


@helper
def _replace_incumbent(best: Incumbents, position: int, rows: int, weight: float, last_item: int) -> None:
    best.rows[position] = rows
    best.weight[position] = weight
    best.last_item[position] = last_item
    for word in range(len(best.scratch_items)):
        best.items[position, word] = best.scratch_items[word]


@helper
def sort_by(items: Integers, key: Floats) -> None:
    """Sort the items by `key[item]`, in place. Shell sort compiles many times faster than numba's argsort."""
    gap = len(items) // 3 + 1
    while gap:
        for end in range(gap, len(items)):
            item = items[end]
            position = end
            while position >= gap and key[items[position - gap]] > key[item]:
                items[position] = items[position - gap]
                position -= gap
            items[position] = item
        gap = gap // 3 + 1 if gap > 1 else 0
