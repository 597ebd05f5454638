"""What ingesting reports beside the table."""

from collections import Counter
from datetime import datetime
from typing import Literal, SupportsInt, TypeVar

from pydantic import Field

from salvage.core.keys import RowKey
from salvage.core.parts import PartList
from salvage.core.records import Record
from salvage.settings.roles import Roles

S = TypeVar("S", bound=Roles)
Change = Literal["appeared", "vanished", "intermittent", "type"]
Counts = dict[str, dict[str, int]]
"""Cells by column, then by marker, word or rule."""


def add_counts(total: Counts, more: Counts) -> None:
    for column, counts in more.items():
        if merged := Counter(total.get(column)) + Counter(counts):
            total[column] = dict(merged)


class IngestedFile(Record):
    name: str
    fingerprint: str
    rows: int
    """As read, before any row was dropped."""
    how: str
    cached: bool


class SkippedFile(Record):
    name: str
    reason: str


class SchemaChange(Record):
    column: str
    change: Change
    file: str
    """The first file that shows the change."""
    detail: str


class Words(Record):
    """Words that no marker lists, and that make a column of numbers text."""

    column: str
    counts: dict[str, int]
    line: str
    """The setting that would declare them missing."""


class JoinMatch(Record):
    """How well a joined source, or the labels, matched the rows."""

    name: str
    source: str
    by: Literal["id", "time"]
    columns: list[str]
    """The columns that it brings, by their names in the table."""
    rows: int
    matched_rows: int
    keys: int
    """The distinct ids or times of the joined source. Times outside the rows' period are left out."""
    unmatched_keys: int
    examples: list[str]
    """Some of the keys that match no row."""


class StrayTime(Record):
    """Rows dated far from all others, or long after their file was written."""

    file: str
    time: str
    rows: int


class Findings(Record):
    files: list[IngestedFile] = Field(default=[])
    skipped: list[SkippedFile] = Field(default=[])
    waiting: list[str] = Field(default=[])
    """Files that a watcher's run found still being written."""
    schema_changes: list[SchemaChange] = Field(default=[])
    markers: Counts = Field(default={})
    words: list[Words] = Field(default=[])
    pivoted: bool = False
    held_cells: int = 0
    held: dict[str, int] = Field(default={})
    """By column, the cells that repeat an earlier reading because of `hold`."""
    joins: list[JoinMatch] = Field(default=[])
    labels: JoinMatch | None = None
    stray_times: list[StrayTime] = Field(default=[])
    open_step: datetime | None = None
    """On a grid, the start of the newest step. It may still get readings, so rows from here on can change."""
    row_key: RowKey = Field(default_factory=RowKey)
    dropped_rows: dict[str, int] = Field(default={})
    time: list[str] = Field(default=[])
    """The `time` role, or the time column of a WinCC log."""
    window: tuple[datetime | None, datetime | None] = (None, None)
    """Rows lie after the start, up to and including the end. With no window set, the start is the first row's time."""
    notes: list[str] = Field(default=[])

    @property
    def worded(self) -> list[str]:
        """The columns that words among their numbers have made text."""
        return [words.column for words in self.words]

    @property
    def joined(self) -> set[str]:
        return {name for match in self.joins for name in match.columns}

    def drop(self, cause: str, rows: SupportsInt) -> None:
        if int(rows):
            self.dropped_rows[cause] = self.dropped_rows.get(cause, 0) + int(rows)


class Ingested(Findings):
    stored_as = "ingested"

    table: PartList

    def with_roles(self, dataset: S) -> S:
        """Return the settings with the roles that the data supplied, such as the time column of a WinCC log."""
        return dataset if dataset.time == self.time else dataset.model_copy(update={"time": self.time})


class Look(Record):
    state: str | None
    """Changes with the content of the data and of its labels. None while there is nothing to read."""
    waiting: list[str]
    newest: datetime | None
    """When the newest content arrived, labels aside. Touching a file or copying it again does not move this."""
