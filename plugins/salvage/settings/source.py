"""Where the data comes from, and what is done to its rows between the files and the ingested table."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from salvage.errors import InputError
from salvage.settings.base import Duration, Names, Settings
from salvage.settings.reading import Aggregate, Aggregates, ColumnRules, Reading

Period = Annotated[Duration, Field(gt=timedelta(0))]
_CREDENTIALS = re.compile(r"://[^/]*:[^/]*@|https?://[^/]*@|https?://.*[?&][^=&]*(sig|token|key|pass|secret)", re.I)


class Long(Settings):
    """A source with one reading a row. WinCC's columns need no naming."""

    tag: str | None = None
    """The column that names the sensor."""
    value: str | None = None
    """The column that holds the reading."""
    quality: str | None = None
    """The column of quality flags. A reading whose flag is not among `good` is missing."""
    good: Names = Field(default=["good", "ok", "192"])
    """The quality flags, in any case, of readings that count. 0 and 1 are left out, since systems differ on them."""
    grid: Period | None = None
    """The same as the source's own `grid`."""
    aggregate: Aggregate | None = None
    """The same as the source's own `aggregate`."""
    hold: Period | dict[str, Period] | None = None
    """How long a reading stands for later rows: for all tags, or by tag."""

    @model_validator(mode="after")
    def _settings_come_in_pairs(self) -> Self:
        if (self.tag is None) != (self.value is None):
            raise ValueError("name both the tag column and the value column")
        if (self.grid is None) != (self.aggregate is None):
            raise ValueError("grid and aggregate go together, such as grid: 5min with aggregate: mean")
        return self


class Condition(Settings):
    """What a row must meet to stay."""

    min: float | None = None
    """The value is at least this."""
    max: float | None = None
    """The value is at most this."""
    above: float | None = None
    """The value is greater than this."""
    below: float | None = None
    """The value is less than this."""
    one_of: list[str | bool] = Field(default=[])
    """The value is one of these, in any letter case."""
    none_of: list[str | bool] = Field(default=[])
    """The value is none of these."""
    keep_missing: bool = False
    """Whether a row without a value stays."""

    @field_validator("one_of", "none_of", mode="before")
    @classmethod
    def _one_value_is_a_list(cls, given: Any) -> Any:
        values = given if isinstance(given, list | tuple) else [given]
        return [value if isinstance(value, bool) else str(value) for value in values]


class Feed(Reading):
    """Files, or a query."""

    source: str | None = Field(default=None, min_length=1)
    """A file, folder or glob, on a disk or an object store."""
    conn_id: str | None = None
    """The Airflow connection of the store or database."""
    query: str | None = Field(default=None, min_length=1)
    """SQL to run on `conn_id`, in place of `source`."""

    @field_validator("source", mode="before")
    @classmethod
    def _source_is_text_without_secrets(cls, given: Any) -> Any:
        # Settings are kept in manifests and shown in reports, so a secret is refused here rather than masked there.
        if isinstance(given, str) and _CREDENTIALS.search(given):
            raise ValueError("the address holds credentials; keep them in an Airflow connection, named by conn_id")
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.source is None) == (self.query is None):
            raise ValueError("give either source (a file, folder or glob) or query with conn_id")
        if self.query and not self.conn_id:
            raise ValueError("a query needs conn_id, the Airflow connection of its database")
        return self

    @property
    def title(self) -> str:
        """What messages call the source."""
        return self.source or f"the query on {self.conn_id}"


class Labels(Feed):
    """The target's own source, joined by time if there is a tolerance, else by id. Roles default to the Dataset's."""

    lag: Duration = timedelta(0)
    """How long after the process moment that it describes a result is stamped."""
    tolerance: Duration | None = None
    """Join by time: how far a row may lie from that moment, before or after it."""
    later_only: bool = False
    """By id: whether a result counts only if it is stamped later than its row."""
    across_machines: bool = False
    """By id: whether a result that names no machine labels the rows of its id on every machine."""

    @model_validator(mode="after")
    def _settings_fit_the_join(self) -> Self:
        if self.lag and self.tolerance is None:
            raise ValueError("a lag needs a tolerance, such as tolerance: 10min")
        if self.later_only and self.tolerance is not None:
            raise ValueError("later_only is for labels that join by id; leave out tolerance")
        return self


