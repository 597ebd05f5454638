import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import salvage
from salvage.errors import InputError, SalvageError
from salvage.pipeline import prepare, sharing
from salvage.pipeline.run import Run
from salvage.sample import plant
from salvage.store.manifest import Manifest
from tests.prepared import PLANT_ROLES, publish, start

_ = None


def read(tmp_path, subset):
    return pq.read_table(tmp_path / "out" / subset.path)


def shapes(manifest):
    return [(len(subset.columns), subset.rows) for subset in manifest.subsets]


def test_the_covid_table_gives_the_papers_three(tmp_path, shared):
    manifest = publish(tmp_path, shared / "data/files/covid_einstein.xlsx")
    assert shapes(manifest) == [(6, 5644), (23, 1352), (37, 362)]
    # One of the gaps is a stray word among the numbers of `Urine - pH`.
    assert (manifest.source.rows, manifest.source.columns, manifest.source.missing_cells) == (5644, 111, 551_683)
    assert all(subset.proved for subset in manifest.subsets)
    assert list(manifest.seconds) == ["ingest", "profile", "guard", "maximize", "materialize", "report"]


def test_subsets_are_rows_of_the_source_unchanged(tmp_path, plant_file):
    source = pq.read_table(plant_file)
    manifest = publish(tmp_path, plant_file, **PLANT_ROLES)
    features = source.drop(list(PLANT_ROLES.values())).to_pandas().notna()
    for subset in manifest.subsets:
        written = read(tmp_path, subset)
        rows = np.flatnonzero(features[subset.columns].all(axis=1))
        assert written["_row"].to_pylist() == rows.tolist()
        assert written.drop(["_row", "_confidence"]) == source.select(written.column_names[:-2]).take(rows)
        assert np.allclose(written["_confidence"], 100 * features.mean(axis=1)[rows])


def test_nan_and_infinity_enter_no_subset(tmp_path):
    manifest = publish(tmp_path, {"a": [1, np.nan, _, np.inf], "b": [1, 2, 3, 4]})
    assert manifest.source.missing_cells == 3
    assert read(tmp_path, manifest.subsets[1]).to_pydict() == {"a": [1], "b": [1], "_row": [0], "_confidence": [100]}


def test_status_words_are_missing_in_every_stage(tmp_path):
    manifest = publish(tmp_path, {"flow": ["1.2", "", "Bad"]})
    assert manifest.source.missing_cells == 2
    assert read(tmp_path, manifest.subsets[0])["flow"].to_pylist() == [1.2]


def test_ids_and_integers_with_gaps_come_back_unchanged(tmp_path):
    (tmp_path / "a.csv").write_text("code,serial,count\n007,9007199254740993,1\n008,,2\n009,5,\n")
    publish(tmp_path, tmp_path / "a.csv", id="serial", require="count")
    frame = salvage.load(tmp_path / "out")
    assert frame["code"].tolist() == ["007", "008"]
    assert (int(frame["serial"][0]), frame["serial"].isna()[1]) == (9007199254740993, True)
    assert frame["count"].dtype == "int64"


def test_a_full_table_is_one_subset(tmp_path):
    manifest = publish(tmp_path, {"a": [1, 2, 3], "b": [4, 5, 6]}, top_k=5)
    assert shapes(manifest) == [(2, 3)]
    assert salvage.load(tmp_path / "out")["_confidence"].tolist() == [100] * 3
    with pytest.raises(InputError, match="ranks are 1 to 1"):
        salvage.load(tmp_path / "out", rank=2)


def test_repeated_and_reserved_names_are_kept_apart(tmp_path):
    (tmp_path / "a.csv").write_text("t,t,_row\n1,2,30\n4,5,60\n")
    written = read(tmp_path, publish(tmp_path, tmp_path / "a.csv").subsets[0])
    assert list(written.to_pydict().values()) == [[1, 4], [2, 5], [30, 60], [0, 1], [100, 100]]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"a": pa.array([], pa.float64())}, {}, "no rows"),
        ({"a": pa.array([_, _], pa.float64())}, {}, "some feature has a value"),
        ({"a": [1, _], "b": [_, 2]}, {"min_columns": 2}, "min_columns.*near"),
        ({"flow": [1, 2]}, {"require": "flw"}, "nearest is 'flow'"),
        ({"a": [1, 2], "y": pa.array([_, _], pa.int8())}, {"target": "y"}, "'y' has no value"),
        ({"a": [1, 1], "y": [0, 1]}, {"target": "y"}, "constant"),
        ({"y": [0, 1]}, {"target": "y"}, "no features"),
    ],
)
def test_hopeless_input_fails_with_its_cause_on_record(tmp_path, columns, settings, message):
    with pytest.raises(SalvageError, match=message) as failure:
        publish(tmp_path, columns, **settings)
    (progress,) = tmp_path.rglob("progress.json")
    assert json.loads(progress.read_text())["stages"][-1]["error"] == str(failure.value)
    assert not list(tmp_path.rglob("manifest.json"))


