"""Joining the target from a second source."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.parts import IngestedTable
from salvage.core.tables import observed
from salvage.errors import InputError
from salvage.ingest.cache.schema import common_type
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import Codes, Floats, codes_of, moments, ticks, time_type
from salvage.settings.source import Labels, Source


def source_of(labels: Labels, source: Source, time: list[str]) -> Source:
    """The labels as a source of their own, with the Dataset's names for the roles that they leave out."""
    if labels.tolerance is not None and not time:
        raise InputError(f"{source.title}: labels.tolerance needs time, the name of a column of dates and times")
    roles = {"id": source.id} if labels.tolerance is None else {"time": time}
    given = labels.model_dump(exclude_defaults=True, exclude={"lag", "tolerance"})
    shared = source.model_dump(include={"target", "timezone", "settle", "missing"})
    return Source.parse(shared | roles | given | {"overlap": "replace"})  # a later result corrects an earlier one


def join(
    table: IngestedTable, source: Source, results: IngestedTable, theirs: Source, findings: Findings
) -> pa.ChunkedArray:
    """The target of each row. Of several results for one id or time, the last stands."""
    assert source.labels
    name = str(theirs.target)
    by_id, time = source.labels.tolerance is None, findings.time
    group = theirs.group or (source.group if source.group in results.schema.names else None)
    our_key, their_key = (source.id, theirs.id) if by_id else (source.group, group)
    rows = table.read(_names(our_key, *time))
    labels = results.read(_names(name, their_key, *theirs.time))
    labels = labels.filter(observed(labels[name]))
    codes = np.zeros(len(rows) + len(labels), np.int64)
    if our_key and their_key:
        kind = common_type(our_key, {rows[our_key].type, labels[their_key].type}, is_key=True)
        both = pa.chunked_array(rows[our_key].cast(kind).chunks + labels[their_key].cast(kind).chunks, kind)
        codes = np.where(observed(both), codes_of(both), -1)
    ours, others = codes[: len(rows)], codes[len(rows) :]
    if by_id:
        last = np.full(codes.max() + 2, -1)
        np.maximum.at(last, others, np.arange(len(labels)))
        found = np.where(ours < 0, -1, last[ours])
    else:
        kinds = [time_type(table.schema, time), time_type(results.schema, theirs.time)]
        if not all(map(pa.types.is_timestamp, kinds)):
            raise InputError(
                f"labels: a tolerance needs dates and times in both sources, not {kinds[0]} and {kinds[1]}"
            )
        if bool(kinds[0].tz) != bool(kinds[1].tz):
            raise InputError(f"of {source.title} and its labels, only one has times with a zone; set timezone")
        sampled = moments(labels, theirs.time) - ticks(source.labels.lag)
        found = _nearest(moments(rows, time), ours, sampled, others, ticks(source.labels.tolerance))
    matched = found >= 0
    findings.notes.append(
        f"{len(np.unique(found[matched])):,} of {len(labels):,} results in {theirs.title} "
        f"label {np.count_nonzero(matched):,} rows"
    )
    joined = labels[name].take(pa.array(found, mask=~matched))
    own = table.read(_names(source.target))[0]
    if own.null_count == len(own):
        return joined
    kind = common_type(name, {own.type, joined.type})
    return pc.coalesce(joined.cast(kind), own.cast(kind))


def _names(*roles: str | None) -> list[str]:
    return [name for name in dict.fromkeys(roles) if name]


def _nearest(times: Floats, groups: Codes, sampled: Floats, their_groups: Codes, tolerance: int) -> Codes:
    """For each row, the result of its group that is nearest in time (the earlier of two), or -1."""
    usable = np.flatnonzero(np.isfinite(sampled) & (their_groups >= 0))
    found, best = np.full(len(times), -1), np.full(len(times), np.nextafter(tolerance, np.inf))
    if not len(usable):
        return found
    # Complex numbers sort by their real part and then their imaginary: here by group, then time.
    keys = their_groups[usable] + 1j * sampled[usable]
    keys, last = np.unique(keys[::-1], return_index=True)
    usable = usable[::-1][last]
    after = np.searchsorted(keys, groups + 1j * np.nan_to_num(times))
    for place in (np.maximum(after - 1, 0), np.minimum(after, len(keys) - 1)):
        distance = np.abs(keys.imag[place] - times)
        nearer = (keys.real[place] == groups) & (distance < best)
        found[nearer], best[nearer] = usable[place[nearer]], distance[nearer]
    return found
