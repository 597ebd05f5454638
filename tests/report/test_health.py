"""A problem opens when its cause appears, stays open while it lasts, and closes by itself."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner

import salvage
from salvage.cli import app
from salvage.core.storage import Connections
from salvage.pipeline import health, prepare
from salvage.store.attempt import Attempt, Progress, StageStatus
from salvage.store.status import Status

DAY = 48


class Mill:
    """A folder of daily files, and its Dataset."""

    def __init__(self, folder):
        self.drop = folder / "drop"
        self.drop.mkdir()
        self.file = folder / "mill.yaml"
        self.root = Connections().locate(folder / "out")
        self.configure()

    def configure(self, **settings):
        defaults = {"source": "drop", "output": "out", "time": "time", "settle": "0s", "top_k": 1}
        self.file.write_text(yaml.safe_dump(defaults | settings))

    def deliver(self, day, empty=(), name=None):
        rows = range(day * DAY, (day + 1) * DAY)
        columns = {"time": [datetime(2026, 1, 1) + timedelta(minutes=30 * row) for row in rows]}
        for step, sensor in enumerate(["flow", "level", "speed"], 2):
            columns[sensor] = pa.array([None if sensor in empty else row * step % 17 + 0.5 for row in rows], "float64")
        pq.write_table(pa.table(columns), self.drop / (name or f"{day}.parquet"))

    def run(self, **settings):
        with suppress(salvage.SalvageError):
            salvage.prepare(self.file, **settings)

    def start(self, **arguments):
        return Attempt.start(self.root, "prepare", salvage.Dataset.of(self.file), **arguments)

    def problems(self):
        return salvage.status(self.file)

    def keys(self):
        return [problem.key for problem in self.problems()]

    def stored(self):
        return Status.stored(self.root).at(datetime.now(UTC))


@pytest.fixture
def mill(tmp_path):
    mill = Mill(tmp_path)
    mill.deliver(0)
    return mill


def test_a_cut_off_file_is_open_from_the_first_run_that_skipped_it_until_it_is_mended(mill):
    (mill.drop / "1.parquet").write_bytes(b"PAR1 cut short")
    mill.run()
    (first,) = mill.problems()
    assert (first.kind, first.severity) == ("skipped_file", "error")
    assert "1.parquet" in first.cause
    mill.deliver(2)
    mill.run()
    assert [(problem.key, problem.since) for problem in mill.stored().problems] == [(first.key, first.since)]
    mill.deliver(1)
    mill.run()
    assert mill.stored().problems == []


def test_a_silent_feed_opens_at_its_deadline_without_another_look(mill):
    mill.configure(max_age="1h")
    assert mill.problems() == []
    (problem,) = Status.stored(mill.root).at(datetime.now(UTC) + timedelta(minutes=61)).problems
    assert problem.kind == "silent_feed"
    assert "max_age is 1h" in problem.cause


def test_a_silent_feed_closes_with_new_data(mill):
    mill.configure(max_age="10ms")
    mill.problems()
    time.sleep(0.02)
    assert [problem.kind for problem in mill.problems()] == ["silent_feed"]
    mill.configure(max_age="1h")
    mill.deliver(1)
    assert mill.problems() == []


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"sorce": "drop"}, "invalid_dataset", "nearest is 'source'"),
        ({"source": "dorp/*.parquet"}, "no_files", "dorp"),
        ({"name": "other"}, "shared_output", "belongs to the Dataset 'mill'"),
    ],
)
def test_a_wrong_dataset_file(mill, settings, kind, words):
    mill.run()
    mill.configure(**settings)
    (problem,) = mill.problems()
    assert problem.kind == kind
    assert words in problem.cause
    mill.configure()
    assert mill.problems() == []


@pytest.mark.parametrize("name", [None, "overwritten.parquet"])
def test_a_sensor_is_named_until_it_returns(mill, name):
    (mill.drop / "0.parquet").unlink()
    named = []
    for day, empty in enumerate([(), ["level"], ["level"], ["level"], ()]):
        mill.deliver(day, empty, name)
        mill.run()
        named.append([(problem.subject, problem.since) for problem in mill.stored().problems])
    assert named[0] == named[4] == []
    assert named[1] == named[2] == named[3]
    assert [subject for subject, _ in named[1]] == ["level"]


def test_the_line_that_a_dead_sensor_offers_closes_it(mill):
    mill.deliver(1, ["level"])
    mill.run()
    mill.configure(**yaml.safe_load(mill.problems()[0].setting))
    assert mill.problems() == []


def test_a_renamed_sensor_is_offered_its_alias_without_any_model(mill):
    mill.deliver(1)
    renamed = pq.read_table(mill.drop / "1.parquet").rename_columns({"level": "LI_7", "speed": "speed_pv"})
    pq.write_table(renamed.append_column("levels", pa.array(range(1000, 1000 + DAY))), mill.drop / "1.parquet")
    mill.run()
    columns = {}
    for problem in mill.problems():
        columns |= yaml.safe_load(problem.setting)["columns"]
    assert columns == {"level": {"aliases": ["LI_7"]}, "speed": {"aliases": ["speed_pv"]}}
    mill.configure(columns=columns)
    mill.run()
    assert mill.problems() == []


def test_a_failure_stays_open_while_the_dataset_runs_again(mill):
    mill.configure(guards={"min_rows": 2 * DAY})
    mill.run()
    (failure,) = mill.problems()
    assert failure.kind == "failed_guard"
    mill.deliver(1)
    attempt = mill.start()
    prepare.ingest(attempt, Connections())
    assert mill.problems() == [failure]
    prepare.publish(attempt)
    assert mill.problems() == []


def test_a_failure_stays_open_while_its_cleared_task_runs_again(mill):
    attempt = mill.start()
    with suppress(OSError), attempt.stage("ingest"):
        raise OSError(28, "full")
    assert "No space left" in mill.problems()[0].cause
    prepare.ingest(attempt, Connections())
    assert mill.keys() == ["failed_run:prepare"]
    assert mill.stored().last_run("prepare").state.label == "Running"
    prepare.publish(attempt)
    assert mill.keys() == []


def test_a_killed_run_is_a_problem_once_its_dag_run_has_ended(mill):
    attempt = mill.start(origin={"dag_id": "mill", "run_id": "1"})
    attempt.save(Progress(stages=[StageStatus(stage="ingest", state="running")]))
    assert mill.keys() == []
    health.check(attempt.dataset, mill.root, Connections(), has_ended=lambda attempt, origin: True)
    assert "killed" in mill.problems()[0].cause


def test_backfills_and_narrowed_runs_change_neither_health_nor_figures(mill):
    mill.deliver(1)
    mill.run()
    newest = mill.stored().last_run("prepare")
    mill.run(until="2026-01-01T12:00")
    narrowed = mill.start(is_narrowed=True)
    with suppress(salvage.InputError), narrowed.stage("ingest"):
        raise salvage.InputError("there is no such file")
    assert mill.problems() == []
    assert len(mill.stored().runs) == 3
    assert mill.stored().last_run("prepare") == newest


def test_a_damaged_record_is_a_problem_and_a_damaged_status_is_not(mill):
    mill.run()
    Status.location(mill.root).replace(b"{")
    assert mill.problems() == []
    (Attempt.newest_first(mill.root)[0].folder / "profile.json").replace(b"{")
    assert mill.keys() == ["damaged_record:"]


def test_the_command_gives_the_same_list_and_an_exit_code(mill):
    mill.run()
    healthy = CliRunner().invoke(app, ["status", str(mill.file)])
    assert healthy.exit_code == 0
    assert "mill: no open problem" in healthy.stdout
    mill.deliver(1, ["flow"])
    mill.run()
    for given in mill.file, mill.root:
        done = CliRunner().invoke(app, ["status", str(given), "--json"])
        assert done.exit_code == 1
        assert json.loads(done.stdout)["problems"] == [problem.model_dump(mode="json") for problem in mill.problems()]
