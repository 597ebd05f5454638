"""What all the candidates of one training share: the labelled rows as numbers, and their folds."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from salvage.core.keys import RowKey
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows
from salvage.core.storage import Location
from salvage.core.tables import Flags
from salvage.store.attempt import Attempt
from salvage.store.formats import parsing_arrays
from salvage.store.manifest import Manifest
from salvage.store.subsets import held_out_flags
from salvage.store.training_records import ImputerFit, TrainingPlan, TrainingRequest
from salvage.training import model_files
from salvage.training.features import Columns, Encoder, Matrix
from salvage.training.folds import Folds
from salvage.training.metrics import Metric, Trial
from salvage.training.model import sensors_of
from salvage.training.trailing import Derived


@dataclass(frozen=True)
class TrainingData:
    """The matrices have a row for each training row, in the order of their blocks."""

    attempt: Attempt
    manifest: Manifest

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(attempt, Manifest.of_run(attempt.root, attempt.load(TrainingRequest).run))

    @property
    def folder(self) -> Location:
        """Removed when the training ends."""
        return self.attempt.folder / "work"

    @property
    def row_key(self) -> RowKey:
        return self.manifest.row_key or RowKey.of(self.attempt.dataset)

    @cached_property
    def table(self) -> IngestedTable:
        return IngestedTable(self.attempt.root, self.manifest.table)

    @cached_property
    def plan(self) -> TrainingPlan:
        return self.attempt.load(TrainingPlan)

    @cached_property
    def is_held_out(self) -> Flags:
        """For each row of the table."""
        return held_out_flags(self.attempt.root, self.manifest.held_out, self.table.rows)

    @cached_property
    def encoder(self) -> Encoder:
        return self.fitted("encoder")

    @cached_property
    def derived(self) -> list[Derived]:
        return self.fitted("derived")

    @cached_property
    def folds(self) -> Folds:
        return self.fitted("folds", Folds)

    @cached_property
    def rows(self) -> Rows:
        """The table's number of each training row."""
        return self.array("rows")

    @cached_property
    def inputs(self) -> Matrix:
        """The features with their gaps, and then the derived columns."""
        return self.array("inputs")

    @cached_property
    def is_observed(self) -> Flags:
        return ~np.isnan(self.inputs)

    @cached_property
    def imputation_errors(self) -> dict[str, float]:
        return {column["name"]: column["badness"] for column in self.attempt.load(ImputerFit).columns}

    @cached_property
    def filled(self) -> Matrix:
        """The features, filled by an imputer that has seen nothing later than the rows that the folds learn from."""
        return self.array("filled")

    @cached_property
    def target(self) -> Matrix:
        return self.array("target")

    @cached_property
    def classes(self) -> int:
        """0 for regression."""
        return len(self.plan.classes)

    @cached_property
    def sensor_of(self) -> Columns:
        return sensors_of(self.encoder, self.derived)

    @cached_property
    def is_category(self) -> Flags:
        """For each column of `inputs`."""
        return np.array([name in self.encoder.levels for name in self.encoder.names] + [False] * len(self.derived))

    @cached_property
    def judged(self) -> Rows:
        """The training rows that some fold judges, fold by fold. Out-of-fold answers have a row for each."""
        fold = self.folds.fold
        return np.argsort(fold, kind="stable")[np.count_nonzero(fold < 0) :]

    def fold_rows(self, fold: int) -> Rows:
        return np.flatnonzero(self.folds.fold == fold)

    def as_judged(self, rows: Rows, hidden: Columns | None = None, *, filled: bool = False) -> Matrix:
        """Return these rows of `inputs` without the dead sensors. Hidden columns stay empty even if `filled`."""
        inputs = self.inputs[rows]
        inputs[:, self.encoder.positions(self.plan.dead)] = np.nan
        if filled:
            inputs[:, : len(self.encoder.names)] = self.filled[rows]
        if hidden is not None:
            inputs[:, hidden] = np.nan
        return inputs

    def trial(self, metric: Metric, rows: Flags | None = None) -> Trial:
        """Return the trial of out-of-fold answers, on all the judged rows or on some of them."""
        judged = self.judged
        rows = np.ones(len(judged), bool) if rows is None else rows
        return Trial(metric, self.target[judged], self.folds.blocks[judged], rows, self.folds.fold[judged])

    def table_flags(self, rows: Rows | Flags) -> Flags:
        """Flag these training rows in the table."""
        flags = np.zeros(self.table.rows, bool)
        flags[self.rows[rows]] = True
        return flags

    def array(self, name: str) -> Any:
        with (self.folder / f"{name}.npy").open() as file, parsing_arrays:
            return np.load(file, allow_pickle=False)

    def save_arrays(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            (self.folder / f"{name}.npy").replace(content.getvalue())

    def fitted(self, name: str, *also: type) -> Any:
        return model_files.load(self.folder / f"{name}.zip", also)

    def save_fitted(self, **fitted: Any) -> None:
        for name, one in fitted.items():
            (self.folder / f"{name}.zip").replace(model_files.dump(one))
