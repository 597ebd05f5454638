"""Problems of the scored rows, and of the model's accuracy on them."""

from collections import defaultdict
from collections.abc import Iterator

from salvage.dataset import Dataset
from salvage.pipeline.describe_scoring import measured
from salvage.pipeline.health.records import Records
from salvage.store import score_log
from salvage.store.problems import Problem
from salvage.store.scoring_records import MIN_ALERT_RELIANCE, Batch, LiveAccuracy, ModelAccuracy, SensorFault
from salvage.store.training_records import ModelCard
from salvage.wording import percent, some

_KINDS = {
    "dead": ("dead_sensor", "Check the sensor and its export."),
    "absent": ("dead_sensor", "Check the export. If the tag has a new name, list that under its aliases."),
    "stuck": ("stuck_sensor", "Check the sensor. If it is out of use for good, exclude it."),
    "shifted": ("shifted_sensor", "Check its unit and calibration. If the new readings are right, train a new model."),
    "drifted": ("drifted_sensor", "Train a new model on rows that include these readings."),
}
_MAX_SENSORS = 10


def problems(records: Records) -> Iterator[Problem]:
    if records.model is None:
        return
    batch = score_log.newest(records.root)
    if batch:
        yield from _sensor_problems(batch, _reliance(batch, records.model, records.dataset))
    live = LiveAccuracy.of(records.root)
    accuracy = live.in_service(records.model)
    if accuracy is None or not accuracy.has_fallen:
        return
    figures = f"{accuracy.validated}: {measured(accuracy.metric, accuracy.recent)}."
    if isinstance(accuracy, ModelAccuracy):
        yield Problem(
            kind="falling_accuracy",
            subject=accuracy.model,
            severity="error",
            cause=f"The model does clearly worse than in validation, where it had {figures}",
            fix="Look for a change in the process or a sensor, and train a new model on the new labels.",
            since=live.updated or records.now,
        )
    else:
        yield Problem(
            kind="falling_accuracy",
            subject="recent models",
            severity="warning",
            cause=f"The recent models did clearly worse than in validation, where the best had {figures} "
            "The model now in service has too few labels to show that it does better.",
            fix="Look for a change in the process or a sensor.",
            since=live.updated or records.now,
        )


def _reliance(batch: Batch, card: ModelCard, dataset: Dataset) -> dict[str, float]:
    """Faults count by the reliance of the model now in service. But training does not mend a stuck sensor."""
    reliance = dict(card.reliance)
    for fault in batch.faults:
        if fault.kind == "stuck" and fault.sensor not in (*dataset.exclude, *dataset.ignore):
            reliance[fault.sensor] = max(fault.reliance, reliance.get(fault.sensor, 0))
    return reliance


def _sensor_problems(batch: Batch, shares: dict[str, float]) -> Iterator[Problem]:
    """Several small faults count together."""
    by_sensor: dict[tuple[str, str], list[SensorFault]] = {}
    for fault in sorted(batch.faults, key=lambda fault: -shares.get(fault.sensor, 0)):
        if shares.get(fault.sensor):
            by_sensor.setdefault((_KINDS[fault.kind][0], fault.sensor), []).append(fault)
    totals: dict[str, float] = defaultdict(float)
    for kind, sensor in by_sensor:
        totals[kind] += shares[sensor]
    for (kind, sensor), faults in list(by_sensor.items())[:_MAX_SENSORS]:
        if totals[kind] < MIN_ALERT_RELIANCE:
            continue
        first = faults[0]
        reliance = shares[sensor]
        others = f" The same holds for {some([fault.machine for fault in faults[1:]])}." if faults[1:] else ""
        yield Problem(
            kind=kind,
            subject=sensor,
            severity="error" if reliance >= MIN_ALERT_RELIANCE and first.kind != "drifted" else "warning",
            cause=f"{first}.{others} It had {percent(reliance)} of the model's reliance, and is not trusted now.",
            fix=f"{first.alias} appeared in its place. If it is the same sensor, add this line."
            if first.alias
            else _KINDS[first.kind][1],
            setting=first.alias_line,
            since=min(fault.since for fault in faults),
            attempt=batch.attempt,
        )
