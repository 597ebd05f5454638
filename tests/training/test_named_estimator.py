import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from salvage import InputError
from salvage.core.storage import Connections
from salvage.settings import estimators
from salvage.store import formats
from salvage.training import estimator_files, model_files
from salvage.training.named_estimator import NamedEstimator, make

OWN = "tests.training.own_learner.NearestMean"
FEW_TREES = {"n_estimators": 20}


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(estimators, "_allowed", set(estimators.BOOSTERS))


def rows(classes):
    """The last column is a category. Of the classes 0, 2 and 3, the second has no row."""
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(100, 20, (200, 2)), random.integers(3, size=200)])
    quantity = values[:, 0] + 10 * (values[:, 2] == 1)
    labels = np.array([0, 2, 3])[np.digitize(quantity, [95, 110][: classes - 1])]
    return values, labels.astype(float) if classes else quantity


def fit(name, classes, **parameters):
    is_category = np.array([False, False, True])
    return NamedEstimator.fit(name, parameters, *rows(classes), is_classifier=classes > 0, is_category=is_category)


def store(fitted, folder):
    file = Connections().locate(folder / "model.zip")
    file.replace(formats.dump(fitted, estimator_files.dump))
    return file


def reopen(file):
    return model_files.load(file)


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [
        ("lightgbm.LGBMClassifier", 2, FEW_TREES),
        ("lightgbm.LGBMClassifier", 3, FEW_TREES),
        ("lightgbm.LGBMRegressor", 0, FEW_TREES),
        ("xgboost.XGBClassifier", 2, FEW_TREES),
        ("xgboost.XGBClassifier", 3, FEW_TREES),
        ("xgboost.XGBRegressor", 0, FEW_TREES),
        ("catboost.CatBoostClassifier", 3, FEW_TREES | {"verbose": 0}),
        ("catboost.CatBoostRegressor", 0, FEW_TREES),
        ("sklearn.ensemble.GradientBoostingClassifier", 3, FEW_TREES),
        ("SVC", 2, {}),
        ("KNeighborsClassifier", 3, {}),
        ("GaussianProcessClassifier", 2, {}),
        ("Ridge", 0, {}),
        (OWN, 2, {"power": 4}),
    ],
)
def test_an_estimator_learns_and_answers_the_same_once_stored(tmp_path, monkeypatch, name, classes, parameters):
    monkeypatch.chdir(tmp_path)
    estimators.allow_estimator(name)
    fitted = fit(name, classes, **parameters)
    values, target = rows(classes)
    assert np.corrcoef(fitted.predict(values), target)[0, 1] > 0.7
    opened = reopen(store(fitted, tmp_path))
    assert opened.predict_proba(values) == pytest.approx(fitted.predict_proba(values))
    assert reopen(store(opened, tmp_path)).predict(values) == pytest.approx(fitted.predict(values))
    assert [file.name for file in tmp_path.iterdir()] == ["model.zip"]


def test_a_class_that_only_a_stored_file_names_is_not_imported(tmp_path, monkeypatch):
    estimators.allow_estimator(OWN)
    file = store(fit(OWN, 2), tmp_path)
    estimators._allowed.remove(OWN)
    monkeypatch.delitem(sys.modules, "tests.training.own_learner")
    with pytest.raises(InputError, match="named only by a stored file"):
        reopen(file)
    with pytest.raises(InputError, match="named only by a stored file"):
        make(OWN, {}, is_classifier=True)
    assert "tests.training.own_learner" not in sys.modules


def test_an_estimator_whose_answers_changed_with_its_library_is_refused(tmp_path, monkeypatch):
    estimators.allow_estimator(OWN)
    fitted = fit(OWN, 2)
    file = store(fitted, tmp_path)
    monkeypatch.setattr(type(fitted.fitted.estimator), "decision_function", lambda self, X: X[:, :2])
    with pytest.raises(InputError, match="no longer gives this model's answers"):
        reopen(file)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lightgbm.LGBMRegressor", "is a regressor, but the target needs a classifier"),
        ("RandomForestClasifier", "the nearest is 'RandomForestClassifier'"),
        ("no_such_package.Model", "install it on every worker"),
        ("collections.Counter", "no class with the methods fit and predict"),
    ],
)
def test_a_name_that_does_not_serve_is_refused(name, message):
    estimators.allow_estimator(name)
    with pytest.raises(InputError, match=message):
        make(name, {}, is_classifier=True)


def test_estimators_that_older_libraries_stored_still_open(tmp_path):
    """The archive was written with scikit-learn 1.7.0, skops 0.13, LightGBM 4.6, XGBoost 2.1.4 and CatBoost 1.2.8."""
    archive = Path(__file__).with_name("older-libraries.zip")
    shutil.unpack_archive(archive, tmp_path)
    names = ZipFile(archive).namelist()
    assert len(names) == 8
    values, target = rows(3)
    for name in names:
        opened = reopen(Connections().locate(tmp_path / name))  # opening checks the stored answers
        assert (opened.predict(values) == target).mean() > 0.6, name
