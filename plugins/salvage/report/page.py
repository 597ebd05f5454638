"""The page of one attempt."""

import re
from bisect import bisect
from collections.abc import Sequence
from pathlib import PurePosixPath

from salvage.core.storage import Location
from salvage.dataset import Dataset
from salvage.errors import SalvageError
from salvage.pipeline import health
from salvage.pipeline.health.run_state import publisher, state_of
from salvage.report import contents
from salvage.report.rendering import Link, notice_page, render
from salvage.store import score_log
from salvage.store.attempt import Attempt, Skipped

_CONTENTS = {"prepare": contents.prepare, "train": contents.train, "score": contents.score}
_DEFAULT_NAME = re.compile(r"dataset|\w+-[0-9a-f]{8}")


def report_file(attempt: Attempt) -> Location:
    return attempt.root / ("report.html" if attempt.kind == "prepare" else f"{attempt.kind}-report.html")


def write_report(attempt: Attempt) -> Location:
    """Write the page of an attempt that has ended, however it ended, and bring the dataset's status up to date."""
    health.refresh_after(attempt, has_ended=True)
    file = report_file(attempt)
    file.replace(attempt_page(attempt, has_ended=True).encode())
    return file


def attempt_page(
    attempt: Attempt, has_ended: bool, links: Sequence[Link] = (), approval_address: str | None = None
) -> str:
    """An attempt that found nothing new shows the result that stands, and says so."""
    try:
        skipped = attempt.find(Skipped)
        shown = _last_scoring(attempt) if skipped and attempt.kind == "score" else publisher(attempt)
        return render(
            attempt.kind,
            attempt=shown,
            repeated_at=None if shown == attempt else attempt.started,
            dataset=shown.dataset,
            title=_title(shown.dataset),
            is_partial=shown == attempt and attempt.is_backfill,
            stages=shown.stages,
            state=state_of(attempt, has_ended),
            skipped=skipped,
            links=links,
            approval_address=approval_address,
            **_CONTENTS[attempt.kind](shown),
        )
    except SalvageError as error:
        return notice_page("This report cannot be shown", str(error), links)


def _last_scoring(attempt: Attempt) -> Attempt:
    """Return the attempt of the last batch that was published before this one began, if it is still kept."""
    ledger = score_log.ledger(attempt.root)
    numbers = range(1, ledger.last() + 1)
    before = bisect(numbers, attempt.started, key=lambda number: ledger.read(number).published)
    if not before:
        return attempt
    earlier = Attempt(attempt.root, ledger.read(before).attempt)
    return earlier if earlier.stages else attempt


def _title(dataset: Dataset) -> str:
    """A Dataset without a name of its own goes by its source."""
    if dataset.source and _DEFAULT_NAME.fullmatch(dataset.name):
        source = PurePosixPath(dataset.source)
        return "/".join(source.parts[-2:]) if "*" in source.name else source.name
    return dataset.name
