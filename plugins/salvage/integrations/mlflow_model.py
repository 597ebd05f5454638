"""What `mlflow.pyfunc.load_model` calls. Registered models name this module, so it must stay where it is."""

from dataclasses import dataclass
from typing import Any

from salvage.core.storage import Connections
from salvage.scoring.model import Model, open_model
from salvage.settings.estimators import allow_estimator
from salvage.store import registry
from salvage.store.training_records import ModelCard


@dataclass
class PyfuncModel:
    model: Model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return the scores of each row: its prediction, confidence and review flag."""
        return self.model.score(model_input)


def _load_pyfunc(path: str) -> PyfuncModel:
    """`path` is laid out as an output folder that holds one model."""
    root = Connections().locate(path)
    (folder,) = (root / "models").children()
    card = ModelCard.load(registry.card_file(root, folder.name))
    # Whoever loads an MLflow model trusts it already, since it names the module that MLflow imports.
    allow_estimator(card.settings.get("training", {}).get("estimator"))
    return PyfuncModel(open_model(root, card))
