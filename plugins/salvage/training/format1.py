"""Opening the models and imputers of format 1: skops files that name the classes of that release.

This is the one place that knows those names. Each such object is opened as a bare namespace, and rebuilt from it.
"""

import io
import json
from types import SimpleNamespace
from typing import Any
from zipfile import ZipFile

from salvage.core.storage import Location
from salvage.impute import Imputer
from salvage.store.formats import restore
from salvage.training import skops_files
from salvage.training.boosting import Trees
from salvage.training.features import Encoder
from salvage.training.metrics import Metric
from salvage.training.model import FittedModel
from salvage.training.predictor import Blend, Member, Predictor

_SCHEMA = "schema.json"
_CLASSES = {
    "salvage.impute.imputer.Imputer",
    "salvage.model.boosting.Trees",
    "salvage.model.features.Encoder",
    "salvage.model.metrics.Metric",
    "salvage.model.predictor.Blend",
    "salvage.model.predictor.Member",
    "salvage.model.predictor.Predictor",
    "salvage.model.trained.Model",
}


def load(file: Location) -> FittedModel | Imputer:
    content = _with_namespaces(file.fs.cat_file(file.path))
    stored = skops_files.load(content, ["types.SimpleNamespace", "datetime.timedelta"])
    return _model(stored) if hasattr(stored, "predictor") else _imputer(stored)


def _with_namespaces(content: bytes) -> bytes:
    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        if f"{node.get('__module__')}.{node.get('__class__')}" in _CLASSES:
            return node | {"__module__": "types", "__class__": "SimpleNamespace"}
        return node

    rewritten = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(rewritten, "w") as new:
        new.writestr(_SCHEMA, json.dumps(json.loads(old.read(_SCHEMA), object_hook=renamed)))
        for name in set(old.namelist()) - {_SCHEMA}:
            new.writestr(name, old.read(name))
    return rewritten.getvalue()


def _model(stored: SimpleNamespace) -> FittedModel:
    return FittedModel(
        encoder=Encoder(stored.encoder.names, stored.encoder.levels),
        imputer=_imputer(stored.imputer),
        predictor=_predictor(stored.predictor),
        metric=Metric(stored.metric.name, stored.metric.shares),
        classes=stored.classes,
        reliance=stored.reliance,
        imputation_error=stored.badness,
    )


def _imputer(stored: SimpleNamespace) -> Imputer:
    return restore(Imputer, {name: value for name, value in vars(stored).items() if name != "_sklearn_version"})


def _predictor(stored: SimpleNamespace) -> Predictor:
    blend = stored.blend and Blend(**vars(stored.blend))
    return Predictor([_member(member) for member in stored.members], stored.classes, stored.gaps, blend)


def _member(stored: SimpleNamespace) -> Member:
    estimator = stored.estimator
    if isinstance(estimator, SimpleNamespace):
        estimator = Trees(**vars(estimator))
    return Member(stored.name, stored.columns, estimator, stored.rows, stored.information)
