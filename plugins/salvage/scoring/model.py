"""The model in service: a fitted model, and what is said about each of its answers."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections, Location, Place
from salvage.core.tables import Column, Flags, Floats, is_text, named_columns, observed_flags, value_type
from salvage.dataset import Dataset
from salvage.errors import InputError, unknown_name
from salvage.scoring import explanations, uncertainty
from salvage.scoring.readings import MachineTimes, ReadingChecker, Status, Statuses, with_gaps
from salvage.settings.estimators import allow_estimator
from salvage.store import registry
from salvage.store.safeguards import Safeguards, SensorReference
from salvage.store.training_records import Label, ModelCard, require_a_feature
from salvage.training import model_files
from salvage.training.metrics import Metric
from salvage.training.model import Answers, FittedModel
from salvage.training.windows import Window

if TYPE_CHECKING:
    from salvage.scoring.declared_gaps import GapRule

Columns = Mapping[Any, Column]

MIN_REVIEW_RELIANCE = 0.05
"""Dead or distrusted sensors with this share of the reliance put a row under review."""
MAX_LOST_RELIANCE = 0.5
"""A row that lacks this share is under review, however well its gaps are filled."""


@dataclass(frozen=True)
class Readings:
    """The features of some rows as numbers, after those of their history, and the status of each cell."""

    values: Floats
    statuses: Statuses
    series: MachineTimes
    history_rows: int


@dataclass(frozen=True)
class Scored:
    table: pa.Table
    is_alarm: Flags
    missing_cells: dict[str, int]
    """Of each feature that has any."""


@dataclass(frozen=True)
class _Answered:
    answers: Answers
    values: Floats
    """Those of `answers`, with probabilities corrected for the gaps."""
    readings: Floats
    statuses: Statuses


@dataclass
class Model:
    """A trained model, as `load_model` returns it.

    Its methods take a pandas, Arrow or Polars table and match columns by name. An absent sensor, a word among numbers,
    a distrusted reading, and what the training's `missing` and `range` rule out are gaps. They publish nothing.
    `history` holds earlier rows: they show stuck sensors, and feed trailing statistics and fills.

    `score` takes its rows for consecutive readings. `predict` and `predict_proba` do so only if they have times or a
    history, so that a table which varies one sensor and holds the others, as for a what-if, has no stuck sensors.

    Attributes:
        id: The model's id, as `salvage models` lists it.
        features: The columns that it reads.
        classes: The classes, in the order of `predict_proba`. Empty for a quantity.
    """

    id: str
    fitted: FittedModel
    safeguards: Safeguards
    floor: float
    dataset: Dataset

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, features={len(self.features)}, classes={self.classes})"

    @property
    def features(self) -> list[str]:
        return self.fitted.features

    @property
    def classes(self) -> list[Label]:
        return self.fitted.classes

    @cached_property
    def checker(self) -> ReadingChecker:
        return ReadingChecker(self.safeguards, self.fitted.reliance)

    def predict(self, rows: Any, history: Any = None) -> np.ndarray:
        """Return the quantity or the class of each row, as an array.

        Example:
            >>> rows = salvage.read("plant.parquet")
            >>> salvage.load_model("salvaged").predict(rows[:3]).shape
            (3,)
        """
        columns, earlier = self._columns(rows, history)
        predictions = self.fitted.decide(
            self._answer(columns, slice(None), earlier, is_series=history is not None).values
        )
        return np.array(self.classes)[predictions.astype(int)] if self.classes else predictions

    def predict_proba(self, rows: Any, history: Any = None) -> np.ndarray:
        """Return an array with a row for each row, and the probability of each of `classes`.

        Example:
            >>> rows = salvage.read("plant.parquet")
            >>> salvage.load_model("salvaged").predict_proba(rows[:3]).shape
            (3, 2)
        """
        if not self.classes:
            raise InputError(f"the model {self.id} predicts a quantity, so it has no probabilities; use predict")
        columns, earlier = self._columns(rows, history)
        return self._answer(columns, slice(None), earlier, is_series=history is not None).values

    def score(self, rows: Any, history: Any = None) -> Any:
        """Return each row's prediction and how far to trust it, as the same kind of table.

        Example:
            >>> rows = salvage.read("plant.parquet").to_pandas()
            >>> scores = salvage.load_model("salvaged").score(rows[-1:], history=rows[-200:-1])
            >>> scores[["prediction", "review", "review_reason"]].shape
            (1, 3)
        """
        columns, earlier = self._columns(rows, history)
        scores = self.score_columns(columns, slice(None), earlier).table
        if hasattr(rows, "iloc"):
            return scores.to_pandas().set_axis(rows.index)
        return type(rows)(scores) if type(rows).__module__.startswith("polars") else scores

    def answer_columns(self, columns: Columns, own: Flags | slice, history: Columns | None) -> Floats:
        """Return only the quantities or probabilities of `score_columns`."""
        return self._answer(columns, own, history).values

    def score_columns(self, columns: Columns, own: Flags | slice, history: Columns | None) -> Scored:
        """Score the `own` rows of these columns. The others are context, as those of `history` are."""
        answered = self._answer(columns, own, history)
        answers = answered.answers
        predictions = self.fitted.decide(answered.values)
        confidence, weighted = self.fitted.confidences(answers.missing)
        is_untrusted = self._is_untrusted(answered.statuses)
        review = is_untrusted | (confidence < self.floor)
        members = pa.array([member.name for member in self.fitted.predictor.members])
        is_alarm = alarm_flags(self.fitted.metric, predictions)
        explained = np.flatnonzero(review | is_alarm)
        table = pa.table(
            {
                **self._prediction_columns(predictions, answered),
                "confidence": confidence,
                "weighted_confidence": weighted,
                "review": review,
                "review_reason": explanations.reasons(self.fitted, answered.statuses, is_untrusted, review),
                "drivers": explanations.drivers(
                    self.fitted, self.safeguards, answers, answered.readings, predictions, explained
                ),
                "missing": explanations.flagged_names(answers.missing, self.features),
                "filled": explanations.flagged_names(answers.filled, self.features),
                "answered_by": members.take(answers.weights.argmax(axis=1)),
                "model": pa.repeat(self.id, len(predictions)),
            }
        )
        gaps = zip(self.features, answers.missing.sum(axis=0).tolist(), strict=True)
        return Scored(table, is_alarm, {name: count for name, count in gaps if count})

    def windows(self, table: IngestedTable, wanted: Flags) -> Iterator[Window]:
        """Read the wanted rows in pieces, each with the earlier rows that the model and its checks need."""
        roles = [*self.safeguards.machine, *self.safeguards.time]
        return self.fitted.windows(table, wanted, self.checker.context_rows, roles)

    def check(self, columns: Columns, history: Columns | None, is_series: bool = True) -> Readings:
        """Compare the readings with those of the training rows. Rows with distinct times are always a series."""
        pieces = [history, columns] if history else [columns]
        encoded = [self.fitted.encoder.encode(piece) for piece in pieces]
        values = np.concatenate(encoded) if history else encoded[0]
        series = MachineTimes.of(pieces, self.safeguards.machine, self.safeguards.time)
        statuses = self.checker.check(values, series, follow_runs=is_series or series.is_timed)
        return Readings(values, statuses, series, len(values) - len(encoded[-1]))

    def _columns(self, rows: Any, history: Any) -> tuple[Columns, Columns | None]:
        columns = self._by_name(rows)
        require_a_feature(self.features, columns, "the table")
        for name in self.features:
            if name not in columns or pa.types.is_floating(columns[name].type):
                continue
            if name not in self.fitted.encoder.levels and is_text(value_type(columns[name].type)):
                self._report_words(name, columns[name])
        return columns, None if history is None else self._by_name(history)

    def _by_name(self, table: Any) -> dict[str, Column]:
        columns = {str(name): column for name, column in named_columns(table).items()}
        return columns | {name: rule.apply(columns[name]) for name, rule in self._gap_rules.items() if name in columns}

    @cached_property
    def _gap_rules(self) -> "dict[str, GapRule]":
        if not any(feed.missing or feed.columns or feed.range for feed in [self.dataset, *self.dataset.join]):
            return {}
        from salvage.scoring.declared_gaps import gap_rules  # it loads ingest

        names = self.features + ([self.fitted.correction.target] if self.fitted.correction else [])
        return gap_rules(self.dataset, {name: name not in self.fitted.encoder.levels for name in names})

    def _report_words(self, name: str, column: Column) -> None:
        is_word = np.isnan(self.fitted.encoder.encode({name: column}, [name])[:, 0]) & observed_flags(column)
        if is_word.any():
            word = column[int(is_word.argmax())].as_py()
            message = f"{name!r} holds words among its numbers, such as {word!r}; {is_word.sum():,} taken as missing"
            warnings.warn(message, stacklevel=4)

    def _answer(
        self, columns: Columns, own: Flags | slice, history: Columns | None, is_series: bool = True
    ) -> _Answered:
        readings = self.check(columns, history, is_series)
        start = readings.history_rows
        is_distrusted = readings.statuses >= Status.FAR
        columns = with_gaps(columns, self.features, is_distrusted[start:])
        history = history and with_gaps(history, self.features, is_distrusted[:start])
        trusted = np.where(is_distrusted[start:][own], np.nan, readings.values[start:][own])
        answers = self.fitted.answer(columns, own, history, trusted)
        values = answers.values
        if self.safeguards.calibration:
            values = uncertainty.calibrated(self.safeguards.calibration, values, answers.missing @ self.fitted.reliance)
        return _Answered(answers, values, trusted, readings.statuses[start:][own])

    def _is_untrusted(self, statuses: Statuses) -> Flags:
        reliance = self.fitted.reliance
        has_fault = (statuses >= Status.DEAD) @ reliance >= MIN_REVIEW_RELIANCE
        is_lost = statuses != Status.TRUSTED
        lacks_most = is_lost @ reliance >= MAX_LOST_RELIANCE
        # Rounded, since the limit is itself the harm of some common pattern of gaps.
        is_harmed = np.round(is_lost @ (reliance * self.fitted.imputation_error) - self.safeguards.review_harm, 6) > 0
        return has_fault | lacks_most | is_harmed

    def _prediction_columns(self, predictions: np.ndarray, answered: _Answered) -> dict[str, Any]:
        if self.classes:
            probabilities = zip(self.classes, answered.values.T, strict=True)
            named = {f"probability_{label}": values for label, values in probabilities}
            return {"prediction": pa.array(self.classes).take(predictions), **named}
        widths = np.full(len(predictions), np.nan)
        if self.safeguards.intervals:
            widths = uncertainty.half_widths(self.safeguards.intervals, answered.answers.missing)
        return {
            "prediction": predictions,
            "prediction_low": pa.array(predictions - widths, mask=np.isnan(widths)),
            "prediction_high": pa.array(predictions + widths, mask=np.isnan(widths)),
        }


def alarm_flags(metric: Metric, classes: np.ndarray) -> Flags:
    """Flag the positive class or, where none is, all but the commonest. A quantity raises no alarm."""
    if not len(metric.shares):
        return np.zeros(len(classes), bool)
    return classes != metric.shares.argmax() if metric.positive is None else classes == metric.positive


def open_model(root: Location, card: ModelCard, floor: float | None = None) -> Model:
    """A model of format 1 has no safeguards: it distrusts no reading, and gives no intervals."""
    fitted = model_files.open_fitted(root, card)
    safeguards = card.safeguards or Safeguards(sensors=[SensorReference(name=name) for name in fitted.features])
    dataset = Dataset.parse(card.settings)
    return Model(card.id, fitted, safeguards, dataset.scoring.floor if floor is None else floor, dataset)


def load_model(out_dir: Place, id: str | None = None, *, estimator: str | None = None) -> Model:
    """Return the model in service, or an earlier one, checked against its checksum.

    Args:
        out_dir: The Dataset's output folder.
        id: Any model that has been in service, as `salvage models` lists them.
        estimator: The Dataset's `training.estimator`, if it is a class of your own. A stored name is never imported.

    Example:
        >>> rows = salvage.read("plant.parquet")[-3:]
        >>> len(salvage.load_model("salvaged").predict(rows))
        3
    """
    root = Connections().locate(out_dir)
    if estimator:
        allow_estimator(estimator)
    if id is None:
        return open_model(root, registry.require_current(root))
    promoted = [promotion.model for promotion in registry.history(root)]
    if id not in promoted:
        raise InputError(f"in {root}, {unknown_name('promoted model', id, promoted)}")
    return open_model(root, ModelCard.load(registry.card_file(root, id)))
