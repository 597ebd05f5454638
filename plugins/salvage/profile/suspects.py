"""Readings that are probably gaps in disguise. They are reported, and never removed by guess."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from salvage.core.mask import count, pack, unpack
from salvage.core.records import Record
from salvage.core.tables import Flags, is_number
from salvage.profile.association import Floats, numbers
from salvage.profile.scan import Values
from salvage.wording import percent

LISTED = 20
_HUGE = 1e20
_NINES = re.compile(r"-?(99+(\.9+|\.0)?|999+[08]\.0)")
_INTEGER_LIMITS = {-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**31, 2**32 - 1}
_FEWEST_COLUMNS = 3
_MOST_LEADERS = 100
_ADVICE = "{}. If so, add to the Dataset: {}"


class Suspect(Record):
    columns: list[str]
    line: str
    """The YAML that declares these readings missing."""
    message: str
    """Ends with the line."""


class Sentinel(Suspect):
    value: float | None
    """None for huge values that are no round number."""


class Flatline(Suspect):
    share: float
    """Of the rows."""


class Suspects(Record):
    stored_as = "suspects"

    sentinels: list[Sentinel]
    flatlines: list[Flatline]


def find_suspects(sample: pa.Table, features: Sequence[str], values: Values) -> Suspects:
    """Look at rows in time order, and at the ends of each column's range in the whole table."""
    holders: dict[float, list[str]] = defaultdict(list)
    flat = []
    for name in features:
        known = values.columns[name]
        if is_number(sample[name].type) and known.low is not None and known.high is not None:
            readings = numbers(sample[name])
            codes = set(_codes(readings, known.low, known.high))
            for code in codes:
                holders[code].append(name)
            if (found := _flat_stretches(name, readings)) and found.value not in codes:
                flat.append(found)
    widespread = sorted(holders, key=lambda code: (-len(holders[code]), code))[:LISTED]
    return Suspects(
        sentinels=[_sentinel(code, holders[code], values) for code in widespread],
        flatlines=sorted(_flatlines(flat), key=lambda each: -each.share * len(each.columns))[:LISTED],
    )


def _as_written(value: Any, readings: Floats) -> float:
    """-999.9 for the float32 nearest to it."""
    return float(value if value % 1 == 0 and abs(value) < _HUGE else str(readings.dtype.type(value)))


def _is_error_code(value: float) -> bool:
    return value in _INTEGER_LIMITS or bool(_NINES.fullmatch(str(value)))


def _codes(readings: Floats, low: float, high: float) -> Iterator[float]:
    """Sentinels, from both ends of the range inwards: -9999 may hide -999. Infinity stands for odd huge values."""
    for end in {low, high}:
        for _ in range(3):
            value = _as_written(end, readings)
            is_huge = abs(value) >= _HUGE
            if not (is_huge or _is_error_code(value) or (value < 0 and value % 1 == 0)):
                break
            inner = readings[(np.abs(readings) < _HUGE) & (readings > end if value < 0 else readings < end)]
            if not _stands_apart(value, int((readings == end).sum()), inner, is_constant=low == high):
                break
            yield math.inf if is_huge and float(f"{value:.3g}") != value else value
            if not len(inner):
                break
            end = float(inner.min() if value < 0 else inner.max())


def _stands_apart(value: float, repeats: int, inner: Floats, is_constant: bool) -> bool:
    if not len(inner):
        return is_constant and (abs(value) >= _HUGE or (value <= -999 and _is_error_code(value)))
    distinct = np.unique(inner).astype(float)
    if abs(value) >= _HUGE:
        return bool(np.median(np.abs(distinct)) < min(abs(value) / 1e8, _HUGE / 1e4))
    nearest = distinct[0 if value < 0 else -1]
    # The far end may be another sentinel, so the width of the readings is taken from their middle.
    distance, width = abs(value - nearest), 2 * abs(nearest - np.median(distinct))
    is_only_negative = value < 0 <= nearest
    if _is_error_code(value) and abs(value) >= 999:
        # The next value in may be a lesser code, which is judged in its turn.
        if len(distinct) > 2 and _is_error_code(nearest):
            return _stands_apart(value, repeats, inner[inner != nearest], is_constant)
        return len(distinct) > 1 and bool(is_only_negative or distance > width)
    if len(distinct) < 5 or repeats < (2 if _is_error_code(value) else 5):
        return False
    return bool(distance > 2 * width or (is_only_negative and distance > 5 * np.median(np.diff(distinct))))


