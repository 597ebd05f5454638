"""Columns that are carried along but are not features."""

from typing import Self

from pydantic import Field, model_validator

from salvage.settings.base import Names, Settings


class Roles(Settings):
    time: Names = Field(default=[], max_length=2)
    """The time column, or a date and a time of day as `[Date, Time]`. It orders rows, outages and validation."""
    id: str | None = None
    """The column that names a part or batch. `1002`, `1002.0` and `"1002"` are one id."""
    target: str | None = None
    """The column to predict. Rows without a value in it, and constant columns, are then left out of sub-sets."""
    group: str | None = None
    """The column that names the machine, line or site. Outages, joins and fills stay within each."""
    ignore: Names = Field(default=[])
    """Further columns that are carried along but are not features. Overlapping files may differ in them."""

    @property
    def role_columns(self) -> list[str]:
        named = [*self.time, self.id, self.group, self.target, *self.ignore]
        return list(dict.fromkeys(name for name in named if name is not None))

    @model_validator(mode="after")
    def _target_has_one_role(self) -> Self:
        if self.target is not None and self.target in [*self.time, self.id, self.group, *self.ignore]:
            raise ValueError(f"the target {self.target!r} cannot have a second role")
        return self
