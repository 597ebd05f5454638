"""The model in service: a fitted model, and what is said about each of its answers."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from salvage.core.storage import Connections, Location, Place
from salvage.core.tables import named_columns
from salvage.dataset import Dataset
from salvage.store import registry
from salvage.store.training_records import Label, ModelCard, require_a_feature
from salvage.training import model_files
from salvage.training.filling import flagged_names
from salvage.training.model import Answers, FittedModel


@dataclass
class Model:
    id: str
    fitted: FittedModel
    floor: float

    @property
    def features(self) -> list[str]:
        return self.fitted.features

    @property
    def classes(self) -> list[Label]:
        return self.fitted.classes

    def score(self, table: Any, history: Any = None) -> Any:
        """One row of scores for each row of a pandas, Arrow or Polars table, as the same kind of table.

        The rows of `history` come before these, and lend their readings to the imputer.
        """
        columns = {str(name): column for name, column in named_columns(table).items()}
        require_a_feature(self.features, columns, "the table")
        scores = self.describe(self.fitted.answer(columns, history=history), self.floor)
        if hasattr(table, "iloc"):
            return scores.to_pandas().set_axis(table.index)
        return type(table)(scores) if type(table).__module__.startswith("polars") else scores

    def describe(self, answers: Answers, floor: float) -> pa.Table:
        predictions = self.fitted.metric.predict(answers.values)
        confidence, weighted = self.fitted.confidences(answers.missing)
        members, features = pa.array([member.name for member in self.fitted.predictor.members]), pa.array(self.features)
        return pa.table(
            {
                "prediction": pa.array(self.classes).take(predictions) if self.classes else predictions,
                **{f"probability_{label}": answers.values[:, at] for at, label in enumerate(self.classes)},
                "confidence": confidence,
                "weighted_confidence": weighted,
                "review": confidence < floor,
                "missing": flagged_names(answers.missing, features),
                "filled": flagged_names(answers.filled, features),
                "answered_by": members.take(answers.weights.argmax(axis=1)),
                "model": pa.repeat(self.id, len(predictions)),
            }
        )


def open_model(root: Location, card: ModelCard) -> Model:
    return Model(card.id, model_files.open_fitted(root, card), Dataset.parse(card.settings).scoring.floor)


def load_model(out_dir: Place) -> Model:
    """The model in service, checked against its checksum."""
    root = Connections().locate(out_dir)
    return open_model(root, registry.require_current(root))
