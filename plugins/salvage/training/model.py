"""A fitted model with all that it needs to answer rows that have gaps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, windows
from salvage.core.tables import Column, Flags, named_columns
from salvage.impute import CONTEXT_ROWS, Imputer
from salvage.store.training_records import Label
from salvage.training.features import Encoder, Matrix
from salvage.training.filling import fill
from salvage.training.metrics import Metric
from salvage.training.predictor import Predictor


@dataclass(frozen=True)
class Answers:
    values: Matrix
    weights: Matrix
    missing: Flags
    filled: Flags


@dataclass
class FittedModel:
    stored_as = "fitted_model"

    encoder: Encoder
    imputer: Imputer
    predictor: Predictor
    metric: Metric
    classes: list[Label]
    reliance: Matrix
    """How much the answers depend on each feature. It sums to 1."""
    imputation_error: Matrix
    """How badly each is imputed, from 0 to 1."""

    @property
    def features(self) -> list[str]:
        return self.encoder.names

    def answer(self, columns: Mapping[Any, Column], rows: Flags | slice = slice(None), history: Any = None) -> Answers:
        """Answer these rows. The imputer sees the others too, and runs only if a cell must be filled."""
        values = self.encoder.encode(columns)[rows]
        missing = np.isnan(values)
        weights = self.predictor.weights(missing)
        filled = self.predictor.to_fill(missing, weights)
        if len(gaps := np.flatnonzero(filled.any(axis=0))):
            complete = fill(self.imputer, columns, history)
            values[:, gaps] = self.encoder.encode(complete, [self.features[at] for at in gaps])[rows]
        answers = self.predictor.answer(values, weights) if len(values) else np.empty((0, len(self.classes) or 1))
        return Answers(answers, weights, missing, filled)

    def answer_rows(self, table: IngestedTable, wanted: Flags, blank: list[str]) -> Iterator[tuple[Rows, Answers]]:
        """Answer rows of a table of any size, as if the `blank` columns had no value."""
        names = [name for name in self.imputer.columns_ if name not in blank]
        for rows, window in windows(table, names, wanted, CONTEXT_ROWS):
            yield rows[rows >= 0], self.answer(named_columns(window), rows >= 0)

    def confidences(self, missing: Flags) -> tuple[Matrix, Matrix]:
        """The plain and the weighted confidence of each row."""
        harm, width = missing @ (self.reliance * self.imputation_error), len(self.features)
        return 100 * (width - missing.sum(axis=1)) / width, (100 * (1 - harm)).clip(0, 100).round(6)