class CleanedFeed(Feed):
    """A feed with the rules for its own rows. The main source and each joined one have these."""

    long: Long | None = None
    """How to pivot a table of one reading a row."""
    range: tuple[float | None, float | None] | None = None
    """The lowest and highest valid reading of every number feature that has no range of its own.

    It also takes the numbers of a column that a few words have made text.
    """
    stuck: Duration | None = None
    """How long any number feature may keep one value before it is missing. A column's own `stuck: 0s` exempts it."""
    filter: dict[str, Condition] = Field(default={})
    """By column, what a row must meet to stay."""
    overlap: Literal["auto", "replace", "keep"] = "auto"
    """What happens where two files hold the same key with different values.

    `auto` refuses the run, `replace` takes the newer file's values, and `keep` keeps every row of every file.
    """

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        ColumnRules.parse({"range": self.range})
        return self


class Join(CleanedFeed):
    """A further source, joined by time if there is a tolerance, else by id. Roles default to the Dataset's."""

    name: str = Field(pattern=r"^\w[\w -]{0,63}$")
    """Starts the names of its columns: `<name>.<column>`, or `<name>.<column>.<aggregate>`."""
    tolerance: Duration | None = None
    """Join by time: how old a reading may be. If the join has an `id` too, it goes by time within each id."""
    aggregate: Aggregates | dict[str, Aggregates] | None = None
    """How to combine the rows of one id, or those within the tolerance: for all columns, or by column."""
    duration: tuple[str, str] | None = None
    """A start and an end column. They are replaced by the column `duration`, in seconds."""
    unmatched: float | None = None
    """What its number columns hold in a row without a match, such as 0 where no row means that nothing was added."""

    @property
    def aggregates_by_column(self) -> dict[str, list[Aggregate]]:
        own = {name: rules.aggregate for name, rules in self.columns.items() if rules.aggregate}
        return own | (self.aggregate if isinstance(self.aggregate, dict) else {})

    @property
    def is_aggregated(self) -> bool:
        return bool(self.aggregate or self.aggregates_by_column)


