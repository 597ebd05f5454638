"""The missingness profile of a table."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.mask import Mask
from salvage.core.records import Record
from salvage.profile.outages import Outage, TimeAxis
from salvage.profile.patterns import Group, Pattern, commonest_patterns, groups, twins
from salvage.profile.scan import Values

LISTED = 20


class ColumnProfile(Record):
    name: str
    type: str
    is_feature: bool
    missing: int
    is_constant: bool
    is_silent: bool
    """Whether it has stopped reporting."""
    low: float | None
    high: float | None
    longest_outage: Outage | None


class Block(Record):
    rows: int
    columns: int
    cells: int


class Profile(Record):
    """`columns`, `missing_cells` and `by_column` cover all columns, and the others the features."""

    stored_as = "profile"

    rows: int
    columns: int
    missing_cells: int
    first_time: str | None
    last_time: str | None
    by_column: list[ColumnProfile]
    by_row: dict[int, int]
    """How many rows have each number of missing cells."""
    distinct_patterns: int
    patterns: list[Pattern]
    groups: list[Group]
    outages: list[Outage]
    """The longest, without columns that never have a value, or that are sampled at intervals as lab values are."""
    row_deletion: Block
    column_deletion: Block

    @property
    def missing_share(self) -> float:
        return self.missing_cells / (self.rows * self.columns)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.by_column if column.is_feature]

    @property
    def dead(self) -> list[str]:
        """Features without any value."""
        return [column.name for column in self.by_column if column.is_feature and column.missing == self.rows]


def summarize(
    mask: Mask, observed_by_row: NDArray[np.int32], values: Values, schema: pa.Schema, axis: TimeAxis, features: int
) -> Profile:
    """Profile a table whose mask has its `features` first."""
    missing = dict(zip(mask.names, (mask.rows - mask.observed_by_column()).tolist(), strict=True))
    of_features = mask.first(features)
    alike = twins(of_features)
    longest, outages = _outages(of_features, alike, axis, missing)
    distinct, patterns = commonest_patterns(of_features, alike, LISTED // 2)
    clock = axis if axis.order is None else TimeAxis.of(mask.rows, axis.time)  # whatever the group
    by_row = np.bincount(features - observed_by_row)
    full_columns, is_feature = sum(not missing[name] for name in of_features.names), set(of_features.names)
    return Profile(
        rows=mask.rows,
        columns=len(schema),
        missing_cells=sum(missing.values()),
        first_time=clock.time_at(0),
        last_time=clock.time_at(clock.rows - 1),
        by_column=[
            ColumnProfile(
                name=field.name,
                type=str(field.type),
                is_feature=field.name in is_feature,
                missing=missing[field.name],
                is_constant=len(values.columns[field.name].examples) == 1,
                is_silent=clock.is_silent(mask.column(field.name)),
                low=values.columns[field.name].low,
                high=values.columns[field.name].high,
                longest_outage=longest.get(field.name),
            )
            for field in schema
        ],
        by_row={int(gaps): int(by_row[gaps]) for gaps in np.flatnonzero(by_row)},
        distinct_patterns=distinct,
        patterns=patterns,
        groups=groups(of_features, alike),
        outages=outages,
        row_deletion=Block(rows=by_row[0], columns=features, cells=by_row[0] * features),
        column_deletion=Block(rows=mask.rows, columns=full_columns, cells=mask.rows * full_columns),
    )


def _outages(
    mask: Mask, alike: list[list[int]], axis: TimeAxis, missing: dict[str, int]
) -> tuple[dict[str, Outage], list[Outage]]:
    """Each column's longest outage, and the longest of all, where one that many columns share is listed once."""
    longest: dict[str, Outage] = {}
    shared = defaultdict(list)
    for positions in alike:
        names = [mask.names[position] for position in positions]
        found = axis.longest(names[0], mask.bits[positions[0]], limit=3) if missing[names[0]] else []
        longest |= {name: found[0].model_copy(update={"columns": [name]}) for name in names if found}
        is_sampled = len(found) == 3 and found[-1].length >= 0.9 * found[0].length and 2 * missing[names[0]] > mask.rows
        for outage in [] if is_sampled or missing[names[0]] == mask.rows else found:
            shared[outage.first_row, outage.rows].append((outage, names))
    outages = [
        same[0][0].model_copy(update={"columns": [name for _, names in same for name in names]})
        for same in shared.values()
    ]
    return longest, sorted(outages + axis.silences(LISTED // 4), key=lambda outage: -outage.length)[:LISTED]
