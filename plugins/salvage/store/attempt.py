"""An attempt is one try at preparing, training or scoring. Its folder holds what each stage hands to the next."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, Self, TypeVar

from salvage.core.listing import names_from
from salvage.core.records import Record
from salvage.core.storage import Location, token
from salvage.dataset import Dataset
from salvage.errors import InputError, SalvageError
from salvage.store.owner import claim_output, require_unclaimed

R = TypeVar("R", bound=Record)
Kind = Literal["prepare", "train", "score"]
_TIME = "%Y%m%dT%H%M%S%f"


class Request(Record):
    """What an attempt was asked to do."""

    stored_as = "request"

    settings: dict[str, Any]
    origin: dict[str, str]
    """The `dag_id` and `run_id`, where Airflow started it."""
    backfill_end: datetime | None = None
    """The end of the data interval, where an Airflow backfill started it."""
    is_narrowed: bool = False
    """Whether a manual trigger asked for only part of the Dataset's source."""


class Overrides(Record):
    """Settings that an operator gives in place of the Dataset's."""

    stored_as = "overrides"

    settings: dict[str, Any]


class StageStatus(Record):
    stage: str
    state: Literal["running", "done", "failed"]
    seconds: float = 0
    error: str | None = None


class Progress(Record):
    stored_as = "progress"

    stages: list[StageStatus]
    """In the order they ran. A stage that was killed stays `running`."""


@dataclass(frozen=True)
class Attempt:
    root: Location
    id: str
    """Start time, kind and a random token, so that ids sort by time."""

    def __post_init__(self) -> None:
        if not self.is_id(self.id):
            raise InputError(f"{self.id!r} is not the id of an attempt")

    @staticmethod
    def is_id(name: str) -> bool:
        return bool(re.fullmatch(r"\d{8}T\d{12}-(prepare|train|score)-[0-9a-f]+", name))

    @classmethod
    def start(
        cls,
        root: Location,
        kind: Kind,
        dataset: Dataset,
        origin: dict[str, str] | None = None,
        backfill_end: datetime | None = None,
        *,
        is_narrowed: bool = False,
        is_bare_file: bool = False,
    ) -> Self:
        """Begin an attempt, unless the output belongs to another Dataset.

        A bare file on the command line has no Dataset, so it claims nothing, and any model may score it.
        """
        if is_bare_file and kind == "prepare":
            require_unclaimed(root)
        elif not is_bare_file and kind != "train":  # training starts from a run that the output holds already
            claim_output(root, dataset.name)
        attempt = cls(root, f"{datetime.now(UTC):{_TIME}}-{kind}-{token()}")
        settings = dataset.model_dump(mode="json", exclude_defaults=True)
        attempt.save(
            Request(settings=settings, origin=origin or {}, backfill_end=backfill_end, is_narrowed=is_narrowed)
        )
        return attempt

    @classmethod
    def newest_first(cls, root: Location, kind: Kind | None = None, oldest: str = "") -> list[Self]:
        """Return the attempts of this kind, or of all, back to the one with the id `oldest`."""
        found = [cls(root, name) for name in names_from(root / "attempts", oldest) if cls.is_id(name)]
        return [attempt for attempt in reversed(found) if kind in (None, attempt.kind)]

    @property
    def folder(self) -> Location:
        return self.root / f"attempts/{self.id}"

    @property
    def kind(self) -> str:
        return self.id.split("-")[1]

    @property
    def started(self) -> datetime:
        return datetime.strptime(self.id.split("-")[0], _TIME).replace(tzinfo=UTC)

    @cached_property
    def dataset(self) -> Dataset:
        overrides = self.find(Overrides) if self.kind == "prepare" else None
        return Dataset.parse(self.load(Request).settings | (overrides.settings if overrides else {}))

    @property
    def backfill_end(self) -> datetime | None:
        """The past moment that it reproduces, if it is a backfill."""
        return self.dataset.until or self.load(Request).backfill_end

    @property
    def is_backfill(self) -> bool:
        """Whether it covers the past, or only part of the source. Such a run never becomes the newest."""
        return self.backfill_end is not None or self.load(Request).is_narrowed

    def with_settings(self, **changes: Any) -> None:
        """Change settings for the stages still to run. The request stays as it was made."""
        changed = self.dataset.updated(**changes)
        self.save(Overrides(settings=changed.model_dump(mode="json", include=set(changes))))
        del vars(self)["dataset"]

    def save(self, record: R, label: str = "") -> R:
        return record.save(self._file(type(record), label))

    def load(self, kind: type[R], label: str = "") -> R:
        return kind.load(self._file(kind, label))

    def find(self, kind: type[R], label: str = "") -> R | None:
        return kind.find(self._file(kind, label))

    def _file(self, kind: type[Record], label: str) -> Location:
        name = f"{kind.stored_as}-{label}" if label else kind.stored_as
        return self.folder / f"{name.lower()}.json"

    @property
    def stages(self) -> list[StageStatus]:
        progress = self.find(Progress)
        return progress.stages if progress else []

    def is_done(self, stage: str) -> bool:
        return any(status.stage == stage and status.state == "done" for status in self.stages)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Record how the enclosed work ends. Running a stage again undoes those after it.

        Mapped tasks must not use this: the record has one writer at a time.
        """
        status = StageStatus(stage=name, state="running")
        before = takewhile(lambda earlier: earlier.stage != name, self.stages)
        progress = self.save(Progress(stages=[*before, status]))
        start = time.perf_counter()
        try:
            yield
            status.state = "done"
        except Exception as error:
            # Other libraries' messages can quote credentials, so they go only to the task log, which masks them.
            status.state = "failed"
            status.error = str(error) if isinstance(error, SalvageError) else f"{_kind_of(error)}; see the log"
            raise
        finally:
            status.seconds = round(time.perf_counter() - start, 3)
            self.save(progress)


def _kind_of(error: Exception) -> str:
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__


class Skipped(Record):
    stored_as = "skipped"

    reason: str
