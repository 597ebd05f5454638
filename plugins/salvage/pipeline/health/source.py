"""Problems in what was read from the source."""

from collections.abc import Iterator
from functools import partial

from salvage.ingest import Ingested
from salvage.ingest.results import JoinMatch
from salvage.pipeline.health.records import Records
from salvage.store.problems import Problem
from salvage.wording import counted, some

FEW_MATCHES = 0.05
"""A join matches almost nothing if it reaches less than this share of the rows, and most of its own keys go unused."""


def problems(records: Records) -> Iterator[Problem]:
    """Yield the problems of the newest prepare attempt, and those of the rows to score if they lie elsewhere."""
    seen = set()
    found = [records.newest("prepare", Ingested)]
    if records.dataset.scoring.source:
        found.append(records.newest("score", Ingested))
    for attempt, ingested in filter(None, found):
        for problem in _problems(ingested, partial(Problem, since=attempt.started, attempt=attempt.id), attempt.kind):
            if problem.key not in seen:
                seen.add(problem.key)
                yield problem


def _problems(ingested: Ingested, problem: partial[Problem], kind: str) -> Iterator[Problem]:
    for file in ingested.skipped:
        yield problem(
            kind="skipped_file",
            subject=file.name,
            severity="error",
            cause=f"A file was skipped, so its rows are missing: {file.reason}",
            fix="Export the file again, or remove it from the source.",
        )
    for stray in ingested.stray_times:
        yield problem(
            kind="stray_time",
            subject=stray.file,
            severity="warning",
            cause=f"{stray.file} has {counted(stray.rows, 'row')} dated {stray.time}, far from all other rows.",
            fix="Correct the date or the logger's clock, and export the file again.",
        )
    labels = ingested.labels
    # The labels of the training rows need not match the rows to score.
    if labels and kind == "prepare" and (labels.unmatched_keys or not labels.matched_rows):
        unmatched = f"{labels.unmatched_keys:,} of {labels.keys:,} results" if labels.matched_rows else "The results"
        examples = f": {some(labels.examples, separator='; ')}" if labels.examples else ""
        yield problem(
            kind="unmatched_labels",
            severity="error" if 2 * labels.unmatched_keys >= labels.keys else "warning",
            cause=f"{unmatched} in {labels.source} match no row{examples}.",
            fix=_fix(labels, "`lag`, `tolerance`"),
        )
    for join in ingested.joins:
        is_unused = join.by == "time" or 2 * join.unmatched_keys > join.keys
        if join.matched_rows < FEW_MATCHES * join.rows and is_unused:
            yield problem(
                kind="unmatched_join",
                subject=join.name,
                severity="error",
                cause=f"The join {join.name} matches only {join.matched_rows:,} of {counted(join.rows, 'row')}.",
                fix=_fix(join, "`tolerance`"),
            )


def _fix(match: JoinMatch, settings: str) -> str:
    if match.by == "id":
        return "Check that both sources spell ids and machines alike, and that no file of rows is missing."
    return f"Check {settings} and `timezone`, and that both sources cover the same period."
