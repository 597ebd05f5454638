"""A dataset's figures over time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from salvage.core import display
from salvage.core.storage import Location
from salvage.store import score_log
from salvage.store.scoring_records import Batch, LiveAccuracy, ModelAccuracy
from salvage.store.status import RunSummary
from salvage.wording import counted, metric_name, metric_value, percent

MAX_BATCHES = 100
MAX_SENSORS = 8
_READERS = 16


@dataclass(frozen=True)
class Point:
    time: datetime
    value: float
    note: str = ""


@dataclass(frozen=True)
class Trend:
    label: str
    points: list[Point]
    """Oldest first."""
    format: Callable[[float], str] = display.number
    reference: float | None = None
    """A value to compare with, drawn as a dashed line."""
    span: tuple[float, ...] = ()
    """Values that its axis always covers, so that noise does not look like a change."""

    @property
    def values(self) -> list[float]:
        return [point.value for point in self.points]


@dataclass(frozen=True)
class ScoringTrends:
    accuracy: Trend | None = None
    models: list[ModelAccuracy] = field(default_factory=list)
    review: Trend | None = None
    drift: list[Trend] = field(default_factory=list)


def of_runs(runs: list[RunSummary]) -> list[Trend]:
    """Backfills and narrowed runs are left out, since their figures are not the dataset's."""
    full_runs = [run for run in reversed(runs) if not run.is_partial]
    # Scores of different metrics do not make one line.
    metric = next((run.state.metric for run in reversed(full_runs) if run.state.metric), "")

    def points(figure: str, metric: str = "") -> list[Point]:
        same_metric = [run for run in full_runs if (run.state.metric or "") == metric]
        values = [(run.started, metric_value(metric, run.state.figures.get(figure))) for run in same_metric]
        return [Point(time, value) for time, value in values if value is not None]

    trends = [
        Trend("Missing share", points("missing_share"), percent),
        Trend("Salvaged cells", points("cells")),
        Trend("Rows for review", points("review_share"), percent),
        Trend("Confidence of sub-set 1", points("confidence"), "{:.1f}".format),
        Trend("Confidence of scores", points("score_confidence"), "{:.1f}".format),
        Trend(f"{metric_name(metric)} of promoted models", points("score", metric)),
    ]
    return [trend for trend in trends if trend.points]


def of_scores(root: Location) -> ScoringTrends:
    ledger = score_log.ledger(root)
    last = ledger.last()
    with ThreadPoolExecutor(_READERS) as pool:
        batches = list(pool.map(ledger.read, range(max(0, last - MAX_BATCHES) + 1, last + 1)))
    review = [
        Point(batch.published, batch.review_rows / batch.rows, f"{batch.review_rows:,} of {counted(batch.rows, 'row')}")
        for batch in batches
    ]
    models = LiveAccuracy.of(root).models
    return ScoringTrends(
        accuracy=_accuracy(models),
        models=models,
        review=Trend("Share for review", review, percent, span=(0, 0.1)) if review else None,
        drift=_drift(batches),
    )


def _accuracy(models: list[ModelAccuracy]) -> Trend | None:
    if not models:
        return None
    metric = models[-1].metric
    points = []
    for model in models:
        for period in model.periods if model.metric == metric else []:
            value = metric_value(metric, period.score.value)
            if value is not None:
                points.append(Point(period.start, value, counted(period.rows, "labelled row")))
    points.sort(key=lambda point: point.time)
    validated = metric_value(metric, models[-1].validated.value)
    return Trend(metric_name(metric), points, reference=validated) if points else None


def _drift(batches: list[Batch]) -> list[Trend]:
    """Return a trend for each of the sensors that the newest batch's model relies on most."""
    sensors = sorted(batches[-1].sensors, key=lambda sensor: -sensor.reliance) if batches else []
    points: dict[str, list[Point]] = {sensor.name: [] for sensor in sensors[:MAX_SENSORS]}
    for batch in batches:
        for sensor in batch.sensors:
            if sensor.name in points and sensor.drift is not None:
                note = f"{percent(sensor.missing_share)} missing"
                points[sensor.name].append(Point(batch.published, sensor.drift, note))
    return [Trend(name, found, "{:+.2f}".format, 0, (-1, 1)) for name, found in points.items() if found]
