"""What publishing and retention cost and keep after many runs."""

import itertools
import os
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from fsspec.implementations.local import LocalFileSystem

import salvage
from salvage.core.storage import Connections
from salvage.pipeline import health, retention
from salvage.pipeline.health.records import RUNS_PER_KIND
from salvage.pipeline.verifying import verify_output
from salvage.store.attempt import Attempt
from salvage.store.ledger import Ledger
from salvage.store.publishing import published_runs
from salvage.store.status import Status
from salvage.store.sweep import Sweep
from tests.pipeline.history import add_hourly_runs, publish
from tests.prepared import start

VALUES = itertools.count()


def ready(folder, **settings):
    return start(folder, {"a": [0, next(VALUES) + 1]}, "report", **settings).attempt


def history(folder, runs, **settings):
    folder.mkdir(exist_ok=True)
    first = ready(folder, **settings)
    publish(first)
    add_hourly_runs(first.root, range(1, runs))
    health.refresh(first.root)
    return first.root


@pytest.fixture
def calls(monkeypatch):
    """How often each kind of request is made of the storage."""
    counts = Counter()

    def counting(name):
        method = getattr(LocalFileSystem, name)
        return lambda *arguments, **options: counts.update([name]) or method(*arguments, **options)

    for name in "cat_file", "pipe_file", "ls", "find", "rm_file":
        monkeypatch.setattr(LocalFileSystem, name, counting(name))
    return counts


def test_a_publish_makes_as_many_requests_after_many_runs_as_after_few(tmp_path, calls):
    counts = []
    for runs in 40, 240:
        history(tmp_path / str(runs), runs, retention="30d")
        attempt = ready(tmp_path / str(runs), retention="30d")
        calls.clear()
        publish(attempt)
        counts.append(dict(calls))
    assert counts[0] == counts[1]


def test_a_sweep_waits_for_its_turn_and_reads_two_files_of_each_run(tmp_path, calls):
    root = history(tmp_path, 100)
    now = datetime.now(UTC) + timedelta(minutes=30)
    for hours, runs in (0, 80), (3, 80), (4, 76):
        calls.clear()
        retention.prune(root, timedelta(hours=80), now + timedelta(hours=hours))
        assert calls["cat_file"] < 2 * 100 + 20
        assert len(published_runs(root)) == len(Attempt.newest_first(root)) == runs
    assert verify_output(root)[1] == []


@pytest.mark.parametrize("record", [b"{", Sweep(ended=datetime(2999, 1, 1, tzinfo=UTC)).to_bytes()])
def test_a_wrong_record_of_the_last_sweep_holds_up_none(tmp_path, record):
    root = history(tmp_path, 3)
    Sweep.location(root).replace(record)
    retention.prune(root, timedelta(minutes=30))
    assert len(published_runs(root)) == 1


def test_an_old_run_that_is_taken_up_during_a_sweep_stays(tmp_path, monkeypatch):
    old = publish(start(tmp_path, {"a": [-1, -2]}, "report").attempt)
    root = history(tmp_path, 1)
    run_keys = retention.run_keys

    def list_while_the_old_data_returns(root):
        assert start(tmp_path, {"a": [-1, -2]}).published() == old
        return run_keys(root)

    monkeypatch.setattr(retention, "run_keys", list_while_the_old_data_returns)
    retention.prune(root, timedelta(0))
    assert salvage.load(root, run=old.key)["a"].tolist() == [-1, -2]


def test_the_status_after_a_publish_is_that_of_a_full_look(tmp_path):
    root = history(tmp_path, 2 * RUNS_PER_KIND)
    for settings, runs in ({}, RUNS_PER_KIND), ({"retention": "270min"}, 10):
        Attempt.start(root, "score", health.last_settings(root))  # it tells the status nothing
        publish(ready(tmp_path, **settings))
        assert Status.stored(root).runs == health.refresh(root).runs
        assert len(Status.stored(root).runs) >= runs - 1


@pytest.mark.parametrize(
    ("preparing", "scoring", "runs"), [("90min", "90min", 2), ("90min", "150min", 3), (None, "1h", 4), ("1h", None, 4)]
)
def test_scoring_removes_only_what_both_datasets_would(tmp_path, preparing, scoring, runs):
    root = history(tmp_path, 4, retention=preparing)
    Sweep.location(root).remove()
    retention.prune_after_scoring(Attempt.start(root, "score", health.last_settings(root).updated(retention=scoring)))
    assert len(published_runs(root)) == runs


def test_the_drafts_of_killed_writers_go_after_a_day(tmp_path):
    root = history(tmp_path, 1)
    names = [
        "scores/batches/.0123456789ab.draft",
        "state/.0123456789ab.draft",
        "state/mine.draft",
        ".ba9876543210.draft",
    ]
    for name in names:
        (root / name).replace(b"{")
    for name in names[:3]:
        os.utime((root / name).path, (0, 0))
    retention.prune(root, timedelta(0))
    assert [name for name in names if (root / name).read()] == names[2:]


@pytest.mark.parametrize("hint", [None, b"", b"00000001.json", b"00000099.json", b"\xff"])
def test_a_ledger_finds_its_last_entry_whatever_its_hint_says(tmp_path, hint):
    ledger = Ledger(Connections().locate(tmp_path), Sweep)
    for number in 1, 50, 51:
        ledger.add(number, Sweep(ended=datetime.now(UTC)))
    assert (tmp_path / "recent").read_text() == "00000050.json"
    if hint is not None:
        (tmp_path / "recent").write_bytes(hint)
    assert ledger.last() == 51
