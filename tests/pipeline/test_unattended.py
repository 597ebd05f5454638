"""Watching, holding training back, and retention."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.pipeline import prepare, train
from salvage.pipeline.retention import prune
from salvage.pipeline.retraining import claim_training
from salvage.pipeline.run import Run
from salvage.pipeline.verifying import verify_output
from salvage.pipeline.watching import Watch
from salvage.sample import plant
from salvage.store.publishing import published_runs
from tests.prepared import publish, start


@pytest.fixture
def drop(tmp_path):
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def watch(drop, **settings):
    dataset = Dataset.parse({"source": drop, "settle": "0s"} | settings)
    return Watch(dataset, Connections().locate(drop.parent / "out"), Connections(), "test")


def take(watcher):
    seen, _ = watcher.look()
    if seen:
        watcher.mark_handled(seen)
    return seen and seen.number


def test_each_state_is_new_once(drop):
    watcher, file = watch(drop), drop / "a.csv"
    numbers = [take(watcher)]
    for content in ("a\n1\n", "a\n1\n", "a\n2\n", "a\n1\n"):
        file.write_text(content)
        numbers += [take(watcher), take(watcher)]
    assert numbers == [None, 1, None, None, None, 2, None, 3, None]
    assert take(watch(drop, top_k=1)) == 4


def test_a_file_that_is_still_being_copied_waits(drop):
    (drop / "a.csv").write_text("a\n1\n")
    assert take(watch(drop, settle="1h")) is None


def test_a_silent_feed_raises_an_alert(drop):
    (drop / "a.csv").write_text("a\n1\n")
    os.utime(drop / "a.csv", (time.time() - 7200,) * 2)
    assert watch(drop, max_age="3h").look()[1] is None
    time.sleep(0.02)
    assert "no new data" in watch(drop, max_age="10ms").look()[1]


def test_an_unreadable_file_blocks_nothing(tmp_path, drop):
    (drop / "a.parquet").write_bytes(b"PAR1 cut short")
    pq.write_table(plant(100), drop / "b.parquet")
    manifest = publish(tmp_path, drop)
    assert manifest.source.rows == 100
    assert any("a.parquet" in warning for warning in manifest.warnings)


def held_back(tmp_path, rows, **training):
    run = start(tmp_path, plant(900)[:rows], time="time", target="off_spec", window="1d", training=training)
    manifest = prepare.publish(run.attempt)
    return claim_training(Run(run.attempt), manifest, "trainer")


def test_training_waits_for_new_labelled_rows_though_the_window_slides(tmp_path):
    reasons = [held_back(tmp_path, rows, min_new_rows=100) for rows in (500, 500, 560, 610)]
    assert reasons == [None, None, "there are 60 new labelled rows, and training.min_new_rows is 100", None]


def test_training_waits_for_its_interval(tmp_path):
    assert held_back(tmp_path, 500, min_interval="1h") is None
    assert "min_interval" in held_back(tmp_path, 600, min_interval="1h")


def test_retention_leaves_the_newest_run_whole_and_nothing_else(tmp_path):
    publish(tmp_path, {"a": [0, 1]})
    compared = publish(tmp_path, {"a": [1, 2]})
    abandoned = start(tmp_path, {"a": [3, 4]}, "materialize")
    newest = publish(tmp_path, {"a": [5, 6]})
    out, now = tmp_path / "out", datetime.now(UTC)

    prune(abandoned.root, timedelta(0), now)
    assert {folder.name for folder in (out / "runs").iterdir()} == {compared.key, abandoned.key, newest.key}
    assert len(list(out.rglob("subset-*"))) == 3  # the unfinished attempt may still be running

    prune(abandoned.root, timedelta(days=7), now + timedelta(days=8))
    assert [folder.name for folder in (out / "attempts").iterdir()] == [newest.attempt]
    assert {str(file.relative_to(out)) for file in out.rglob("*.parquet")} == {file.path for file in newest.files}
    assert salvage.load(out)["a"].tolist() == [5, 6]


def test_verify_names_what_changed_and_load_refuses_it(tmp_path):
    manifest, out = publish(tmp_path, {"a": [1, 2]}), tmp_path / "out"
    assert verify_output(Connections().locate(out)) == (2, [])
    subset, part = (file.path for file in manifest.files)
    (out / subset).write_bytes((out / subset).read_bytes().replace(b"_row", b"_raw"))
    (out / part).unlink()
    assert verify_output(Connections().locate(out))[1] == [f"{subset} has changed", f"{part} is missing"]
    with pytest.raises(salvage.InputError, match="has changed"):
        salvage.load(out)


def test_a_run_that_is_published_during_verify_is_no_fault(tmp_path, monkeypatch):
    def list_and_then_publish(root):
        runs = published_runs(root)
        publish(tmp_path, {"a": [3, 4]})
        return runs

    publish(tmp_path, {"a": [1, 2]})
    monkeypatch.setattr("salvage.pipeline.verifying.published_runs", list_and_then_publish)
    assert verify_output(Connections().locate(tmp_path / "out"))[1] == []


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(salvage.InputError, match=r"manifest.json: it has format 99.*upgrade"):
        salvage.load(tmp_path)


def test_a_source_without_files_is_logged(drop, caplog):
    assert watch(drop / "mistyped").look() == (None, None)
    assert "mistyped" in caplog.text


def test_retention_keeps_the_run_of_a_promoted_model(tmp_path):
    learnt = publish(tmp_path, plant(300), target="off_spec", top_k=1)
    attempt = train.start(root := Connections().locate(tmp_path / "out"))
    train.plan(attempt)
    train.compare(attempt)
    assert train.promote(attempt).outcome == "promoted"
    publish(tmp_path, {"a": [1, 2]})
    newest = publish(tmp_path, {"a": [3, 4]})
    prune(root, timedelta(days=7), datetime.now(UTC) + timedelta(days=8))
    assert [run.key for run in published_runs(root)] == [learnt.key, newest.key]
    assert verify_output(root)[1] == []
    assert len(salvage.load_model(root).score(plant(5))) == 5
