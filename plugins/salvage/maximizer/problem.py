"""What the kernels search: items to take or leave, the best sub-sets found so far, and the steps they all share."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel_unless_small, popcount
from salvage.core.mask import Bits
from salvage.maximizer.patterns import Integers, Tallies

Floats = NDArray[np.float64]

ROUNDING = 1e-3
"""Rows added to a bound that was summed in floating point, far above its error, so that it stays a bound."""


class Problem(NamedTuple):
    """An item is a set of columns with the same gaps. Item 0 holds the required columns, and is always taken.

    Item 0's rows contain every other item's. `surplus` is by how many rows they exceed each minimum of `tallies`.
    """

    seen: Bits
    worth: Integers
    weight: Floats
    width: Integers
    min_rows: int
    min_columns: int
    tallies: Tallies
    surplus: Integers
    work: Integers
    """One counter of the work done so far. Its unit is about the cost of counting the bits of four words."""


class Records(NamedTuple):
    """Goal g holds the sub-set with most rows among those that weigh at least reach[g], which ascends.

    One more record follows the goals: the champion, which has the highest score, or rows times weight.
    """

    reach: Floats
    rows: Integers
    weight: Floats
    items: Bits
    last: Integers
    """The item that reached the goal. Leaving out some of its columns gives the widths just below."""
    walk_alive: Bits
    walk_surplus: Integers
    walk_items: Bits

    @classmethod
    def empty(cls, problem: Problem, reach: Floats) -> Self:
        goals = len(reach)
        rows, last = np.zeros((2, goals + 1), np.int64)
        items = np.zeros((goals + 2, -(-len(problem.seen) // 64)), np.uint64)
        scratch = problem.seen[0].copy(), problem.surplus.copy(), items[-1]
        return cls(reach, rows, np.zeros(goals + 1), items[:-1], last, *scratch)


@helper
def overlap(problem: Problem, rows: Bits, item: int) -> int:
    """In how many of these rows the item is observed."""
    seen, worth, total = problem.seen, problem.worth, 0
    for word in range(len(rows)):
        total += worth[word] * popcount(rows[word] & seen[item, word])
    problem.work[0] += 12 + len(rows) // 4
    return total


@helper
def take(problem: Problem, alive: Bits, surplus: Integers, item: int) -> bool:
    """Keep only the rows where the item is observed. If that would break a quota, change nothing and return False."""
    if not _spend(problem, alive, surplus, item, 1):
        _spend(problem, alive, surplus, item, -1)
        return False
    for word in range(len(alive)):
        alive[word] &= problem.seen[item, word]
    problem.work[0] += 8 + len(alive) // 8
    return True


@helper
def fits(problem: Problem, alive: Bits, surplus: Integers, item: int) -> bool:
    """Whether the quotas would still be met if the item were taken."""
    met = _spend(problem, alive, surplus, item, 1)
    _spend(problem, alive, surplus, item, -1)
    return met


@helper
def _spend(problem: Problem, alive: Bits, surplus: Integers, item: int, sign: int) -> bool:
    first, part, rows, _ = problem.tallies
    met, work = True, 0
    for word in range(len(alive) if len(surplus) else 0):
        lost = alive[word] & ~problem.seen[item, word]
        work += 1
        while lost:
            bit = word * 64 + lowest_bit(lost)
            lost &= lost - ONE
            for entry in range(first[bit], first[bit + 1]):
                surplus[part[entry]] -= sign * rows[entry]
                met &= surplus[part[entry]] >= 0
            work += 2 + first[bit + 1] - first[bit]
    problem.work[0] += work
    return met


@helper
def lowest_bit(word: np.uint64) -> int:
    return popcount(~word & (word - ONE))


@helper
def copy_state(alive: Bits, surplus: Integers, to_alive: Bits, to_surplus: Integers) -> None:
    for word in range(len(alive)):
        to_alive[word] = alive[word]
    for part in range(len(surplus)):
        to_surplus[part] = surplus[part]


@helper
def is_record(records: Records, rows: int, weight: float) -> bool:
    reached, beyond = 0, len(records.reach)
    while reached < beyond:
        middle = (reached + beyond) // 2
        reached, beyond = (middle + 1, beyond) if records.reach[middle] <= weight else (reached, middle)
    return (reached > 0 and rows > records.rows[reached - 1]) or rows * weight > records.rows[-1] * records.weight[-1]


@kernel_unless_small(lambda problem, *_: 10 * problem.seen.size + 10 * len(problem.tallies.part))
def offer(problem: Problem, records: Records, order: Integers) -> None:
    """Take the items in turn, skipping those that break a constraint, and record each step that is the best so far.

    Records are only ever made here, from the first item on, so a record's rows are exact at each width it stands for.
    """
    alive, surplus, taken = records.walk_alive, records.walk_surplus, records.walk_items
    copy_state(problem.seen[0], problem.surplus, alive, surplus)
    for word in range(len(taken)):
        taken[word] = 0
    goal, weight, width = 0, 0.0, 0
    for step in range(-1, len(order)):
        item = order[step] if step >= 0 else 0
        rows = overlap(problem, alive, item)
        if rows < problem.min_rows or not take(problem, alive, surplus, item):
            continue
        taken[item >> 6] |= ONE << np.uint64(item & 63)
        weight += problem.weight[item]
        width += problem.width[item]
        if width < problem.min_columns:
            continue
        while goal < len(records.reach) and records.reach[goal] <= weight:
            if rows > records.rows[goal]:
                _record(records, goal, rows, weight, item)
            goal += 1
        if rows * weight > records.rows[-1] * records.weight[-1]:
            _record(records, len(records.rows) - 1, rows, weight, item)


@helper
def _record(records: Records, goal: int, rows: int, weight: float, item: int) -> None:
    records.rows[goal], records.weight[goal], records.last[goal] = rows, weight, item
    for word in range(len(records.walk_items)):
        records.items[goal, word] = records.walk_items[word]


@helper
def sort_by(order: Integers, key: Floats) -> None:
    """Shell sort, in place. It compiles many times faster than numba's argsort."""
    gap = len(order) // 3 + 1
    while gap:
        for end in range(gap, len(order)):
            item, place = order[end], end
            while place >= gap and key[order[place - gap]] > key[item]:
                order[place] = order[place - gap]
                place -= gap
            order[place] = item
        gap = gap // 3 + 1 if gap > 1 else 0
