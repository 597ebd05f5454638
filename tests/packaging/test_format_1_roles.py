"""Simulated plants as the release of format 1 left them: one for each combination of roles, and one in partitions.

Each was trained on 120 rows, by the default or a named estimator, and scored in batches of 120 and 20.
20 more rows wait in `later`. Never write the archive anew.
"""

import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections
from salvage.pipeline import prepare, score, train
from salvage.pipeline.verifying import verify_output
from salvage.report import write_report
from salvage.store import score_log
from salvage.store.attempt import Attempt, Skipped
from salvage.store.manifest import Manifest

CASES = ["no-roles", "group", "id", "id-group", "time", "time-group", "time-id", "time-id-group", "partitions"]


@pytest.fixture(params=CASES)
def dataset(request, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1-roles.tar.xz")) as archive:
        members = [member for member in archive if member.name.startswith(f"{request.param}/")]
        archive.extractall(tmp_path, members, filter="data")
    return salvage.Dataset.from_yaml(tmp_path / request.param / "plant.yaml")


@pytest.fixture
def root(dataset):
    return Connections().locate(dataset.output)


def score_new_rows(root, dataset):
    attempt = Attempt.start(root, "score", dataset)
    score.plan(attempt, Connections())
    return score.publish(attempt)


def test_the_model_gives_the_stored_answers(root):
    assert verify_output(root)[1] == []
    [file] = score_log.published(root)[0].files
    stored = pq.read_table((root / file.path).path)
    again = salvage.load_model(root).score(IngestedTable(root, Manifest.of_run(root).table).read())
    answers = [name for name in stored.column_names if name.startswith(("prediction", "probability_"))]
    for name in [*answers, "confidence"]:
        assert again[name].to_pylist() == pytest.approx(stored[name].to_pylist()), name


def test_scoring_carries_on_without_repeating_or_skipping_a_row(root, dataset):
    assert len(salvage.load_scores(root)) == 140
    assert isinstance(score_new_rows(root, dataset), Skipped)
    shutil.copytree(Path(dataset.source).with_name("later"), dataset.source, dirs_exist_ok=True)
    assert score_new_rows(root, dataset).rows == 20
    assert isinstance(score_new_rows(root, dataset), Skipped)
    assert len(salvage.load_scores(root)) == 160
    assert len(salvage.load_scores(root, after=2)) == 20


def test_a_new_model_is_compared_with_the_stored_one(root, dataset):
    stored = salvage.load_model(root).id
    prepare.ingest(preparing := Attempt.start(root, "prepare", dataset), Connections())
    prepare.publish(preparing)
    train.plan(training := train.start(root))
    assert train.compare(training).current == stored


def test_the_stored_attempts_have_reports_and_the_output_its_owner(root, dataset):
    for attempt in Attempt.newest_first(root):
        assert b"plant" in Connections().locate(str(write_report(attempt))).read()
    with pytest.raises(salvage.InputError, match="belongs to the Dataset 'plant'"):
        Attempt.start(root, "score", dataset.updated(name="another"))
