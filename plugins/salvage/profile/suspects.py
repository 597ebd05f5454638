"""Readings that are probably gaps in disguise. They are reported, with the setting that would remove them."""

import math
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from salvage.core.error_codes import HUGE
from salvage.core.records import Record
from salvage.profile.flatlines import Resting, find_resting, resting_together
from salvage.profile.ranges import Ranges
from salvage.profile.sentinels import find_sentinels
from salvage.profile.variables import readings
from salvage.profile.yaml_lines import column_rules
from salvage.wording import percent

_LISTED = 20
_NAMED_COLUMNS = 3
_MAX_PLAIN_INTEGER = 1e15  # larger ones read better with an exponent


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


def find_suspects(sample: pa.Table, features: Sequence[str], ranges: Ranges) -> Suspects:
    """Look at a sample of rows in time order, and at the ends of each column's range in the whole table."""
    columns_with: dict[float, list[str]] = defaultdict(list)
    all_resting = []
    for name in features:
        if name not in ranges.numbers:
            continue
        sampled = readings(sample[name])
        sentinels = set(find_sentinels(sampled, *ranges.numbers[name]))
        for value in sentinels:
            columns_with[value].append(name)
        resting = find_resting(name, sampled)
        if resting and resting.value not in sentinels:
            all_resting.append(resting)
    widespread = sorted(columns_with, key=lambda value: (-len(columns_with[value]), value))[:_LISTED]
    flatlines = [_flatline(group, share) for group, share in resting_together(all_resting)]
    return Suspects(
        sentinels=[_sentinel(value, columns_with[value], ranges) for value in widespread],
        flatlines=sorted(flatlines, key=lambda flatline: -flatline.share * len(flatline.columns))[:_LISTED],
    )


def _sentinel(value: float, columns: list[str], ranges: Ranges) -> Sentinel:
    if value == math.inf:
        line = column_rules(dict.fromkeys(columns, f"range: [-{HUGE:.1e}, {HUGE:.1e}]"))
        finding = f"Values beyond {HUGE:g} among the ordinary readings of {_named(columns)} look like failed readings"
        return Sentinel(columns=columns, value=None, line=line, message=_message(finding, line))
    suspected = set(columns)
    others = (ends for name, ends in ranges.numbers.items() if name not in suspected)
    is_valid_elsewhere = any(low <= value <= high for low, high in others)
    rule = f"missing: [{_plain(value)}]"
    line = column_rules(dict.fromkeys(columns, rule)) if is_valid_elsewhere else rule
    finding = f"{_plain(value)} lies far from the other readings of {_named(columns)}, like a code for no reading"
    return Sentinel(columns=columns, value=value, line=line, message=_message(finding, line))


def _flatline(group: list[Resting], share: float) -> Flatline:
    columns = [sensor.column for sensor in group]
    line = column_rules({sensor.column: f"missing: [{_plain(sensor.value)}]" for sensor in group})
    has_one_value = len({sensor.value for sensor in group}) == 1
    state = f"read exactly {_plain(group[0].value)}" if has_one_value else "stand still"
    finding = f"{_named(columns)} {state} together in {percent(share)} of the rows, like sensors that are off or frozen"
    return Flatline(columns=columns, share=share, line=line, message=_message(finding, line))


def _message(finding: str, line: str) -> str:
    return f"{finding}. If so, add to the Dataset: {line}"


def _plain(value: float) -> float:
    return int(value) if value % 1 == 0 and abs(value) < _MAX_PLAIN_INTEGER else value


def _named(columns: list[str]) -> str:
    named = ", ".join(map(repr, columns[:_NAMED_COLUMNS]))
    return named if len(columns) <= _NAMED_COLUMNS else f"{len(columns):,} columns ({named}, ...)"
