import shutil
import sqlite3
import tarfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import salvage
from salvage.core.storage import Connections
from salvage.pipeline import score
from salvage.store import score_log
from salvage.store.attempt import Attempt, Skipped
from salvage.store.keys import last_of_each, positions
from tests.scoring.mill import WEEK, failures, week


def test_a_second_machine_with_the_same_times_is_scored_once(mill):
    mill.score("machine=B/d.csv", week(0))
    batch = mill.score("machine=A/d.csv", week(0).assign(temp=week(1)["temp"]))
    assert (batch.rows, batch.rescored_rows) == (WEEK, 0)
    assert mill.scores()["machine"].tolist() == ["B"] * WEEK + ["A"] * WEEK


@pytest.mark.parametrize("is_first_kept", [True, False])
@pytest.mark.parametrize(("first_start", "rows"), [("01:00", 12), ("02:00", 6)])
def test_both_passes_of_the_repeated_autumn_hour_are_scored(mill, first_start, rows, is_first_kept):
    for number, start in enumerate([first_start, "02:00"]):
        times = pd.date_range(f"2026-10-25 {start}", periods=rows, freq="10min")
        batch = mill.score(f"{number}.csv", week(number)[:rows].assign(time=times), timezone="Europe/Berlin")
        assert (batch.rows, batch.rescored_rows) == (rows, 0)
        assert isinstance(mill.score(timezone="Europe/Berlin"), Skipped)
        if not is_first_kept:
            (mill.folder / f"live/{number}.csv").unlink()
    assert mill.scores()["time"].diff()[1:].unique().tolist() == [pd.Timedelta("10min")]


def test_the_window_keeps_no_row_from_being_scored(mill):
    mill.score("5.csv", week(5), window="14d")
    assert mill.score("stray.csv", week(6)[:1].assign(time=pd.Timestamp("2099-01-01")), window="14d").rows == 1
    assert "2099" in mill.warnings()["stray_times"]
    assert mill.score("6.csv", week(6), window="14d").rows == WEEK
    assert mill.score("late.csv", week(0), window="14d").rows == WEEK


def test_keys_keep_their_types_and_any_writer_takes_the_scores(mill):
    (mill.folder / "live").mkdir()
    week(0)[:2].assign(lot=[1001, 1002]).to_parquet(mill.folder / "live/0.parquet")
    mill.score(id="lot")
    (mill.folder / "live/0.parquet").unlink()
    mill.score("1.csv", week(1)[:2].assign(lot=["1003", "A4"], time=["2026-04-01", "2026-04-02"]), id="lot")
    scores = mill.scores()
    assert scores["lot"].tolist() == ["1001", "1002", "1003", "A4"]
    assert scores["time"].dtype == "datetime64[us]"
    with sqlite3.connect(":memory:") as database:
        scores.to_sql("scores", database)
        stored = pd.read_sql("select missing, _key from scores", database)
    assert stored.values.tolist() == scores[["missing", "_key"]].values.tolist()


def test_rows_are_scored_again_when_the_rest_of_their_sensors_arrives(mill):
    mill.score("0.csv", week(0))
    mill.score("1-hall.csv", week(1).drop(columns="temp"))
    batch = mill.score("1-oven.csv", week(1)[["time", "temp"]])
    assert (batch.rows, batch.rescored_rows, batch.review_rows, mill.problems()) == (WEEK, WEEK, 0, {})
    scores = mill.scores()
    assert scores["_batch"].tolist() == [1] * WEEK + [3] * WEEK
    assert scores["prediction"][WEEK:].to_numpy()[failures(1) == 1].mean() > 0.8
    assert len(mill.scores(replaced=True)) == 3 * WEEK
    assert len(mill.scores(after=1)) == WEEK
    assert isinstance(mill.score(), Skipped)


def test_an_open_grid_step_is_scored_again(mill):
    rows = week(0)[:6].assign(time=pd.date_range("2026-04-01", periods=6, freq="20min"))
    grid = {"grid": "1h", "aggregate": "mean"}
    assert mill.score("0.csv", rows[:4], **grid).rows == 2
    batch = mill.score("0.csv", rows, **grid)
    assert (batch.rows, batch.rescored_rows, len(mill.scores())) == (1, 1, 2)


def test_only_the_models_inputs_make_a_row_new_again(mill):
    rows = week(0)
    mill.score("0.csv", rows)
    assert isinstance(mill.score("0.csv", rows.assign(fail=failures(0), analyst="Ann")), Skipped)
    (mill.folder / "live/0.csv").unlink()
    rows.astype({"temp": "float32"}).to_parquet(mill.folder / "live/0.parquet")
    assert isinstance(mill.score(), Skipped)


def test_new_roles_leave_each_row_one_standing_score(mill):
    mill.score("0.csv", week(0).assign(lot=range(WEEK)))
    mill.score(id="lot")
    assert mill.scores()["_batch"].tolist() == [2] * WEEK