class Source(CleanedFeed):
    """All settings that decide which rows and cells the ingested table has."""

    grid: Period | None = None
    """Make one row for each step of this length, named by the step's start.

    Steps count from 1970, in UTC if times have a zone. Rows without a time are left out, and counted.
    """
    aggregate: Aggregate | None = None
    """How to combine the readings of a step or, without a grid, those of each `id`.

    One of `mean`, `min`, `max`, `sum`, `std`, `count`, `first` and `last`. Gaps are skipped. Text has no mean, sum or
    extreme, so it takes `last`. A wide source's target of classes that varies there needs its own, under `columns`.
    """
    hold: Period | None = None
    """How long a reading stands for later rows, in every feature that has no hold of its own."""
    join: list[Join] = Field(default=[])
    """Further sources, whose columns are added to each row.

    Each takes the keys under Source, Roles, Reading files and Cleaning. Its `id` or `time`, `group`, `timezone` and
    `missing` default to the Dataset's, and its `ignore` leaves columns out.
    """
    labels: Labels | None = None
    """A further source that brings only the target. It takes the keys under Source, Roles and Reading files.

    A result replaces any value that the main source has for that row.
    """
    window: Period | None = None
    """How much history to keep, counted back from `until` or the newest row.

    Rows without a time are left out, and counted. It does not limit scoring.
    """
    until: datetime | None = None
    """The time of the last row to keep, to reproduce a past run. A date alone is the midnight that begins it."""
    settle: Duration = timedelta(minutes=1)
    """How long a file must lie unchanged before the watcher takes it. Set it above the longest pause of a copy job."""

    @property
    def feeds(self) -> list[Feed]:
        """The source itself, its joins and its labels."""
        return [self, *self.join, *([self.labels] if self.labels else [])]

    @property
    def step(self) -> timedelta | None:
        """The grid, wherever it is set."""
        return self.grid or (self.long.grid if self.long else None)

    @property
    def aggregates_ids(self) -> bool:
        """Whether the rows of each id become one."""
        return bool(self.aggregate and not self.step)

    @property
    def aliases(self) -> dict[str, str]:
        """Each alias, with the name of its column."""
        return {alias: name for name, rules in self.columns.items() for alias in rules.aliases}

    @property
    def longest_hold(self) -> timedelta:
        tags = self.long.hold if self.long else None
        holds = [self.hold, *(rules.hold for rules in self.columns.values())]
        holds += tags.values() if isinstance(tags, dict) else [tags]
        return max(filter(None, holds), default=timedelta(0))

    def hold_of(self, name: str) -> timedelta | None:
        """Return how long a reading of this column stands."""
        own = self.columns.get(name)
        if own and own.hold is not None:
            return own.hold
        tags = self.long.hold if self.long else None
        general = None if name in self.role_columns else self.hold
        return (tags.get(name) if isinstance(tags, dict) else tags) or general

    def with_text(self, names: Sequence[str]) -> Self:
        """Return a copy in which these columns are text."""
        text = {name: self.columns.get(name, ColumnRules()).updated(text=True) for name in names}
        return self.model_copy(update={"columns": self.columns | text})

    def of_feed(self, feed: Join | Labels, time: list[str]) -> "Source":
        """Return a join, or the labels, as a source of its own, with this one's roles where it names none."""
        if feed.tolerance is not None and not time:
            raise InputError(f"{self.title}: a tolerance needs time, the name of a column of dates and times")
        settings = self.model_dump(include={"timezone", "settle", "missing"})
        settings |= {"id": self.id} if feed.tolerance is None else {"time": time}
        if isinstance(feed, Labels):
            settings |= {"target": self.target, "overlap": "replace"} | ({"time": time} if feed.later_only else {})
        elif feed.long:
            settings["time"] = time
        settings |= feed.model_dump(exclude_defaults=True, include=set(CleanedFeed.model_fields))
        for rules in settings.get("columns", {}).values():
            rules.pop("aggregate", None)  # the join applies it
        return Source.parse(settings)

    @model_validator(mode="after")
    def _rules_are_consistent(self) -> Self:
        if self.long and self.long.tag and not self.time:
            raise ValueError("a long source needs time, the name of its time column")
        for name, rules in self.columns.items():
            if rules.stuck and self.hold_of(name):
                raise ValueError(f"{name!r} is held, so it repeats on purpose and cannot have a stuck rule")
            if rules.aggregate and not (self.aggregate or self.step):
                raise ValueError(f"{name!r} has an aggregate, so set one for the others too, as in aggregate: mean")
            for alias in rules.aliases:
                if alias in self.columns or alias in self.role_columns or self.aliases[alias] != name:
                    raise ValueError(f"{alias!r} is an alias of {name!r}, so it cannot be named elsewhere too")
            if rules.aliases and name in self.time:
                raise ValueError(f"the time column {name!r} cannot have aliases; give it one name in all files")
        if self.stuck and (self.hold or (self.long and isinstance(self.long.hold, timedelta))):
            raise ValueError("all tags are held, so they repeat on purpose; hold them by name, or leave out stuck")
        return self

    @model_validator(mode="after")
    def _grid_is_consistent(self) -> Self:
        if self.long and self.long.grid and (self.grid or self.aggregate):
            raise ValueError("grid and aggregate are set in long already; set them in one place")
        if self.grid and not self.aggregate:
            raise ValueError("a grid needs aggregate, such as grid: 5min with aggregate: mean")
        if self.aggregate and not self.grid and not self.id:
            raise ValueError("aggregate needs grid, for one row a step, or id, for one row an id")
        return self

    @model_validator(mode="after")
    def _joins_have_keys(self) -> Self:
        if self.labels and self.target is None:
            raise ValueError("labels need target, the name of the column that they bring")
        if self.labels and self.labels.tolerance is None and self.id is None:
            raise ValueError("labels join by id, or by time within labels.tolerance; set one of them")
        for name, count in Counter(join.name for join in self.join).items():
            if count > 1 or name == "labels":
                raise ValueError(f"the join name {name!r} is taken; give each join a name of its own")
        for join in self.join:
            if self.id is None and (join.tolerance is None or join.id):
                raise ValueError(f"the join {join.name!r} goes by id, or by time within its tolerance; set one of them")
            if join.group and not self.group:
                raise ValueError(f"the join {join.name!r} has a group, so the source needs one too")
            if join.target:
                raise ValueError(f"the join {join.name!r} cannot bring the target; use labels for that")
        return self
