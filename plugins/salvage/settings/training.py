"""How models are trained."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from salvage.settings.base import Duration, Names, Settings

ThresholdSetting = Literal["costs", "threshold", "alarm_share"]
_THRESHOLD_SETTINGS: tuple[ThresholdSetting, ...] = ("costs", "threshold", "alarm_share")


class Costs(Settings):
    """What the two kinds of mistake cost, in any one unit."""

    miss: float = Field(gt=0)
    """A row of the positive class that raises no alarm."""
    false_alarm: float = Field(default=1, gt=0)
    """An alarm for a row of another class."""


class Training(Settings):
    """How models are fitted, judged and promoted."""

    task: Literal["classification", "regression"] | None = None
    """`classification` or `regression`.

    By default, text, booleans, two values, and up to 10 whole numbers that repeat are classes.
    """
    estimator: str | None = Field(default=None, pattern=r"^([A-Za-z_]\w*\.)*[A-Z]\w*$")
    """A class with the scikit-learn interface, in place of the default learners. A bare name is scikit-learn's."""
    parameters: dict[str, Any] = Field(default={})
    """The estimator's arguments, as plain values."""
    metric: str | None = None
    """The name of a scikit-learn scorer. The default is `roc_auc`, `roc_auc_ovr` for more classes, or `r2`."""
    positive: bool | int | float | str | None = None
    """The class that raises an alarm. By default it is the rarer of two."""
    costs: Costs | None = None
    """Sets the threshold at which the expected cost is least."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """The probability from which an alarm is raised. By default it lies between the class's share and 0.5."""
    alarm_share: float | None = Field(default=None, gt=0, lt=1)
    """Sets the threshold so that this share of the validated rows raises an alarm."""
    min_score: float | None = None
    """A model with a lower validated score is not promoted. Errors are negative, as in scikit-learn."""
    accept: Names = Field(default=[])
    """Columns that give the target away, but are truly known when a row is scored."""
    label_delay: Duration | None = None
    """How long after its row a label is known. With it, known errors may correct a predicted quantity.

    Without it, validation goes by `labels.lag`.
    """
    held_out: float = Field(default=0.3, gt=0, le=0.5)
    """The share of the labelled rows whose labels the search does not see, so that you can test a model on them.

    They are the latest rows, or else whole groups or ids, and at most 100,000.
    """
    max_rows: int = Field(default=100_000, ge=10)
    """Above this many labelled rows, training takes a sample."""
    approval: bool = False
    """Whether a person must approve each promotion."""
    approval_timeout: Duration = timedelta(days=3)
    """How long to wait for that approval."""
    min_interval: Duration | None = None
    """In Airflow, the least time between two trainings that published runs start."""
    min_new_rows: int = Field(default=0, ge=0)
    """In Airflow, the fewest new labelled rows for which a published run starts training."""

    @property
    def threshold_from(self) -> ThresholdSetting | None:
        """The setting that gives the threshold."""
        return next((name for name in _THRESHOLD_SETTINGS if getattr(self, name) is not None), None)

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.parameters and not self.estimator:
            raise ValueError("parameters need estimator, the name of the class that takes them")
        given = [name for name in _THRESHOLD_SETTINGS if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the threshold; keep one")
        return self
