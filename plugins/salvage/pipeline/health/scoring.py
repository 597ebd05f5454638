"""Problems of the scored rows, and of the model's accuracy on them."""

from collections.abc import Iterator

from salvage.pipeline.health.records import Records
from salvage.store import score_log
from salvage.store.problems import Problem


def problems(records: Records) -> Iterator[Problem]:
    ledger = score_log.ledger(records.root)
    number = ledger.last()
    if records.model is None or not number:
        return
    batch = ledger.read(number)
    for sensor, missing in batch.missing.items():
        if missing == batch.rows and records.model.reliance.get(sensor):
            yield Problem(
                kind="dead_sensor",
                subject=sensor,
                severity="warning",
                cause=f"The model relies on {sensor}, which has no value in the last scored rows.",
                fix="Check the sensor and its export.",
                since=batch.published,
                attempt=batch.attempt,
            )
