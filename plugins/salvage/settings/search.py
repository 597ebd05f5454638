"""What the search looks for, and how hard."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from salvage.settings.base import Duration, Settings, Share

SearchMethod = Literal["optimal", "greedy"]


def _names_as_text(given: Any) -> list[str]:
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [str(name) for name in given]
    return [str(given)]


def _keys_as_text(given: Any) -> Any:
    return {str(name): weight for name, weight in given.items()} if hasattr(given, "items") else given


# Tables in memory name their columns by any value, such as numpy's integers.
_Names = Annotated[list[str], BeforeValidator(_names_as_text)]
_Weights = Annotated[dict[str, Annotated[float, Field(ge=0, le=1e12)]], BeforeValidator(_keys_as_text)]


class SearchSettings(Settings):
    """Columns are named as text here: the column 3 of a numpy table is "3", and 3 is read as that."""

    method: SearchMethod = "optimal"
    """`optimal` searches for the best sub-sets. `greedy` follows the published greedy order."""
    effort: float = Field(default=1, gt=0, le=1e6)
    """Multiplies the work that the search may do before it settles for an upper bound."""
    top_k: int = Field(default=3, ge=1)
    """How many sub-sets to publish, at most."""
    max_overlap: Share = 0.8
    """Two sub-sets whose shared cells exceed this share of the cells in either are near-copies."""
    require: _Names = Field(default=[])
    """Columns that every sub-set must have."""
    exclude: _Names = Field(default=[])
    """Columns that no sub-set may have, and that no model may read."""
    min_rows: int = Field(default=1, ge=1)
    """The fewest rows that a sub-set may have."""
    min_columns: int = Field(default=1, ge=1)
    """The fewest features that a sub-set may have."""
    min_class_rows: int | None = Field(default=None, ge=0)
    """The fewest rows that a sub-set keeps of each class of the target. A run keeps 1 unless this is set."""
    min_group_coverage: Share | None = None
    """The smallest share of each group's rows that a sub-set keeps."""
    min_period_coverage: Share | None = None
    """The smallest share of each period's rows that a sub-set keeps. Periods count from the earliest time."""
    period: Annotated[Duration, Field(gt=timedelta(0))] | None = None
    """The length of the periods of `min_period_coverage`, such as 30d."""
    weights: _Weights = Field(default={})
    """What a cell of each column is worth; 1 for the columns not named. Sub-sets rank by rows times summed weight."""

    @model_validator(mode="after")
    def _search_is_consistent(self) -> Self:
        for name in self.require:
            if name in self.exclude:
                raise ValueError(f"the column {name!r} is both required and excluded")
        if self.min_period_coverage and self.period is None:
            raise ValueError("min_period_coverage needs the length of a period, such as period: 30d")
        return self
