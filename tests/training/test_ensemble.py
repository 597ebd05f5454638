import numpy as np
import pytest
import skops.io
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

from salvage import InputError
from salvage.core.storage import Connections
from salvage.settings.training import Training
from salvage.training import model_files
from salvage.training.boosting import Trees, boosting, flattened
from salvage.training.ensemble import fit_ensembles
from salvage.training.learners import Learner
from salvage.training.predictor import predict_matrix


@pytest.fixture(scope="module")
def routes():
    """Each part is measured at one of three stations, so that no row is complete."""
    rng = np.random.default_rng(0)
    target, station = rng.standard_normal(900), rng.choice(3, 900, p=[0.7, 0.2, 0.1])
    raw = target[:, None] + rng.normal(0, 0.2, (900, 6))
    raw[np.arange(6) // 2 != station[:, None]] = np.nan
    return raw, target, station


def ensembles(raw, target, filler):
    learner = Learner(Training(estimator="Ridge"), 0, np.zeros(6, bool))
    given = {"subset_1": np.array([0, 1])}
    filled = np.nan_to_num(raw, nan=filler)
    return fit_ensembles(learner, raw, filled, target, np.arange(900) % 3, given, np.ones(6, bool))


def test_rows_that_the_largest_subset_leaves_out_get_members_of_their_own(routes):
    raw, target, station = routes
    strict, _ = ensembles(raw, target, 0)
    weights = strict.weights(np.isnan(raw))
    assert not strict.to_fill(np.isnan(raw), weights).any()
    assert (strict.answer(raw, weights)[:, 0] - target)[station == 2].std() < 0.25


def test_no_filled_value_reaches_the_strict_ensemble_or_any_member(routes):
    raw, target, _ = routes
    (strict, filling), (other_strict, other_filling) = ensembles(raw, target, 0), ensembles(raw, target, 1e3)
    assert strict.predict_raw_or_filled(raw, raw) == pytest.approx(other_strict.predict_raw_or_filled(raw, raw))
    for one, other in zip(filling.members, other_filling.members, strict=True):
        assert one.estimator[-1].coef_ == pytest.approx(other.estimator[-1].coef_)


def test_a_row_complete_for_no_member_is_filled(routes):
    strict, _ = ensembles(*routes[:2], 0)
    missing = np.ones((1, 6), bool)
    assert strict.to_fill(missing, strict.weights(missing)).any()


@pytest.mark.parametrize(
    "name", ["sklearn.ensemble.ExtraTreesClassifier", "SVC", "KNeighborsClassifier", "GaussianProcessClassifier"]
)
def test_named_estimators_survive_storage(name, tmp_path):
    values = np.column_stack([np.arange(40) * 1e9, np.arange(40) % 3])
    target = (np.arange(40) >= 20) * 2.0
    fitted = Learner(Training(estimator=name), 3, np.array([False, True])).fit(values, target, np.arange(2))
    (file := Connections().locate(tmp_path / "one.zip")).replace(model_files.dump(fitted))
    answers = predict_matrix(model_files.load(file), values, 3)
    assert (answers.argmax(axis=1) == target).mean() > 0.85
    assert not answers[:, 1].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "os.system"}, "should match pattern"),
        ({"estimator": "Pipeline"}, "no scikit-learn classifier 'Pipeline'"),
        ({"estimator": "Ridge"}, "no scikit-learn classifier 'Ridge'"),
        ({"estimator": "SVC", "parameters": {"depth": 3}}, "training.parameters.*depth"),
    ],
)
def test_only_a_fitting_scikit_learn_class_can_be_named(settings, message):
    with pytest.raises(InputError, match=message):
        Learner(Training.parse(settings), 2, np.zeros(1, bool)).make(10)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_flat_trees_answer_as_scikit_learn_does(classes):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((900, 4)) < [0, 0.1, 0.3, 0.5], np.nan, rng.standard_normal((900, 4)).round(1))
    target = np.nansum(values[:, :2], axis=1) + np.isnan(values[:, 2])
    fitted = boosting(5000, classes > 0).fit(values, (target > 0) + (target > 1) * (classes - 2) if classes else target)
    values[::7, 0] = np.nan
    assert isinstance(trees := flattened(fitted, values, classes), Trees)
    assert predict_matrix(trees, values, classes) == pytest.approx(predict_matrix(fitted, values, classes))


class Rescaled(HistGradientBoostingRegressor):
    def predict(self, X):
        return 1.001 * super().predict(X)


@pytest.mark.parametrize("changed", [Rescaled(max_iter=5), GradientBoostingRegressor(n_estimators=5)])
def test_boosting_whose_insides_differ_answers_for_itself(changed):
    values = np.random.default_rng(0).standard_normal((100, 2))
    assert flattened(changed.fit(values, values[:, 0]), values, 0) is changed


def test_boosting_that_was_not_flattened_survives_storage(tmp_path):
    values = np.random.default_rng(0).standard_normal((100, 2))
    fitted = boosting(100, True).fit(values, values[:, 0] > 0)
    (file := Connections().locate(tmp_path / "one.zip")).replace(model_files.dump(fitted))
    assert (model_files.load(file).predict_proba(values) == fitted.predict_proba(values)).all()


def test_a_member_takes_the_most_informative_columns_of_a_very_wide_subset():
    values = np.random.default_rng(0).standard_normal((300, 700))
    learner, given = Learner(Training(estimator="Ridge"), 0, np.zeros(700, bool)), {"subset_1": np.arange(700)}
    strict, _ = fit_ensembles(learner, values, values, values[:, -1], np.arange(300) % 3, given, np.ones(700, bool))
    assert (len(strict.members[-1].columns), strict.members[-1].columns[-1]) == (500, 699)


def test_a_file_with_a_foreign_type_is_not_opened(tmp_path):
    skops.io.dump({"model": Connections()}, tmp_path / "foreign.skops")
    with pytest.raises(InputError, match=r"cannot be opened.*Connections"):
        model_files.load(Connections().locate(tmp_path / "foreign.skops"))
