"""A database table or an MLflow server that is behind the output folder."""

from collections.abc import Iterator

from salvage.core.display import sentence
from salvage.pipeline.health.records import Records
from salvage.store.export_records import FailedExport
from salvage.store.problems import Problem


def problems(records: Records) -> Iterator[Problem]:
    for setting in "scores", "mlflow":
        is_named = getattr(records.dataset.export, setting)
        failure = is_named and FailedExport.find(FailedExport.location(records.root, setting))
        if failure:
            yield Problem(
                kind="failed_export",
                subject=setting,
                severity="error",
                cause=sentence(failure.cause),
                fix="Once that is mended, the next training or scoring run sends what is missing, or `salvage export`.",
                since=failure.at,
            )
