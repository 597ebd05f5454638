"""How one file is read. Whatever is left out is found from the file, which is refused where it is ambiguous."""

import codecs
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from salvage.settings.base import Duration, Names, Settings
from salvage.settings.roles import Roles

Aggregate = Literal["mean", "min", "max", "sum", "std", "count", "first", "last"]
Aggregates = Annotated[list[Aggregate], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class ColumnRules(Settings):
    """The settings of one column."""

    missing: Names = Field(default=[])
    """Words and numbers that stand for a missing cell in this column alone."""
    keep: Names = Field(default=[])
    """Markers and gap codes that are values in this column, such as the country code NA or a true -200."""
    text: bool = False
    """Keep the cells as text, though they look like numbers or dates."""
    range: tuple[float | None, float | None] | None = None
    """The lowest and highest valid reading. `null` is no limit."""
    stuck: Duration | None = None
    """If the value stays exactly the same for this long, the readings after the first are missing.

    With a `target`, only those from then on are, since live scoring cannot see ahead.
    """
    hold: Duration | None = None
    """How long a reading of a slow sensor fills the gaps of later rows. A reading out of `range` ends the hold."""
    aggregate: Aggregates = Field(default=[])
    """How the readings of one grid step or id are combined: one way, or several."""
    aliases: Names = Field(default=[])
    """Other names under which files have this column, as after a sensor was renamed."""
    empty: float | str | None = None
    """The value that an empty cell stands for, such as 0 where nothing was added."""

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        low, high = self.range or (None, None)
        if low is not None and high is not None and low > high:
            raise ValueError(f"the range is reversed; write [{high:g}, {low:g}]")
        return self


class Reading(Roles):
    """The settings that decide how a file's cells are read."""

    missing: Names = Field(default=[])
    """Words and numbers that stand for a missing cell in any column, beside the default markers.

    A word matches exactly, and a number by its value.
    """
    columns: dict[str, ColumnRules] = Field(default={})
    """The settings of single columns, by name."""
    empty: float | None = None
    """The value that an empty cell stands for in every column of numbers that has no role and no `empty` of its own."""
    delimiter: str | None = Field(default=None, pattern=r"^[\t !#-~]$")
    """The character between the cells of delimited text."""
    encoding: str | None = None
    """The Python codec of text files, such as cp1250. It overrides the detected one."""
    decimal: Literal[".", ","] | None = None
    """The mark before decimals: `.` or `,`."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    time_format: str | None = None
    """How the `time` column is spelled, in the codes of `strptime`."""
    timezone: str | None = None
    """The zone of times that state none, such as Europe/Berlin.

    For a logger that ignores daylight saving, name a fixed zone such as `Etc/GMT-1`, which is UTC+1.
    """
    header: int | None = Field(default=None, ge=0)
    """The line of the column names, from 1. With 0 or `false` there is none."""
    sheet: str | None = None
    """The sheet of a workbook, or the file in a zip archive."""
    table: int | None = Field(default=None, ge=1)
    """Which of several tables that stand side by side, from 1."""

    @field_validator("encoding")
    @classmethod
    def _encoding_is_known(cls, name: str | None) -> str | None:
        try:
            return codecs.lookup(name).name if name and "a".encode(name) else None
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is no encoding; name one such as utf-8, cp1252 or utf-16") from None

    @field_validator("timezone")
    @classmethod
    def _timezone_is_known(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo(name).key
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{name!r} is no time zone; name one such as UTC or Europe/Berlin") from None
