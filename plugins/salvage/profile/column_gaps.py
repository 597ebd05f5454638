"""Each column's runs of missing cells: what kind they are, and which are the longest."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from salvage.core.mask import Mask
from salvage.profile.alignment import GapKind, Rhythm, find_rhythm, is_scattered
from salvage.profile.outages import Outage, Runs, TimeAxis

LISTED = 20
"""The most outages that are kept of the table, and of one column."""

_LISTED_SILENCES = 5
_STORED_OUTAGES = 4_000  # of all columns together, so that a wide table's profile stays small; each keeps at least one
_MISSED_PERIODS = 2  # a slow sensor has an outage when it is silent for more than this many periods


@dataclass(frozen=True)
class ColumnGaps:
    """The gaps of some columns, which are the same in all of them."""

    columns: list[str]
    kind: GapKind
    rhythm: Rhythm | None
    outage_count: int
    outages: Runs
    """The longest. The regular waits of a slow sensor are no outages, and nor are skipped stations."""
    longest_run: Runs
    """Whether or not it is an outage."""
    has_values: bool


def find_column_gaps(
    mask: Mask, identical: list[list[int]], axis: TimeAxis, rows_are_parts: bool, unmatched: Collection[str]
) -> list[ColumnGaps]:
    """Classify the gaps of each set of identical columns that has any.

    `unmatched` are the columns that are missing just where a join by id found no row.
    """
    found = []
    observed = mask.observed_by_column()
    for positions in identical:
        if observed[positions[0]] == mask.rows:
            continue
        columns = [mask.names[position] for position in positions]
        runs = axis.runs(mask.bits[positions[0]])
        rhythm = find_rhythm(runs, axis)
        kind: GapKind = "outage"
        outages = runs
        if columns[0] in unmatched or (
            rhythm is None and rows_are_parts and len(columns) > 1 and is_scattered(runs, axis.rows)
        ):
            kind = "skipped"
            outages = runs.select(np.zeros(0, int))
        elif rhythm is not None:
            kind = "slow"
            outages = runs.select(runs.lengths > _MISSED_PERIODS * rhythm.longest)
        longest = outages.longest(LISTED)
        found.append(
            ColumnGaps(
                columns=columns,
                kind=kind,
                rhythm=rhythm if kind == "slow" else None,
                outage_count=len(outages.starts),
                outages=longest,
                longest_run=longest.select(np.s_[:1]) if len(longest.starts) else runs.longest(1),
                has_values=bool(observed[positions[0]]),
            )
        )
    return found


def outages_by_column(all_gaps: list[ColumnGaps], axis: TimeAxis) -> dict[str, list[Outage]]:
    """Return each column's longest outages or, if it has none, its longest run of gaps."""
    if not all_gaps:
        return {}
    limit = max(1, _STORED_OUTAGES // sum(len(gaps.columns) for gaps in all_gaps))
    kept = [gaps.outages.select(np.s_[:limit]) if gaps.outage_count else gaps.longest_run for gaps in all_gaps]
    runs = _concatenate(kept)
    described = iter(axis.outages(runs, [[]] * len(runs.starts)))
    by_column = {}
    for gaps, own_runs in zip(all_gaps, kept, strict=True):
        outages = [next(described) for _ in own_runs.starts]
        for name in gaps.columns:
            by_column[name] = [outage.model_copy(update={"columns": [name]}) for outage in outages]
    return by_column


def longest_outages(all_gaps: list[ColumnGaps], axis: TimeAxis) -> list[Outage]:
    """Return the table's longest outages and times without rows. An outage that columns share is listed once."""
    with_outages = [gaps for gaps in all_gaps if gaps.has_values and gaps.outage_count]
    outages = []
    if with_outages:
        runs = _concatenate([gaps.outages for gaps in with_outages])
        owner = np.repeat(np.arange(len(with_outages)), [len(gaps.outages.starts) for gaps in with_outages])
        keys = runs.starts * (axis.rows + 1) + runs.stops
        _, distinct = np.unique(keys, return_index=True)
        longest = distinct[np.lexsort((distinct, -runs.lengths[distinct]))[:LISTED]]
        columns: dict[int, list[str]] = defaultdict(list)
        for run in np.flatnonzero(np.isin(keys, keys[longest])):
            columns[keys[run]] += with_outages[owner[run]].columns
        outages = axis.outages(runs.select(longest), [columns[key] for key in keys[longest]])
    return sorted(outages + axis.silences(_LISTED_SILENCES), key=lambda outage: -outage.length)[:LISTED]


def _concatenate(runs: list[Runs]) -> Runs:
    return Runs(*(np.concatenate(field) for field in zip(*runs, strict=True)))
