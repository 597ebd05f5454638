"""What a model remembers of its training rows, to tell when its answers cannot be trusted."""

from pydantic import Field

from salvage.core.records import Record

DEFAULT_GAP_ROWS = 100
"""The gap that makes a sensor dead where its usual gaps are unknown. An hourly sample among minutes stays below."""
MIN_REVIEW_HARM = 0.15
"""Gaps that cost less than this share of the weighted confidence never call for a review."""


class PeerEstimate(Record):
    """A sensor's reading as a linear function of other features."""

    peers: list[int]
    """Their positions among the model's features."""
    weights: list[float]
    intercept: float
    below: float
    above: float
    """How far under and over the estimate a usual reading may lie."""


class SensorReference(Record):
    """How one feature behaved in the training rows. A limit that is None is not checked."""

    name: str
    typical: float | None = None
    """The median, or the code of the commonest category."""
    mean: float | None = None
    deviation: float | None = None
    far: tuple[float, float] | None = None
    """A single reading outside these limits is distrusted."""
    unseen: float | None = None
    """The code of all new categories, which are distrusted if training had hardly any rare ones."""
    usual: tuple[float, float] | None = None
    """Readings that stay outside these limits are distrusted."""
    estimates: list[PeerEstimate] = Field(default=[])
    """None or two. Readings that stay far from both are distrusted."""
    min_step: float | None = None
    """Readings whose changes stay smaller than this, on average, are distrusted."""
    stuck_rows: int | None = None
    """So many equal readings in a row mean that it is stuck."""
    resting_values: list[float] = Field(default=[])
    """Values at which it often rests, such as 0 for a pump that is off."""
    resting_rows: int | None = None
    """Replaces `stuck_rows` at those values."""
    gap_rows: int = DEFAULT_GAP_ROWS
    """So many rows without it, while other sensors report, mean that it is dead."""


class GapPatterns(Record):
    """Which of the sensors that the model relies on most were commonly missing together."""

    sensors: list[str]
    common: list[int]
    """Each pattern has one bit for each of `sensors`, the first being the lowest."""
    rare_share: float
    """The share of rows that is expected to show some other pattern."""


class Intervals(Record):
    """The half-width of a 90% interval, as a function of a row's gaps."""

    costs: list[float]
    """What a gap in each feature adds to the squared error. A row's cost is the sum over its gaps."""
    knots: list[float]
    widths: list[float]
    """The half-width at each of the costs in `knots`."""


class Calibration(Record):
    """How probabilities are corrected for gaps. A row without any is left as it is."""

    center: list[float]
    """The logarithm of each class's share."""
    slopes: list[float]
    """Coefficients for the stretch of the log-odds: of the reliance that is missing, and of its square."""
    shifts: list[list[float]]
    """The same two coefficients for the shift of each class."""


class Safeguards(Record):
    sensors: list[SensorReference]
    """One for each of the model's features, in their order."""
    machine: list[str] = Field(default=[])
    """The columns that tell one machine's readings from another's."""
    time: list[str] = Field(default=[])
    unequipped: dict[int, list[int]] = Field(default={})
    """By a machine's hash, the positions of the sensors that it never had. Their gaps there are no fault."""
    outage_rows: int = DEFAULT_GAP_ROWS
    """So many rows without any reading mean that all sensors are dead."""
    review_harm: float = MIN_REVIEW_HARM
    """Gaps that cost more than this share of the weighted confidence call for a review."""
    patterns: GapPatterns | None = None
    intervals: Intervals | None = None
    calibration: Calibration | None = None
