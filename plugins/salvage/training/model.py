"""A fitted model with all that it needs to answer rows that have gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows
from salvage.core.tables import Flags, named_columns, row_count
from salvage.impute import CONTEXT_ROWS
from salvage.impute.cells import read_numbers
from salvage.store.training_records import Label
from salvage.training.correction import Correction, Points
from salvage.training.features import Columns, Encoder, Matrix
from salvage.training.filling import fill
from salvage.training.metrics import Metric
from salvage.training.predictor import Predictor
from salvage.training.series import Clock, Series, Table
from salvage.training.trailing import Derived, derive
from salvage.training.windows import Window, windows_with_history

if TYPE_CHECKING:
    from salvage.impute import Imputer


@dataclass(frozen=True)
class Answers:
    values: Matrix
    """A column of quantities, or a column of probabilities for each class."""
    weights: Matrix
    """Each member's say."""
    missing: Flags
    filled: Flags
    """Both have a column for each feature."""
    inputs: Matrix
    """The features as numbers, and then the derived columns."""
    filled_inputs: Matrix
    shifts: Matrix | None = None
    """The part of `values` that comes from known labels."""


@dataclass
class FittedModel:
    stored_as = "fitted_model"

    encoder: Encoder
    imputer: "Imputer | None"
    """None where no member ever needs a filled value."""
    predictor: Predictor
    metric: Metric
    classes: list[Label]
    reliance: Matrix
    """How much the answers depend on each feature, with the columns derived from it. It sums to 1."""
    imputation_error: Matrix
    """How badly each is imputed, from 0 to 1."""
    clock: Clock | None = None
    derived: list[Derived] = field(default_factory=list)
    correction: Correction | None = None

    @property
    def features(self) -> list[str]:
        return self.encoder.names

    @property
    def columns(self) -> list[str]:
        """Every column of a table that `answer` may read."""
        names = [*self.features, *(self.imputer.columns_ if self.imputer else [])]
        names += self.clock.columns if self.clock else []
        names += [self.correction.target] if self.correction else []
        return list(dict.fromkeys(map(str, names)))

    @property
    def context_rows(self) -> int:
        """How many earlier rows of a machine can change an answer, apart from those that the imputer borrows from."""
        reach = max((column.reach for column in self.derived), default=0)
        return reach + (self.correction.reach if self.correction else 0)

    @property
    def history_rows(self) -> int:
        """The same, with those that the imputer borrows from."""
        return self.context_rows + (CONTEXT_ROWS if self.imputer and self.imputer.uses_neighbours_ else 0)

    @property
    def positive(self) -> int | None:
        """The position of the class that raises an alarm."""
        return self.metric.positive

    @cached_property
    def sensor_of(self) -> Columns:
        return sensors_of(self.encoder, self.derived)

    def decide(self, values: Matrix) -> Matrix:
        """Return the quantity, or the position of the class."""
        return self.metric.predict(values)

    def answer(
        self, columns: Table, rows: Flags | slice = slice(None), history: Any = None, encoded: Matrix | None = None
    ) -> Answers:
        """Answer these rows. The other rows, and those of `history`, are their past.

        `encoded` holds their features as the encoder gives them, if the caller has those already.
        """
        numbers = np.arange(row_count(columns))[rows]
        if history is not None and not isinstance(history, dict):
            history = {str(name): column for name, column in named_columns(history).items()}
        tables = [history, columns] if history else [columns]
        series = self.clock.sort(tables) if self.clock and (self.derived or self.correction) else None
        numbers += row_count(history) if history else 0
        answers = self._answer(tables, series, numbers, encoded)
        if series is None or self.correction is None:
            return answers
        shifts = self._shifts(tables, series, numbers, answers.values[:, 0])[:, None]
        return replace(answers, values=answers.values + shifts, shifts=shifts)

    def answer_replaced(self, answers: Answers, rows: Rows, sensors: Columns, values: Matrix) -> Matrix:
        """Answer these rows again, each as if one sensor had long stood at this encoded value."""
        cells = np.nonzero(self.sensor_of == sensors[:, None])

        def replaced(matrix: Matrix) -> Matrix:
            matrix = matrix[rows]
            matrix[cells] = np.where(np.isnan(matrix[cells]), np.nan, values[cells[0]])
            return matrix

        inputs = replaced(answers.inputs)
        filled = inputs if answers.filled_inputs is answers.inputs else replaced(answers.filled_inputs)
        again = self.predictor.answer(inputs, filled, answers.weights[rows])
        return again if answers.shifts is None else again + answers.shifts[rows]

    def windows(
        self, table: IngestedTable, wanted: Flags, min_context: int = 0, extra_columns: Sequence[str] = ()
    ) -> Iterator[Window]:
        """Read the wanted rows of a table of any size in pieces, each with the past that `answer` needs."""
        present = set(table.schema.names)
        names = [name for name in dict.fromkeys([*self.columns, *extra_columns]) if name in present]
        recalled = {column.sensor for column in self.derived} | {
            *extra_columns,
            *(self.clock.columns if self.clock else ()),
        }
        return windows_with_history(
            table,
            wanted,
            names=names,
            context=max(min_context, CONTEXT_ROWS if self.imputer else 0),
            clock=self.clock,
            history_rows=max(min_context, self.context_rows),
            history_names=names if self.correction or min_context else [name for name in names if name in recalled],
        )

    def answer_rows(self, table: IngestedTable, wanted: Flags, blank: list[str]) -> Iterator[tuple[Rows, Answers]]:
        """Answer rows of a table of any size, as if the `blank` columns had no value."""
        for window in self.windows(table, wanted):
            columns, history = (
                part and {name: pa.nulls(len(cells)) if name in blank else cells for name, cells in part.items()}
                for part in (window.columns, window.history)
            )
            yield window.rows, self.answer(columns or {}, window.own, history)

    def confidences(self, missing: Flags) -> tuple[Matrix, Matrix]:
        """Return the plain and the weighted confidence of each row."""
        harm = missing @ (self.reliance * self.imputation_error)
        width = len(self.features)
        return 100 * (width - missing.sum(axis=1)) / width, (100 * (1 - harm)).clip(0, 100).round(6)

    def _answer(self, tables: list[Table], series: Series | None, rows: Rows, encoded: Matrix | None = None) -> Answers:
        """`rows` counts through the tables, one after the other."""
        width = len(self.features)
        inputs = self._encode(tables, rows, self.features) if encoded is None else encoded
        if self.clock and series and self.derived:
            derived = derive(self.derived, lambda name: _stacked(tables, name), self.clock, series, rows)
            inputs = np.hstack([inputs, derived])
        missing = np.isnan(inputs)
        weights = self.predictor.weights(missing)
        to_fill = self.predictor.to_fill(missing, weights)[:, :width]
        filled = inputs
        if self.imputer and to_fill.any():
            # The imputer runs only if a cell must be filled.
            first = 0 if rows.min() < row_count(tables[0]) else len(tables) - 1
            complete: list[Table] = [{name: pa.nulls(row_count(tables[0])) for name in self.features[:1]}] * first
            complete += [fill(self.imputer, tables[at], tables[0] if at else None) for at in range(first, len(tables))]
            gaps = np.flatnonzero(to_fill.any(axis=0))
            filled = inputs.copy()
            filled[:, gaps] = self._encode(complete, rows, [self.features[at] for at in gaps])
        values = self.predictor.answer(inputs, filled, weights)
        return Answers(values, weights, missing[:, :width], to_fill, inputs, filled)

    def _encode(self, tables: list[Table], rows: Rows, names: list[str]) -> Matrix:
        values = np.empty((len(rows), len(names)))
        start = 0
        for table in tables:
            is_inside = (rows >= start) & (rows < start + row_count(table))
            if is_inside.any():
                values[is_inside] = self.encoder.encode(table, names)[rows[is_inside] - start]
            start += row_count(table)
        return values

    def _shifts(self, tables: list[Table], series: Series, rows: Rows, answers: Matrix) -> Matrix:
        assert self.correction is not None

        def points(numbers: Rows, values: Matrix) -> Points:
            places = series.places[numbers]
            return Points(places, series.depth[places], series.times[places], values)

        labels = _stacked(tables, self.correction.target)
        is_near = np.zeros(len(labels), bool)
        is_near[rows] = is_near[series.predecessors(rows, self.correction.reach)] = True
        known = series.rows[(is_near & ~np.isnan(labels))[series.rows]]
        given = np.full(len(labels), np.nan)
        given[rows] = answers
        earlier = known[np.isnan(given[known])]
        if len(earlier):
            given[earlier] = self._answer(tables, series, earlier).values[:, 0]
        return self.correction.shifts(points(rows, answers), points(known, given[known]), labels[known])


def sensors_of(encoder: Encoder, derived: list[Derived]) -> Columns:
    """For each input column, return the position of its feature, or -1 if it comes from the calendar."""
    sources = [encoder.position[column.sensor] if column.sensor else -1 for column in derived]
    return np.array([*range(len(encoder.names)), *sources], np.intp)


def _stacked(tables: list[Table], name: str) -> Matrix:
    return np.concatenate(
        [read_numbers(name, table[name]) if name in table else np.full(row_count(table), np.nan) for table in tables]
    )
