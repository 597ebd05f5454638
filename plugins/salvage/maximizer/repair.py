"""Which sensors would add most to a sub-set if they never failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from salvage.core.mask import Bits, identical_columns, unpack
from salvage.maximizer.frontier import Frontier
from salvage.maximizer.merged_rows import MergedRows, take_rows
from salvage.maximizer.subset import Subset

_PATTERNS_TRIED = 200  # each costs a pass over the sub-set's columns


@dataclass(frozen=True)
class Repair:
    """What the sub-set would gain if these columns had no gaps, and those that it lacks joined it."""

    columns: list[Any]
    rows_gained: int
    cells_gained: int
    is_shared_outage: bool = False
    """Whether this stands for the rows in which no feature has a value. The gain is then of those rows alone."""


class _Gain(NamedTuple):
    cells: int
    rows: int
    columns: tuple[int, ...]


def repairs(frontier: Frontier, subset: Subset, limit: int = 10) -> list[Repair]:
    """Rank single sensors, groups that fail together and an outage of all sensors by the cells that mending adds.

    Example:
        >>> import pandas as pd
        >>> from salvage import maximize
        >>> frontier = maximize(pd.DataFrame({"a": [1, 2, 3, None], "b": [1, 2, 3, 4]}))
        >>> repairs(frontier, frontier.top(1)[0])
        [Repair(columns=['a'], rows_gained=1, cells_gained=2, is_shared_outage=False)]
    """
    rows_with_values = np.bitwise_or.reduce(frontier.merged.bits)
    gains = _find_gains(frontier, subset, rows_with_values)
    listed: list[Repair] = []
    for gain in sorted(gains, key=lambda gain: (-gain.cells, len(gain.columns), gain.columns)):
        if len(listed) >= limit:
            break
        names = [frontier.mask.names[column] for column in gain.columns]
        # A failure is listed once, not again with a sensor more or fewer.
        if not any(_mostly_same(names, other.columns) for other in listed):
            listed.append(Repair(names, gain.rows, gain.cells))

    empty_rows = (frontier.usable_rows or 0) - int(frontier.merged.count(rows_with_values))
    if empty_rows > 0:
        listed.append(Repair(subset.columns, empty_rows, empty_rows * len(subset.columns), is_shared_outage=True))
    return sorted(listed, key=lambda repair: -repair.cells_gained)[:limit]


def _find_gains(frontier: Frontier, subset: Subset, rows: Bits) -> list[_Gain]:
    """Return what each candidate repair gains within these rows."""
    merged = frontier.merged
    inside = frontier.mask.positions(subset.columns)
    lacking_any = np.zeros_like(rows)
    lacking_several = np.zeros_like(rows)
    for column in inside:
        gaps = rows & ~merged.bits[column]
        lacking_several |= lacking_any & gaps
        lacking_any |= gaps
    lacking_one = lacking_any & ~lacking_several

    rows_gained: dict[tuple[int, ...], int] = {}
    for column in inside:
        rows_gained[(column,)] = int(merged.count(lacking_one & ~merged.bits[column]))
    for group in _failing_together(merged, inside, rows, lacking_several):
        complete_in_others = merged.complete(set(inside).difference(group))
        rows_gained[group] = int(merged.count(rows & complete_in_others)) - subset.rows
    gains = [_Gain(gained * len(inside), gained, group) for group, gained in rows_gained.items() if gained]

    outside = np.setdiff1d(np.arange(len(merged.bits)), [*inside, *frontier.excluded])
    with_gaps = np.setdiff1d(outside, merged.complete_in(rows & ~lacking_any, outside))
    for columns in identical_columns(merged.bits, with_gaps.tolist(), rows):
        gains.append(_Gain(subset.rows * len(columns), 0, tuple(columns)))
    return gains


def _failing_together(merged: MergedRows, columns: list[int], rows: Bits, lost: Bits) -> Iterator[tuple[int, ...]]:
    """Yield the commonest sets of columns missing from lost rows, where even the best mostly fails with the rest."""
    bits = merged.bits[columns]
    examples, row_counts = merged.distinct_patterns(bits, lost)
    commonest = examples[np.argsort(-row_counts, kind="stable")[:_PATTERNS_TRIED]]
    gaps = np.array([merged.count(rows & ~observed) for observed in bits])
    for missing in ~unpack(take_rows(bits, commonest), len(commonest)).T:
        shared_gaps = merged.count(rows & ~np.bitwise_or.reduce(bits[missing]))
        if 2 * shared_gaps > gaps[missing].min():
            yield tuple(np.array(columns)[missing].tolist())


def _mostly_same(first: list[Any], second: list[Any]) -> bool:
    return 2 * len(set(first) & set(second)) > len(set(first) | set(second))
