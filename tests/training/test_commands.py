import pyarrow.csv
from typer.testing import CliRunner

from salvage.cli import app
from salvage.store.score_log import load_scores


def salvage(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def test_train_score_and_roll_back(trained):
    printed = salvage("train", trained.root, "--estimator", "GaussianNB", "--metric", "average_precision", "--force")
    assert all(words in printed for words in ("GaussianNB", "average_precision", "nan_native_boosting", "Promoted 2"))
    assert f"rollback {trained.attempt.id}" in salvage("rollback", trained.root)
    assert f"In service: {trained.attempt.id}" in salvage("models", trained.root)

    later = trained.folder / "later.csv"
    pyarrow.csv.write_csv(trained.simulate(20, start=400).drop(["bad"]), later)
    assert "Scored 20 rows" in salvage("score", later, "--out", trained.root)
    assert "Skipped: no row is new" in salvage("score", later, "--out", trained.root)
    assert load_scores(trained.root)["part"][0] == "P400"