def test_a_killed_run_leaves_nothing_for_good(mill, monkeypatch):
    def kill(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(score_log.Ledger, "add", kill)
        with pytest.raises(KeyboardInterrupt):
            mill.score("0.csv", week(0))
    monkeypatch.setattr(score_log, "_WORK_LIFETIME", timedelta(0))
    mill.score()
    left = {file.relative_to(mill.root.path).as_posix() for file in Path(mill.root.path).glob("scores/**/*.*")}
    assert left == {"scores/batches/00000001.json", *(file.path for file in score_log.stored_files(mill.root))}


@pytest.mark.parametrize("seed", range(2))
def test_every_row_has_one_standing_score_whatever_arrives(mill, seed):
    """Files arrive in any order, grow, and are corrected. Each standing score is that of the row's last values."""
    random = np.random.default_rng(seed)
    files = {}
    for _ in range(8):
        name = f"line={random.choice(['A', 'B'])}/{random.integers(3)}.csv"
        before = files.get(name, week(0)[:0])
        rows = week(int(name[-5]))[: len(before) + random.integers(1, 20)].dropna(axis=1)
        rows.loc[random.random(len(rows)) < 0.3, "temp"] = np.nan
        files[name] = rows
        changed = (rows["temp"].isna()[: len(before)].to_numpy() != before["temp"].isna().to_numpy()).sum()
        batch = mill.score(name, rows[["time", "temp", "pressure"]])
        assert (batch.rows - batch.rescored_rows, batch.rescored_rows) == (len(rows) - len(before), changed)
    expected = pd.concat([rows.assign(line=name[5]) for name, rows in files.items()]).sort_values(["line", "time"])
    scores = mill.scores().sort_values(["line", "time"])
    assert scores[["line", "time"]].values.tolist() == expected[["line", "time"]].values.tolist()
    assert scores["missing"].str.contains("temp").tolist() == expected["temp"].isna().tolist()


def released(folder, case):
    """Return a Dataset that the release of format 1 has scored: 140 rows, in the files under `source`."""
    with tarfile.open(Path(__file__).parents[1] / "packaging/format-1-roles.tar.xz") as archive:
        archive.extractall(folder, [member for member in archive if member.name.startswith(f"{case}/")], filter="data")
    return salvage.Dataset.from_yaml(folder / case / "plant.yaml")


def carry_on(dataset):
    attempt = Attempt.start(Connections().locate(dataset.output), "score", dataset)
    score.plan(attempt, Connections())
    return score.publish(attempt)


def test_a_machine_added_after_format_1_is_not_taken_for_a_scored_one(tmp_path):
    dataset = released(tmp_path, "partitions")
    source = Path(dataset.source)
    shutil.copytree(source / "line=B", source / "line=0")
    assert carry_on(dataset).rows == 70
    assert set(salvage.load_scores(dataset.output, after=2)["line"]) == {"0"}
    assert not salvage.load_scores(dataset.output, after=2)["trained_on"].any()


@pytest.mark.parametrize("case", ["time-id-group", "partitions"])
def test_a_row_of_format_1_is_scored_again_once_it_changes(tmp_path, case):
    dataset = released(tmp_path, case)
    assert isinstance(carry_on(dataset), Skipped)
    file = next(Path(dataset.source).rglob("1.csv"))
    rows = pd.read_csv(file)
    rows.loc[0, "a"] = 0.123
    rows.to_csv(file, index=False)
    assert carry_on(dataset).rescored_rows == 1
    scores = salvage.load_scores(dataset.output)
    assert (len(scores), scores["trained_on"].iloc[-1]) == (140, True)


@pytest.mark.parametrize("case", ["no-roles", "partitions"])
def test_format_1_carries_on_after_retention_has_removed_its_attempts(tmp_path, case):
    dataset = released(tmp_path, case)
    shutil.rmtree(Path(dataset.output) / "attempts")
    shutil.copytree(Path(dataset.source).with_name("later"), dataset.source, dirs_exist_ok=True)
    assert carry_on(dataset).rows == 20
    assert len(salvage.load_scores(dataset.output)) == 160


@pytest.mark.parametrize("is_twin_kept", [True, False])
def test_a_machine_added_after_format_1_is_scored_though_no_attempt_is_left(tmp_path, is_twin_kept):
    dataset = released(tmp_path, "partitions")
    shutil.rmtree(Path(dataset.output) / "attempts")
    source = Path(dataset.source)
    (source / "line=0").mkdir()
    for file in (source / "line=B").iterdir():
        rows = pd.read_csv(file)
        rows[["a", "b", "c"]] = -rows[["a", "b", "c"]]
        rows.to_csv(source / "line=0" / file.name, index=False)
    if not is_twin_kept:
        shutil.rmtree(source / "line=B")
    carry_on(dataset)
    assert salvage.load_scores(dataset.output, after=2)["line"].tolist() == ["0"] * 70
    assert len(salvage.load_scores(dataset.output)) == 210


def test_rows_of_format_1_without_roles_are_known_though_some_cells_are_now_gaps(tmp_path):
    dataset = released(tmp_path, "no-roles")
    assert isinstance(carry_on(dataset.updated(columns={"a": {"range": [-1, 1]}})), Skipped)


@pytest.mark.parametrize("count", [0, 3, 200])
def test_looking_keys_up_agrees_with_lists(count):
    random = np.random.default_rng(count)
    known = random.integers(60, size=100).astype(np.uint64)
    keys = random.integers(80, size=count).astype(np.uint64)
    assert positions(keys, known).tolist() == [known.tolist().index(key) if key in known else -1 for key in keys]
    assert last_of_each(keys).tolist() == [key not in keys[at + 1 :] for at, key in enumerate(keys)]
