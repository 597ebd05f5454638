"""How gaps are filled."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from salvage.settings.base import Duration, Settings

Method = Literal["mean", "previous", "interpolate", "regression", "mice", "auto"]


class Imputation(Settings):
    method: Method = "auto"
    """`mean`, `previous`, `interpolate`, `regression` or `mice`; or `auto`, which chooses for each column."""
    max_gap: Annotated[int, Field(ge=0)] | Duration | None = None
    """The longest gap that `previous` and `interpolate` fill: a number of rows, or a duration such as 15min."""
    bounds: dict[str, tuple[float | None, float | None]] = Field(default={})
    """The lowest and highest value to fill a column with, in place of its observed range. `null` is no limit."""

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        for name, (low, high) in self.bounds.items():
            if low is not None and high is not None and low > high:
                raise ValueError(f"the bounds of {name!r} are reversed; write [{high:g}, {low:g}]")
        return self

    def options(self, columns: list[str]) -> dict[str, Any]:
        """Return the arguments of an `Imputer` for these columns, as plain values that a stored model can hold."""
        gap = f"{self.max_gap.total_seconds():f}s" if isinstance(self.max_gap, timedelta) else self.max_gap
        bounds = {name: list(self.bounds[name]) for name in columns if name in self.bounds}
        return {"method": self.method, "max_gap": gap, "bounds": bounds}
