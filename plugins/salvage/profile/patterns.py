"""What gaps have in common: rows with the same gaps, and columns that go missing together."""

from math import ceil

import numpy as np

from salvage.core.mask import Bits, Mask, count, pack
from salvage.core.records import Record
from salvage.core.tables import Integers
from salvage.profile.outages import gap_runs

ALIKE = 0.8
"""Two columns go together when they share this much of the rows where either is missing, and of the others."""

_MAX_LEADERS = 300  # each is compared with all other columns; later ones gather only identical columns
_SCREENED_WORDS = 24  # of a leader's gaps: enough to rule out nearly every column
_COMPARED_WORDS = 1 << 20  # bounds the memory of comparing in full


class Pattern(Record):
    missing: list[str]
    rows: int


class Group(Record):
    columns: list[str]
    rows: int
    """Where all of them are missing."""
    identical: bool


def commonest_patterns(mask: Mask, identical: list[list[int]], limit: int) -> tuple[int, list[Pattern]]:
    """Return how many different patterns of gaps the rows have, and the commonest.

    `identical` groups the columns by identical gaps. A row's pattern is hashed as the XOR of a random key for each
    group that it lacks. That hash changes only where an outage starts or ends, so only those rows are looked at.
    """
    changes = np.zeros(mask.rows + 1, np.uint64)
    keys = np.random.PCG64(0).random_raw(len(identical))
    for columns, key in zip(identical, keys, strict=True):
        for edges in gap_runs(mask.bits[columns[0]], mask.rows):
            changes[edges] ^= key
    run_starts = np.flatnonzero(np.append(True, changes[1:-1] != 0))
    hashes = np.bitwise_xor.accumulate(changes[run_starts])
    _, first_run, pattern_of_run = np.unique(hashes, return_index=True, return_inverse=True)
    rows = np.bincount(pattern_of_run, np.diff(run_starts, append=mask.rows))
    commonest = np.lexsort((first_run, -rows))[:limit]
    patterns = [Pattern(missing=_missing_in(mask, int(run_starts[first_run[i]])), rows=int(rows[i])) for i in commonest]
    return len(rows), patterns


def _missing_in(mask: Mask, row: int) -> list[str]:
    is_observed = (mask.bits[:, row // 64] >> np.uint64(row % 64)) & np.uint64(1)
    return [mask.names[column] for column in np.flatnonzero(is_observed == 0).tolist()]


def groups(mask: Mask, identical: list[list[int]]) -> list[Group]:
    """Return the columns whose gaps are the same or nearly so, those that cost the most cells first.

    The largest set of identical columns that is in no group yet leads the next one, and gathers those like it.
    """
    all_rows = pack(np.ones(mask.rows, bool))
    missing = mask.rows - mask.observed_by_column()
    partly_missing = [columns for columns in identical if 0 < missing[columns[0]] < mask.rows]
    partly_missing.sort(key=lambda columns: (-len(columns), -missing[columns[0]]))
    ungrouped = {columns[0]: columns for columns in partly_missing}
    found = []
    leaders = 0
    for leader in list(ungrouped):
        if leader not in ungrouped:
            continue
        columns = list(ungrouped.pop(leader))
        leaders += 1
        similar = []
        if leaders <= _MAX_LEADERS:
            similar = _similar_columns(mask, all_rows & ~mask.bits[leader], np.fromiter(ungrouped, int), missing)
        for other in similar:
            columns += ungrouped.pop(other)
        if len(columns) > 1:
            rows = mask.rows - count(np.bitwise_or.reduce(mask.bits[[leader, *similar]]))
            found.append(Group(columns=[mask.names[i] for i in sorted(columns)], rows=int(rows), identical=not similar))
    return sorted(found, key=lambda group: -group.rows * len(group.columns))


def _similar_columns(mask: Mask, gaps: Bits, others: Integers, missing: Integers) -> list[int]:
    words = np.flatnonzero(gaps)
    words = words[:: ceil(len(words) / _SCREENED_WORDS)]
    shared = count(gaps[words] & ~mask.bits[np.ix_(others, words)])
    others = others[shared >= count(gaps[words]) / 2]

    blocks = np.array_split(others, len(others) * len(gaps) // _COMPARED_WORDS + 1)
    both_missing = np.concatenate([count(gaps & ~mask.bits[block]) for block in blocks])
    either_missing = count(gaps) + missing[others] - both_missing
    both_observed = mask.rows - either_missing
    either_observed = mask.rows - both_missing
    return others[(both_missing >= ALIKE * either_missing) & (both_observed >= ALIKE * either_observed)].tolist()
