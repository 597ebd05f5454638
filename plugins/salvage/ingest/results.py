"""What ingesting reports beside the table."""

from collections import Counter
from datetime import datetime
from typing import Literal, SupportsInt

from pydantic import Field

from salvage.core.parts import PartList
from salvage.core.records import Record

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
    dropped_rows: dict[str, int] = Field(default={})
    time: list[str] = Field(default=[])
    """The `time` role, or the time column of a WinCC log."""
    window: tuple[datetime | None, datetime | None] = (None, None)
    """Rows lie after the start, up to and including the end. With no window set, the start is the first row's time."""
    notes: list[str] = Field(default=[])

    def drop(self, cause: str, rows: SupportsInt) -> None:
        if int(rows):
            self.dropped_rows[cause] = self.dropped_rows.get(cause, 0) + int(rows)


class Ingested(Findings):
    stored_as = "ingested"

    table: PartList


class Look(Record):
    state: str | None
    """Changes with the content of the data and of its labels. None while there is nothing to read."""
    waiting: list[str]
    newest: datetime | None
    """When the newest content arrived, labels aside. Touching a file or copying it again does not move this."""
