"""What `prepare`, `train` and `score` return."""

from dataclasses import dataclass, field
from typing import Literal

from salvage.store.manifest import Manifest


@dataclass(frozen=True)
class PrepareResult:
    """A published run. `salvage.load(result.output)` reads its largest sub-set."""

    output: str
    run: str
    """The run's key."""
    is_new: bool
    """False if the same data and settings were published before."""
    shapes: list[tuple[int, int]]
    """The rows and features of each sub-set, by rank."""
    warnings: list[str] = field(repr=False)
    report: str = field(repr=False)
    """The path of the HTML report."""
    manifest: Manifest = field(repr=False)


@dataclass(frozen=True)
class TrainResult:
    """How a training ended. `salvage.load_model(result.output)` opens the model in service."""

    output: str
    outcome: Literal["promoted", "kept", "skipped"]
    """`kept` means that the model in service, if there is one, stays."""
    reason: str
    model: str | None
    """The id of the model that is in service now."""
    report: str = field(repr=False)
    """The path of the HTML report."""


@dataclass(frozen=True)
class ScoreResult:
    """A batch of scores. `salvage.load_scores(result.output)` reads the standing score of each row."""

    output: str
    rows: int
    review_rows: int
    batch: int | None
    """Its number, or None if nothing was scored."""
    reason: str | None
    """Why nothing was scored."""
    report: str = field(repr=False)
    """The path of the HTML report."""
