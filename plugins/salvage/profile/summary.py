"""The missingness profile of a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from salvage.core import notebook
from salvage.core.mask import Mask
from salvage.core.records import Record
from salvage.profile.alignment import Advice, GapKind, JoinRows
from salvage.profile.column_gaps import ColumnGaps, longest_outages, outages_by_column
from salvage.profile.outages import Outage, TimeAxis
from salvage.profile.patterns import Group, Pattern, commonest_patterns, groups
from salvage.profile.ranges import Ranges
from salvage.wording import percent, some

if TYPE_CHECKING:
    import pandas as pd

_LISTED_PATTERNS = 10
_DRAWN_COLUMNS = 20
_DRAWN_OUTAGES = 5


class ColumnProfile(Record):
    name: str
    type: str
    is_feature: bool
    missing: int
    held: int = 0
    """Cells that repeat an earlier reading because of `hold`. They are neither missing nor measured."""
    is_constant: bool
    is_silent: bool
    """Whether it has stopped reporting."""
    low: float | None
    high: float | None
    gap_kind: GapKind | None = None
    """None without gaps, and for a column that is no feature."""
    outage_count: int = 0
    """Without the regular waits of a slow sensor, and the rows that skip a station."""
    longest_outage: Outage | None
    """The longest run of missing cells, of any kind."""
    other_outages: list[Outage] = Field(default_factory=list)
    """The next longest."""

    @property
    def outages(self) -> list[Outage]:
        """The longest outages, longest first."""
        has_only_waits = self.gap_kind in ("slow", "skipped") and not self.outage_count
        return [] if self.longest_outage is None or has_only_waits else [self.longest_outage, *self.other_outages]


class Block(Record):
    rows: int
    columns: int
    cells: int


class Profile(Record):
    """Where a table's gaps are. In a notebook it draws itself.

    `columns`, `missing_cells`, `held_cells` and `by_column` cover all columns, and the other fields the features.
    """

    stored_as = "profile"

    rows: int
    columns: int
    missing_cells: int
    held_cells: int = 0
    first_time: str | None
    last_time: str | None
    by_column: list[ColumnProfile]
    by_row: dict[int, int]
    """How many rows have each number of missing cells."""
    distinct_patterns: int
    patterns: list[Pattern]
    groups: list[Group]
    outages: list[Outage]
    """The longest, without those of columns that never have a value."""
    row_deletion: Block
    column_deletion: Block
    joins: list[JoinRows] = Field(default_factory=list)
    advice: list[Advice] = Field(default_factory=list)
    """The gaps that come from sources that do not line up, those with the largest gain first."""

    def __repr__(self) -> str:
        return f"<Profile of {self.rows:,} rows × {self.columns:,} columns: {percent(self.missing_share)} missing>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        parts = [notebook.paragraph(repr(self).strip("<>") + f". {self.row_deletion.rows:,} rows are complete.")]
        most_missing = sorted(self.by_column, key=lambda column: -column.missing)[:_DRAWN_COLUMNS]
        shares = {column.name: column.missing / self.rows for column in most_missing if column.missing}
        if shares:
            parts.append(notebook.share_bars(shares, "The columns with the most missing cells"))
        outages = [
            (some(outage.columns, 3) or "no rows", outage.start or f"row {outage.first_row:,}", f"{outage.rows:,}")
            for outage in self.outages[:_DRAWN_OUTAGES]
        ]
        if outages:
            parts.append(notebook.table(["longest outages", "from", "rows"], outages))
        return "".join(parts + [notebook.paragraph(str(advice)) for advice in self.advice])

    @property
    def missing_share(self) -> float:
        return self.missing_cells / (self.rows * self.columns)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.by_column if column.is_feature]

    @property
    def dead(self) -> list[str]:
        """The features without any value."""
        return [column.name for column in self.by_column if column.is_feature and column.missing == self.rows]

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each column of the table. Its `measured`, `held` and `missing` cells add up to `rows`."""
        import pandas as pd

        return pd.DataFrame(
            {
                "name": column.name,
                "type": column.type,
                "is_feature": column.is_feature,
                "measured": self.rows - column.missing - column.held,
                "held": column.held,
                "missing": column.missing,
                "missing_share": column.missing / self.rows,
                "gap_kind": column.gap_kind,
                "outages": column.outage_count,
                "longest_gap_rows": column.longest_outage.rows if column.longest_outage else 0,
                "is_silent": column.is_silent,
                "is_constant": column.is_constant,
                "low": column.low,
                "high": column.high,
            }
            for column in self.by_column
        )


def summarize(
    mask: Mask,
    schema: pa.Schema,
    *,
    features: Mask,
    identical: list[list[int]],
    observed_by_row: NDArray[np.int32],
    column_gaps: list[ColumnGaps],
    ranges: Ranges,
    axis: TimeAxis,
    held: Mapping[str, int],
) -> Profile:
    """Profile a table. `mask` and `ranges` cover all its columns, and the next four arguments its features.

    The features come first in `mask`.
    """
    missing = dict(zip(mask.names, (mask.rows - mask.observed_by_column()).tolist(), strict=True))
    gaps_of = {name: gaps for gaps in column_gaps for name in gaps.columns}
    outages_of = outages_by_column(column_gaps, axis)
    by_time = axis if axis.machine is None else TimeAxis.of(mask.rows, axis.time)
    feature_names = set(features.names)
    alike = identical + [[position] for position in range(len(features.names), len(mask.names))]
    silent = {mask.names[each] for group in alike if by_time.is_silent(mask.bits[group[0]]) for each in group}

    def column_profile(field: pa.Field) -> ColumnProfile:
        name = field.name
        gaps = gaps_of.get(name)
        outages = outages_of.get(name, [])
        low, high = ranges.numbers.get(name, (None, None))
        return ColumnProfile(
            name=name,
            type=str(field.type),
            is_feature=name in feature_names,
            missing=missing[name],
            held=min(held.get(name, 0), mask.rows - missing[name]),
            is_constant=name in ranges.constant,
            is_silent=name in silent,
            low=low,
            high=high,
            gap_kind=gaps.kind if gaps else None,
            outage_count=gaps.outage_count if gaps else 0,
            longest_outage=outages[0] if outages else None,
            other_outages=outages[1:],
        )

    by_column = [column_profile(field) for field in schema]
    width = len(features.names)
    by_row = np.bincount(width - observed_by_row)
    complete_columns = sum(not missing[name] for name in features.names)
    distinct_patterns, patterns = commonest_patterns(features, identical, _LISTED_PATTERNS)
    return Profile(
        rows=mask.rows,
        columns=len(schema),
        missing_cells=sum(missing.values()),
        held_cells=sum(column.held for column in by_column),
        first_time=by_time.time_at(0),
        last_time=by_time.time_at(by_time.rows - 1),
        by_column=by_column,
        by_row={int(gaps): int(by_row[gaps]) for gaps in np.flatnonzero(by_row)},
        distinct_patterns=distinct_patterns,
        patterns=patterns,
        groups=groups(features, identical),
        outages=longest_outages(column_gaps, axis),
        row_deletion=Block(rows=by_row[0], columns=width, cells=by_row[0] * width),
        column_deletion=Block(rows=mask.rows, columns=complete_columns, cells=mask.rows * complete_columns),
    )
