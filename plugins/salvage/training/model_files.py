"""Storing and opening what training fits."""

from collections.abc import Sequence
from typing import Any

from salvage import impute
from salvage.core.storage import Location
from salvage.store import formats
from salvage.store.publishing import require_intact
from salvage.store.training_records import ModelCard
from salvage.training import estimator_files
from salvage.training.correction import Correction
from salvage.training.features import Encoder
from salvage.training.learners import Constant
from salvage.training.linear import Kernel, Linear
from salvage.training.metrics import Metric
from salvage.training.model import FittedModel
from salvage.training.named_estimator import NamedEstimator, Scaler
from salvage.training.predictor import Blend, Fallback, Member, Predictor
from salvage.training.series import Clock
from salvage.training.trailing import Derived
from salvage.training.trees import Trees

STORED_CLASSES: tuple[Any, ...] = (
    *(FittedModel, Encoder, Metric, Clock, Derived, Correction),
    *(Predictor, Blend, Fallback, Member),
    *(Trees, Linear, Kernel, Scaler, Constant, NamedEstimator),
)


def dump(fitted: Any) -> bytes:
    return formats.dump(fitted, estimator_files.dump)


def load(file: Location, also: Sequence[Any] = ()) -> Any:
    """Open a model or an imputer of any format. The file may hold the classes in `also` too."""
    if file.name.endswith(".skops"):
        from salvage.training import format1

        return format1.load(file)
    classes = {kind.stored_as: kind for kind in (*STORED_CLASSES, *also)}
    # Only a file that holds an imputer waits for scikit-learn to load.
    return formats.load(file, lambda name: impute.Imputer if name == "imputer" else classes[name], estimator_files.load)


def open_fitted(root: Location, card: ModelCard) -> FittedModel:
    """Open a card's model, after checking it against its checksum."""
    require_intact(root, [card.file])
    return load(root / card.file.path)