def test_columns_of_any_type_are_carried_unchanged(tmp_path):
    columns = {
        "view": pa.array(["a", "b"], pa.string_view()),
        "category": pa.array(["a", "b"]).dictionary_encode(),
        "bytes": [b"\xff", b"a"],
        "struct": [{"a": 1}, {"a": 2}],
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "half": np.ones(2, np.float16),
        "no_time": [np.nan] * 2,
    }
    written = read(tmp_path, publish(tmp_path, columns, time="no_time").subsets[0])
    assert written.select(range(6)).to_pydict() == pa.table(columns).select(range(6)).to_pydict()


def test_every_record_is_strict_json(tmp_path):
    columns = {"dead": [np.nan] * 2, "time": [datetime(2026, 1, 1)] * 2, "huge": [1e308, -1e308], "list": [[1], [2]]}
    assert publish(tmp_path, columns).subsets[0].mean_confidence == 100
    for file in tmp_path.rglob("*.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)


def test_with_a_target_unlabelled_rows_and_constants_are_set_aside_and_classes_kept(tmp_path):
    y = ["rare"] * 4 + ["usual"] * 14 + [_] * 2
    sparse = {name: [_] * 4 + list(range(16)) for name in "bcd"}
    manifest = publish(tmp_path, {"a": range(20), "same": [1] * 20, **sparse, "y": y}, target="y")
    assert (manifest.set_aside, manifest.labelled_rows) == ({"constant": ["same"]}, 18)
    assert [(subset.columns, subset.rows) for subset in manifest.subsets] == [(["a"], 18)]


def test_held_out_targets_change_no_subset(tmp_path):
    table, settings = plant(1000), {"time": "time", "target": "off_spec", "min_class_rows": 5}
    first = publish(tmp_path, table, **settings)
    held_out = pq.read_table(tmp_path / "out" / first.held_out.file.path)["_row"].to_numpy()
    flipped = table["off_spec"].to_numpy().copy()
    flipped[held_out] ^= 1
    second = publish(tmp_path, table.drop(["off_spec"]).append_column("off_spec", [flipped]), **settings)
    assert [(s.columns, s.classes) for s in second.subsets] == [(s.columns, s.classes) for s in first.subsets]


def test_the_informative_subset_comes_beyond_top_k(tmp_path):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=2000)
    noise = {f"noise{i}": rng.normal(size=2000) for i in range(6)}
    table = noise | {"signal": pa.array(signal, mask=rng.random(2000) < 0.6), "y": signal > 0}
    manifest = publish(tmp_path, table, target="y", top_k=1)
    assert [(s.rank, s.label, "signal" in s.columns) for s in manifest.subsets] == [
        (1, "largest", False),
        (2, "informative", True),
    ]


def test_repeating_a_run_changes_nothing_and_the_mirror_follows_the_latest(tmp_path, plant_file):
    first = publish(tmp_path, plant_file, top_k=1)
    files = {file: file.stat().st_mtime_ns for file in (tmp_path / "out/runs").rglob("*.*")}
    late = start(tmp_path, plant_file, "report", top_k=3)
    second = publish(tmp_path, plant_file, top_k=2)
    prepare.publish(late.attempt)
    assert Manifest.of_run(late.root) == second
    assert publish(tmp_path, plant_file, top_k=1) == first
    assert Manifest.of_run(late.root) == first
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "out/runs" / first.key).iterdir()} == files


def test_a_backfill_reproduces_a_past_window_and_leaves_the_mirror(tmp_path):
    table, settings = plant(1000), {"time": "time", "window": timedelta(days=1)}
    past = publish(tmp_path, table[:600], **settings)
    newest = publish(tmp_path, table, **settings)
    backfill = publish(tmp_path, table, until=table["time"][599].as_py(), **settings)
    assert [read(tmp_path, subset) for subset in backfill.subsets] == [read(tmp_path, s) for s in past.subsets]
    assert json.loads((tmp_path / "out/manifest.json").read_text())["key"] == newest.key


def test_shards_give_the_same_result_whoever_does_them(tmp_path):
    pq.write_table(plant(1000), tmp_path / "plant.parquet", row_group_size=90)
    (whole_folder := tmp_path / "whole").mkdir()
    whole = start(whole_folder, tmp_path / "plant.parquet", **PLANT_ROLES)
    expected = prepare.publish(whole.attempt)
    run = start(tmp_path, tmp_path / "plant.parquet", cells_per_task=9000, **PLANT_ROLES)
    assert len(run.shards) == 4
    for job, stage in [("scan", "maximize"), ("write", "materialize"), ("read_back", "guard sub-sets")]:
        for shard in (3, 1, 1):  # one is retried, and two are left to the stage
            sharing.do_shard(run.attempt, job, shard)
        prepare.advance(run.attempt, stage)
    manifest = prepare.publish(run.attempt)
    assert (manifest.key, Run(run.attempt).profile) == (expected.key, whole.profile)
    assert [read(tmp_path, s) for s in manifest.subsets] == [read(whole_folder, s) for s in expected.subsets]
    assert salvage.load(tmp_path / "out").equals(salvage.load(whole_folder / "out"))
