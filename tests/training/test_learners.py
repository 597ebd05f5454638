import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge

from salvage.core.jit import always_compile
from salvage.core.storage import Connections
from salvage.settings.training import Training
from salvage.training import model_files
from salvage.training.blending import Votes, first_blend, tune
from salvage.training.cover import covering_subsets
from salvage.training.learners import fit_estimator
from salvage.training.linear import Linear
from salvage.training.predictor import predict_matrix
from salvage.training.trees import Trees


def gapped(classes, rows=600):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((rows, 4)) < [0, 0.1, 0.3, 0.5], np.nan, rng.standard_normal((rows, 4)).round(1))
    target = np.nansum(values[:, :2], axis=1) + np.isnan(values[:, 2])
    return values, np.digitize(target, [0, 1][: classes - 1]).astype(float) if classes else target


@pytest.mark.parametrize("rows", [3, 600])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_flat_trees_answer_as_lightgbm_does(classes, rows):
    values, target = gapped(classes)
    library = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(n_estimators=10, verbose=-1, n_jobs=1)
    booster = library.fit(values, target).booster_
    answers = predict_matrix(Trees.of_booster(booster, np.arange(classes)), values[:rows], classes)
    expected = booster.predict(values[:rows]).reshape(rows, -1)
    assert answers[:, -expected.shape[1] :] == pytest.approx(expected)


@pytest.mark.parametrize("rows", [3, 600])
def test_a_flat_forest_answers_as_scikit_learn_does(rows):
    values, target = gapped(3)
    forest = ExtraTreesClassifier(5, min_samples_leaf=3, random_state=0).fit(values, target)
    trees = Trees.of_forest(forest, np.arange(3), np.zeros(3), 1.0)
    assert trees.predict_proba(values[:rows]) == pytest.approx(forest.predict_proba(values[:rows]))


@pytest.mark.parametrize("classes", [0, 3])
def test_trees_give_the_same_bits_with_and_without_the_kernel(classes):
    values, target = gapped(classes)
    options = {"is_category": np.zeros(4, bool), "is_classifier": classes > 0, "settings": Training()}
    trees = fit_estimator("boosting", values, target, **options)
    always_compile()
    assert (trees.predict(values)[:10] == trees.predict(values[:10])).all()


def test_boosting_that_finds_no_split_guesses_the_average():
    options = {"is_category": np.zeros(1, bool), "is_classifier": False, "settings": Training()}
    trees = fit_estimator("boosting", np.ones((40, 1)), np.arange(40.0), **options)
    assert trees.predict(np.ones((1, 1))).item() == pytest.approx(19.5)


def test_a_gap_that_boosting_never_saw_is_not_read_as_zero():
    values = np.random.default_rng(0).normal(500, 10, (400, 1))
    options = {"is_category": np.zeros(1, bool), "is_classifier": False, "settings": Training()}
    trees = fit_estimator("boosting", values, values[:, 0], **options)
    assert trees.predict(np.array([[np.nan], [0.0]]))[:, 0] == pytest.approx([500, 478], abs=8)


@pytest.mark.parametrize("learner", ["boosting", "shallow_boosting", "forest", "linear", "kernel", "local_kernel"])
@pytest.mark.parametrize("classes", [0, 3])
def test_each_learner_learns_far_from_zero_and_survives_storage(learner, classes, tmp_path):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(1e4, 1, 300), rng.integers(3, size=300)])
    quantity = values[:, 0] - 1e4 + 2 * (values[:, 1] == 1)
    target = (quantity > 1) * 2.0 if classes else 1e9 + quantity  # the class 1 has no row
    options = {"is_category": np.array([False, True]), "is_classifier": classes > 0, "settings": Training()}
    fitted = fit_estimator(learner, values, target, **options)
    file = Connections().locate(tmp_path / "one.zip")
    file.replace(model_files.dump(fitted))
    answers = predict_matrix(model_files.load(file), values, classes)
    assert (answers == predict_matrix(fitted, values, classes)).all()
    if classes:
        assert (answers.argmax(axis=1) == target).mean() > 0.9
        assert not answers[:, 1].any()
    else:
        assert np.abs(answers[:, 0] - target).mean() < 0.25


def test_a_linear_model_answers_a_gap_as_one_fitted_without_the_column():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((3000, 1)) + rng.normal(0, 0.5, (3000, 4))
    target = values @ [3, 1, -1, 0.5] + rng.standard_normal(3000)
    linear = Linear.fit(values, target, np.zeros(4, bool), is_classifier=False)
    missing = rng.random((40, 4)) < [0.6, 0.4, 0.4, 0]
    expected = [
        Ridge().fit(values[:, ~gaps], target).predict(values[[at]][:, ~gaps])[0] for at, gaps in enumerate(missing)
    ]
    assert linear.predict(np.where(missing, np.nan, values[:40]))[:, 0] == pytest.approx(expected, abs=0.1)


def test_rows_that_the_largest_subset_leaves_out_get_subsets_of_their_own():
    station = np.random.default_rng(0).choice(3, 900, p=[0.7, 0.2, 0.1])
    subsets = covering_subsets(np.arange(6) // 2 == station[:, None], np.full(6, 1 / 6), 3)
    assert [columns.tolist() for columns in subsets] == [[0, 1], [2, 3], [4, 5]]


def test_a_blend_favours_the_better_member_and_calibrates_timid_votes():
    rng = np.random.default_rng(0)
    margin = rng.normal(-3, 2, 4000)
    target = (rng.random(4000) < 1 / (1 + np.exp(-margin))).astype(float)
    timid = np.column_stack([margin / 1.5, rng.standard_normal(4000)])
    votes = -np.log1p(np.exp(np.stack([timid, -timid], axis=2)))
    nothing = np.zeros((4000, 2))
    blend = tune(
        first_blend(np.zeros(2), target, 2),
        Votes(votes, nothing, nothing > 0, target, nothing[:, 0], 1 + nothing[:, 0]),
    )
    weights = blend.weights(nothing, nothing > 0)
    answers = np.diff(blend.combine(np.einsum("rm,rmc->rc", weights, votes)))[:, 0]
    assert weights[0, 0] > 0.85
    assert np.abs(answers - margin).mean() < 0.25
