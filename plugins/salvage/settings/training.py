"""How models are trained."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from salvage.settings.base import Duration, Settings


class Training(Settings):
    task: Literal["classification", "regression"] | None = None
    estimator: str | None = Field(default=None, pattern=r"^(sklearn(\.[a-z]\w*)+\.)?[A-Z]\w*$")
    """The name of a scikit-learn estimator class."""
    parameters: dict[str, Any] = Field(default={})
    metric: str | None = None
    """The name of a scikit-learn scorer."""
    held_out: float = Field(default=0.3, gt=0, le=0.5)
    """The share of the labelled rows on which models are judged."""
    max_rows: int = Field(default=100_000, ge=10)
    """Above this many labelled rows, training takes a sample."""
    approval: bool = False
    approval_timeout: Duration = timedelta(days=3)
    min_interval: Duration | None = None
    """The least time between two trainings that a published run starts."""
    min_new_rows: int = Field(default=0, ge=0)
    """The fewest new labelled rows for which a published run starts training."""

    @model_validator(mode="after")
    def _parameters_have_an_estimator(self) -> Self:
        if self.parameters and not self.estimator:
            raise ValueError("parameters need estimator, the name of the class that takes them")
        return self
