"""What gaps have in common: rows with the same gaps, and columns that go missing together."""

from collections import defaultdict

import numpy as np
import xxhash

from salvage.core.mask import Bits, Mask, count, pack
from salvage.core.records import Record
from salvage.profile.outages import gap_runs

ALIKE = 0.8
"""Two columns go together when they share this much of the rows where either is missing, and of the others."""
_MOST_LEADERS = 300


class Pattern(Record):
    missing: list[str]
    rows: int


class Group(Record):
    columns: list[str]
    rows: int
    """Where all of them are missing."""
    identical: bool


def twins(mask: Mask) -> list[list[int]]:
    """Column positions, gathered by identical gaps."""
    found = defaultdict(list)
    for position, bits in enumerate(mask.bits):
        found[xxhash.xxh3_128_digest(bits.data)].append(position)
    return list(found.values())


def commonest_patterns(mask: Mask, alike: list[list[int]], limit: int) -> tuple[int, list[Pattern]]:
    """How many different patterns the rows have, and the commonest."""
    # A row's pattern is named by the XOR of a random key for each gap, which changes only at the ends of outages.
    changes = np.zeros(mask.rows + 1, np.uint64)
    for members, key in zip(alike, np.random.PCG64(0).random_raw(len(alike)), strict=True):
        for edges in gap_runs(mask.bits[members[0]], mask.rows):
            changes[edges] ^= key
    starts = np.flatnonzero(np.append(True, changes[1:-1] != 0))
    _, first, pattern = np.unique(np.bitwise_xor.accumulate(changes[starts]), return_index=True, return_inverse=True)
    rows = np.bincount(pattern, np.diff(starts, append=mask.rows))
    common = np.lexsort((first, -rows))[:limit]
    return len(rows), [Pattern(missing=_missing_in(mask, int(starts[first[i]])), rows=int(rows[i])) for i in common]


def _missing_in(mask: Mask, row: int) -> list[str]:
    present = mask.bits[:, row // 64] >> np.uint64(row % 64) & np.uint64(1)
    return [mask.names[position] for position in np.flatnonzero(present == 0).tolist()]


def groups(mask: Mask, alike: list[list[int]]) -> list[Group]:
    """Columns whose gaps are the same or nearly so, those that cost the most cells first."""
    every = pack(np.ones(mask.rows, bool))
    missing = mask.rows - mask.observed_by_column()
    partial = [members for members in alike if 0 < missing[members[0]] < mask.rows]
    members = {same[0]: same for same in sorted(partial, key=lambda same: (-len(same), -missing[same[0]]))}
    found = []
    for leaders, leader in enumerate(filter(members.__contains__, list(members))):
        columns = members.pop(leader)
        near = []
        if leaders < _MOST_LEADERS:
            near = _near(mask, every & ~mask.bits[leader], np.fromiter(members, int), missing)
        columns = sorted(columns + [position for other in near for position in members.pop(other)])
        if len(columns) > 1:
            rows = mask.rows - count(np.bitwise_or.reduce(mask.bits[[leader, *near]]))
            found.append(Group(columns=[mask.names[i] for i in columns], rows=int(rows), identical=not near))
    return sorted(found, key=lambda group: -group.rows * len(group.columns))


def _near(mask: Mask, gaps: Bits, others: np.ndarray, missing: np.ndarray) -> list[int]:
    # A few words of the leader's gaps rule out nearly every column, so that few are compared in full.
    words = np.flatnonzero(gaps)
    words = words[:: -(-len(words) // 24)]
    shared = count(gaps[words] & ~mask.bits[np.ix_(others, words)])
    others = others[shared >= count(gaps[words]) / 2]
    blocks = np.array_split(others, len(others) * len(gaps) // (1 << 20) + 1)
    both = np.concatenate([count(gaps & ~mask.bits[block]) for block in blocks])
    either = count(gaps) + missing[others] - both
    return others[(both >= ALIKE * either) & (mask.rows - either >= ALIKE * (mask.rows - both))].tolist()
