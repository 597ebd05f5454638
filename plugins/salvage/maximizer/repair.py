"""Which sensors would add most to a sub-set if they never failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from salvage.core.mask import Bits, unpack
from salvage.maximizer.frontier import Frontier
from salvage.maximizer.patterns import Patterns, take_rows
from salvage.maximizer.subset import Subset

_PATTERNS_TRIED = 200


@dataclass(frozen=True)
class Repair:
    """What the sub-set would gain if these columns had no gaps, and those that it lacks joined it."""

    columns: list[Any]
    rows_gained: int
    cells_gained: int


def repairs(frontier: Frontier, subset: Subset, limit: int = 10) -> list[Repair]:
    """Single sensors and groups that fail together, by cells gained. Rows in which no feature has a value stay lost."""
    patterns, inside = frontier.patterns, frontier.mask.positions(subset.columns)
    usable = np.bitwise_or.reduce(patterns.bits)
    once, twice = np.zeros((2, len(usable)), np.uint64)
    for column in inside:
        gaps = usable & ~patterns.bits[column]
        twice |= once & gaps
        once |= gaps
    alone = once & ~twice
    gains: dict[tuple[int, ...], int] = {
        (column,): int(patterns.count(alone & ~patterns.bits[column])) for column in inside
    }
    for group in _failing_together(patterns, inside, usable, twice):
        others = patterns.complete(set(inside).difference(group))
        gains[group] = int(patterns.count(usable & others)) - subset.rows
    found = [(rows * len(inside), rows, group) for group, rows in gains.items() if rows]
    outside = sorted(set(range(len(patterns.bits))).difference(inside, frontier.excluded))
    for twins in patterns.twins(outside, usable):
        if (usable & ~once & ~patterns.bits[twins[0]]).any():
            found.append((subset.rows * len(twins), 0, tuple(twins)))
    found.sort(key=lambda repair: (-repair[0], len(repair[2]), repair[2]))
    listed: list[Repair] = []
    for cells, rows, group in found:
        if len(listed) >= limit:
            break
        names = [frontier.mask.names[column] for column in group]
        # A failure is listed once, not again with a sensor more or fewer.
        if not any(2 * len({*names} & {*other.columns}) > len({*names, *other.columns}) for other in listed):
            listed.append(Repair(names, rows, cells))
    return listed


def _failing_together(patterns: Patterns, columns: list[int], usable: Bits, lost: Bits) -> Iterator[tuple[int, ...]]:
    """The commonest sets of columns missing from lost rows, if their most reliable one mostly fails with the rest."""
    bits = patterns.bits[columns]
    examples, sizes = patterns.distinct(bits, lost)
    commonest = examples[np.argsort(-sizes, kind="stable")[:_PATTERNS_TRIED]]
    gaps = np.array([patterns.count(usable & ~seen) for seen in bits])
    for missing in ~unpack(take_rows(bits, commonest), len(commonest)).T:
        if 2 * patterns.count(usable & ~np.bitwise_or.reduce(bits[missing])) > gaps[missing].min():
            yield tuple(np.array(columns)[missing].tolist())
