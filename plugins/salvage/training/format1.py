"""Opening the models and imputers of format 1: skops files that name the classes of that release.

This is the one place that knows those names. Each such object is opened as a bare namespace, and rebuilt from it.
"""

from types import SimpleNamespace

from salvage.core.storage import Location
from salvage.impute import Imputer
from salvage.store.formats import restore
from salvage.training import skops_files
from salvage.training.features import Encoder
from salvage.training.metrics import Metric
from salvage.training.model import FittedModel
from salvage.training.predictor import Blend, Member, Predictor
from salvage.training.trees import Trees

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
    trusted = ["types.SimpleNamespace", "datetime.timedelta"]
    stored = skops_files.load(file.fs.cat_file(file.path), trusted, dict.fromkeys(_CLASSES, "types.SimpleNamespace"))
    return _model(stored) if hasattr(stored, "predictor") else _imputer(stored)


def _model(stored: SimpleNamespace) -> FittedModel:
    return FittedModel(
        encoder=Encoder(stored.encoder.names, stored.encoder.levels),
        imputer=_imputer(stored.imputer),
        predictor=_predictor(stored.predictor, len(stored.encoder.names)),
        metric=Metric(stored.metric.name, stored.metric.shares, 1 if len(stored.classes) == 2 else None),
        classes=stored.classes,
        reliance=stored.reliance,
        imputation_error=stored.badness,
    )


def _imputer(stored: SimpleNamespace) -> Imputer:
    return restore(Imputer, {name: value for name, value in vars(stored).items() if name != "_sklearn_version"})


def _predictor(stored: SimpleNamespace, width: int) -> Predictor:
    blend = stored.blend and Blend(**vars(stored.blend))
    members = [_member(member, takes_gaps=stored.gaps == "native") for member in stored.members]
    return Predictor(members, stored.classes, blend, fillable=width if stored.gaps == "filled" else 0)


def _member(stored: SimpleNamespace, takes_gaps: bool) -> Member:
    estimator = stored.estimator
    if isinstance(estimator, SimpleNamespace):
        estimator = Trees(**vars(estimator))
    return Member(stored.name, stored.columns, estimator, stored.rows, stored.information, takes_gaps)
