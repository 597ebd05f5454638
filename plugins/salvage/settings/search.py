"""What the search looks for, and how hard."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from salvage.settings.base import Duration, Settings, Share


def _as_names(given: Any) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(name) for name in given] if several else [] if given is None else [str(given)]


def _by_name(given: Any) -> Any:
    return {str(name): weight for name, weight in given.items()} if hasattr(given, "items") else given


# Tables in memory name their columns by any value, such as numpy's integers.
_Names = Annotated[list[str], BeforeValidator(_as_names)]
_Weights = Annotated[dict[str, Annotated[float, Field(ge=0, le=1e12)]], BeforeValidator(_by_name)]


class SearchSettings(Settings):
    """Columns are named as text here: the column 3 of a numpy table is "3", and 3 is read as that."""

    method: Literal["optimal", "greedy"] = "optimal"
    effort: float = Field(default=1, gt=0, le=1e6)
    """Multiplies the work that the search may do before it settles for an upper bound."""
    top_k: int = Field(default=3, ge=1)
    max_overlap: Share = 0.8
    """Two sub-sets whose shared cells exceed this share of the cells in either are near-copies."""
    require: _Names = Field(default=[])
    exclude: _Names = Field(default=[])
    min_rows: int = Field(default=1, ge=1)
    min_columns: int = Field(default=1, ge=1)
    min_class_rows: int | None = Field(default=None, ge=0)
    """Rows that a sub-set keeps of each class of the target."""
    min_group_coverage: Share | None = None
    """The share of each group's rows that a sub-set keeps."""
    min_period_coverage: Share | None = None
    """The share of each period's rows that a sub-set keeps."""
    period: Annotated[Duration, Field(gt=timedelta(0))] | None = None
    weights: _Weights = Field(default={})
    """What a cell of each column is worth; 1 for the columns not named."""

    @model_validator(mode="after")
    def _steering_is_consistent(self) -> Self:
        if both := [name for name in self.require if name in self.exclude]:
            raise ValueError(f"the column {both[0]!r} is both required and excluded")
        if self.min_period_coverage and self.period is None:
            raise ValueError("min_period_coverage needs the length of a period, such as period: 30d")
        return self
