"""Columns that are carried along but are not features."""

from typing import Self

from pydantic import Field, model_validator

from salvage.settings.base import Names, Settings


class Roles(Settings):
    time: Names = Field(default=[], max_length=2)
    """One column, or a date column and a time-of-day column."""
    id: str | None = None
    """The column that names a part or batch."""
    target: str | None = None
    """The column to predict."""
    group: str | None = None
    """The column that names the machine, line or site."""
    ignore: Names = Field(default=[])
    """Columns that are no features."""

    @property
    def role_columns(self) -> list[str]:
        named = [*self.time, self.id, self.group, self.target, *self.ignore]
        return list(dict.fromkeys(name for name in named if name is not None))

    @model_validator(mode="after")
    def _target_has_one_role(self) -> Self:
        if self.target is not None and self.target in [*self.time, self.id, self.group, *self.ignore]:
            raise ValueError(f"the target {self.target!r} cannot have a second role")
        return self
