"""The thresholds that the expectation suites read, and where further suites are."""

from typing import Literal

from pydantic import Field

from salvage.settings.base import Duration, Names, Settings, Share

Severity = Literal["warn", "fail"]


class Guards(Settings):
    """A check whose threshold is None is not run."""

    columns: Names | None = None
    """Columns that the source must have."""
    min_rows: int = Field(default=1, ge=1)
    """The fewest rows that the source may have."""
    max_missing_share: Share | None = None
    """The largest share of all feature cells that may be missing."""
    max_column_missing_share: Share | None = None
    """The largest share of any one feature's cells that may be missing."""
    max_outage: Duration | None = None
    """The longest time for which a sensor, or the whole source, may give no reading."""
    max_outage_rows: int | None = Field(default=None, ge=0)
    """The most consecutive rows that may lack a sensor."""
    together: list[Names] | None = None
    """Sets of columns of which a row has all or none."""
    max_missing_jump: Share = 0.1
    """How far the missing share may rise from the previous run."""
    max_shrink: Share = 0.25
    """The share of its cells that the first sub-set may lose from the previous run."""
    max_bias: float | None = Field(default=None, gt=0)
    """The largest effect size between the rows that a sub-set keeps and all rows: 0.2 is clear, 0.5 strong."""

    severity: dict[str, Severity | Literal["off"]] = Field(default={})
    """By the name of a check: `warn`, `fail` or `off`, in place of what its suite says."""
    folder: str | None = None
    """Where source.json, subsets.json and scores.json replace the suites of the package."""
    suites: dict[Literal["source", "subsets", "scores"], Names] = Field(default={})
    """Files of further suites to run, under `source`, `subsets` or `scores`."""
