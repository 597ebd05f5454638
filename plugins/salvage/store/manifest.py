"""The manifest: the one file that says what a published run holds."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import model_validator

from salvage.core.keys import RowKey
from salvage.core.parts import PartList
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location
from salvage.errors import InputError

FORMAT = 2
KEY_PATTERN = "[0-9a-f]{20}"
"""What the key of a run looks like."""


class Versioned(Record):
    """A record that users keep, and that every later release must open."""

    format: int = FORMAT

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_formats(cls, given: Any) -> Any:
        found = given.get("format") if isinstance(given, dict) else None
        if isinstance(found, int) and found > FORMAT:
            raise InputError(f"it has format {found}, and this release reads up to format {FORMAT}; upgrade Salvage")
        return given


class SourceSummary(Record):
    rows: int
    columns: int
    missing_cells: int
    fingerprint: str
    files: dict[str, str]
    """The fingerprint of each source file, by name."""
    window: tuple[str | None, str | None]


class HeldOut(Record):
    """The rows on which models are judged. Nothing that reads target values has seen them."""

    method: str
    file: StoredFile
    """Parquet with the one column `_row`."""


class PlannedSubset(Record):
    rank: int
    label: Literal["largest", "weighted", "informative"]
    columns: list[str]
    """Its features. The files also have the role columns, `_row` and `_confidence`."""
    rows: int
    cells: int
    proved: bool
    bound: int | None
    """No sub-set of this width that meets the constraints has more rows."""
    classes: dict[str, int] | None
    """Rows of each target class, without the held-out rows."""
    first_time: str | None
    last_time: str | None
    mean_confidence: float
    confidence_counts: list[int]
    """Rows in each of 20 equal steps of confidence from 0 to 100."""


class Subset(PlannedSubset):
    path: str
    """One Parquet file, or a folder of them where several tasks wrote it."""
    files: list[StoredFile]


class Manifest(Versioned):
    """Paths are relative to the dataset's output folder."""

    key: str
    dataset: str
    attempt: str
    published: datetime
    salvage_version: str
    source: SourceSummary
    subsets: list[Subset]
    features: list[str]
    """The columns that the search chose from."""
    set_aside: dict[str, list[str]]
    """The other columns without a role, by reason."""
    task: Literal["classification", "regression"] | None
    labelled_rows: int | None
    held_out: HeldOut | None
    row_key: RowKey | None = None
    """The columns that name a row. Format 1 has none, and its settings give them."""
    table: PartList
    warnings: list[str]
    settings: dict[str, Any]
    seconds: dict[str, float]

    @staticmethod
    def location(root: Location, key: str | None = None) -> Location:
        return root / (f"runs/{key}/manifest.json" if key else "manifest.json")

    @classmethod
    def of_run(cls, root: Location, key: str | None = None) -> Self:
        """Return the manifest of the run with this key, or else of the newest run."""
        manifest = cls.find(cls.location(root, key))
        if manifest is None:
            raise InputError(f"{root} holds no published run" + (f" with the key {key}" if key else ""))
        return manifest

    @property
    def files(self) -> list[StoredFile]:
        """All the data that the run rests on."""
        held_out = [self.held_out.file] if self.held_out else []
        return [*(file for subset in self.subsets for file in subset.files), *held_out, *self.table.parts]