def _sentinel(value: float, columns: list[str], values: Values) -> Sentinel:
    if value == math.inf:
        line = _by_column(dict.fromkeys(columns, f"range: [-{_HUGE:.1e}, {_HUGE:.1e}]"))
        finding = f"Values beyond {_HUGE:g} among the ordinary readings of {_some(columns)} look like failed readings"
        return Sentinel(columns=columns, value=None, line=line, message=_ADVICE.format(finding, line))
    holders = set(columns)
    is_valid_elsewhere = any(
        known.low is not None and known.high is not None and known.low <= value <= known.high
        for name, known in values.columns.items()
        if name not in holders
    )
    rule = f"missing: [{_plain(value)}]"
    line = _by_column(dict.fromkeys(columns, rule)) if is_valid_elsewhere else rule
    finding = f"{_plain(value)} lies far from the other readings of {_some(columns)}, like a code for no reading"
    return Sentinel(columns=columns, value=value, line=line, message=_ADVICE.format(finding, line))


@dataclass(frozen=True)
class _Flat:
    column: str
    value: float
    rows: Flags
    jump: float
    """How far the readings next to the flat stretches are from the value, against the usual distance."""


def _flat_stretches(name: str, readings: Floats) -> _Flat | None:
    """Where a sensor that otherwise moves rests at one value."""
    seen, fewest = np.isfinite(readings), max(10, len(readings) // 100)
    repeats = (readings[1:] == readings[:-1]) & seen[1:]
    if np.count_nonzero(repeats) < fewest:
        return None
    levels, counts = np.unique(readings[1:][repeats], return_counts=True)
    value = levels[counts.argmax()]
    resting = repeats & (readings[1:] == value)
    rows = np.append(resting, False) | np.append(False, resting)
    moving = readings[seen & ~rows]
    # Counts, switches, held lab results and gauges that mostly read zero repeat by nature.
    if counts.max() < fewest or len(moving) < seen.sum() / 4 or repeats.sum() - counts.max() > len(moving) / 2:
        return None
    beside = seen & ~rows & (np.append(rows[1:], False) | np.append(False, rows[:-1]))
    if len(np.unique(moving)) < 20 or not (usual := np.median(np.abs(moving - float(value)))):
        return None
    jump = np.median(np.abs(readings[beside] - float(value))) / usual if beside.any() else 1
    return _Flat(name, _as_written(value, readings), rows, float(jump))


def _flatlines(flat: list[_Flat]) -> Iterator[Flatline]:
    if not flat:
        return
    bits = pack(np.stack([each.rows for each in flat]))
    sizes, free = count(bits), np.ones(len(flat), bool)
    for leader in filter(free.__getitem__, np.argsort(-sizes, kind="stable")[:_MOST_LEADERS]):
        # A member may rest at other times too, but not for longer than it does with the leader.
        shared = count(bits & bits[leader])
        members = np.flatnonzero((shared >= 0.9 * sizes[leader]) & (shared >= sizes / 2))
        if np.count_nonzero(free[members]) < _FEWEST_COLUMNS:
            continue
        free[members] = False
        group = [flat[member] for member in members]
        rows = unpack(np.bitwise_and.reduce(bits[members]), len(flat[0].rows))
        if _is_outage(rows, group):
            yield _flatline(group, float(rows.mean()))


def _is_outage(rows: Flags, group: list[_Flat]) -> bool:
    """A fault lasts and comes abruptly. Solar power fades to zero, and does so every night."""
    starts, stops = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2).T
    lengths, share = stops - starts, rows.mean()
    if not len(starts) or lengths.max() < max(10, 3 * np.log(len(rows)) / -np.log(share)):  # 3 times that of chance
        return False
    periods = np.diff(starts[lengths >= lengths.max() / 4])
    is_regular = len(periods) >= 3 and np.median(np.abs(periods / np.median(periods) - 1)) < 0.1
    return not is_regular and bool(np.median([each.jump for each in group]) > 0.2)


def _flatline(group: list[_Flat], share: float) -> Flatline:
    columns, levels = [each.column for each in group], {each.value for each in group}
    line = _by_column({each.column: f"missing: [{_plain(each.value)}]" for each in group})
    state = f"read exactly {_plain(group[0].value)}" if len(levels) == 1 else "stand still"
    finding = f"{_some(columns)} {state} together in {percent(share)} of the rows, like sensors that are off or frozen"
    return Flatline(columns=columns, share=share, line=line, message=_ADVICE.format(finding, line))


def _plain(value: float) -> float:
    return int(value) if value % 1 == 0 and abs(value) < 1e15 else value


def _some(columns: list[str]) -> str:
    named = ", ".join(map(repr, columns[:3]))
    return named if len(columns) <= 3 else f"{len(columns):,} columns ({named}, ...)"


def _by_column(rules: dict[str, str]) -> str:
    quoted = (yaml.safe_dump(name, default_style='"', width=math.inf, allow_unicode=True).strip() for name in rules)
    entries = (f"{name}: {{{rule}}}" for name, rule in zip(quoted, rules.values(), strict=True))
    return f"columns: {{{', '.join(entries)}}}"
