"""`format-N` is a simulated plant's output, as the release that brought format N wrote it. Never write it anew."""

import shutil
from pathlib import Path

import pytest

import salvage
from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections
from salvage.pipeline import train
from salvage.pipeline.verifying import verify_output
from salvage.store import registry
from salvage.store.manifest import FORMAT, Manifest


@pytest.fixture(params=range(1, FORMAT + 1))
def root(request, tmp_path):
    stored = Path(__file__).with_name(f"format-{request.param}")
    root = Connections().locate(shutil.copytree(stored, tmp_path / "out"))
    assert Manifest.of_run(root).format == request.param
    return root


def test_a_stored_run_is_verified_loaded_and_trained_on(root):
    manifest = Manifest.of_run(root)
    assert verify_output(root)[1] == []
    assert salvage.load(root)[manifest.subsets[0].columns].count().sum() == manifest.subsets[0].cells
    train.plan(attempt := train.start(root, force=True, estimator="LinearDiscriminantAnalysis"))
    train.compare(attempt)
    assert train.promote(attempt).outcome == "promoted"
    assert registry.rollback(root).model != attempt.id


def test_a_stored_model_gives_the_stored_scores(root):
    stored = salvage.load_scores(root)
    again = salvage.load_model(root).score(IngestedTable(root, Manifest.of_run(root).table).read())
    assert stored["probability_1"].nunique() > 10
    for name in "probability_1", "weighted_confidence":
        assert again[name].to_pylist() == pytest.approx(stored[name].tolist())
