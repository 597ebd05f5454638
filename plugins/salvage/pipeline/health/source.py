"""Problems in what was read from the source."""

from collections.abc import Iterator

from salvage.ingest import Ingested
from salvage.pipeline.health.records import Records
from salvage.store.problems import Problem


def problems(records: Records) -> Iterator[Problem]:
    found = records.newest("prepare", Ingested)
    if found is None:
        return
    attempt, ingested = found
    for file in ingested.skipped:
        yield Problem(
            kind="skipped_file",
            subject=file.name,
            severity="error",
            cause=f"A file was skipped, so its rows are missing: {file.reason}",
            fix="Export the file again, or remove it from the source.",
            since=attempt.started,
            attempt=attempt.id,
        )
