"""Storing and opening what training fits."""

from typing import Any

from salvage.core.storage import Location
from salvage.impute import Imputer
from salvage.store import formats
from salvage.store.publishing import require_intact
from salvage.store.training_records import ModelCard
from salvage.training.boosting import Trees
from salvage.training.features import Encoder
from salvage.training.metrics import Metric
from salvage.training.model import FittedModel
from salvage.training.predictor import Blend, Member, Predictor

STORED_CLASSES = (Blend, Encoder, FittedModel, Imputer, Member, Metric, Predictor, Trees)


def dump(fitted: Any) -> bytes:
    return formats.dump(fitted, _dump_estimator)


def load(file: Location) -> Any:
    if file.name.endswith(".skops"):
        from salvage.training import format1

        return format1.load(file)
    return formats.load(file, STORED_CLASSES, _load_estimator)


def open_fitted(root: Location, card: ModelCard) -> FittedModel:
    """Open a card's model, after checking it against its checksum."""
    require_intact(root, [card.file])
    return load(root / card.file.path)


def _dump_estimator(estimator: Any) -> bytes:
    from salvage.training import skops_files  # it takes a second to import, and the default learners do not need it

    return skops_files.dump(estimator)


def _load_estimator(content: bytes) -> Any:
    from salvage.training import skops_files

    return skops_files.load(content)
