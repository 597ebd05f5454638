import json
import subprocess
import sys

import pytest


def salvage(*arguments, cwd=None):
    command = [sys.executable, "-m", "salvage.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def test_profile_as_json(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,-200\n,4\n5,6\n")
    profile = json.loads(salvage("profile", tmp_path / "a.csv", "--json", "--missing", "-200").stdout)
    assert (profile["rows"], profile["columns"], profile["missing_cells"]) == (3, 2, 2)


def test_names_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"[/red]\\u001b[2J": null, "b": 1}\n{"[/red]\\u001b[2J": 1, "b": 2}\n')
    assert "Most missing: [/red]?[2J (50.0%)" in salvage("profile", tmp_path / "a.jsonl").stdout


def test_run_then_verify(tmp_path, plant_file):
    done = salvage("run", "plant.parquet", "--out", "out", "--target", "off_spec", "--top-k", 1, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    first = json.loads((tmp_path / "out/manifest.json").read_text())["subsets"][0]
    assert f"1. {len(first['columns'])} × {first['rows']:,}" in done.stdout
    assert "<html" in (tmp_path / "out/report.html").read_text()
    assert salvage("verify", tmp_path / "out").returncode == 0
    (tmp_path / "out" / first["path"]).unlink()
    checked = salvage("verify", tmp_path / "out")
    assert (checked.returncode, f"{first['path']} is missing" in checked.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile", "absent.csv"], "absent.csv"),
        (["run", "plant.parquet", "--out", "out", "--target", "offspec"], "nearest is 'off_spec'"),
        (["run", "plant.parquet"], "--out"),
        (["run", "plant.parquet", "--out", "plant.parquet"], "plant.parquet"),
        (["profile", "plant.parquet", "--set", "dayfirst: true"], "nearest is 'day_first'"),
    ],
)
def test_bad_input_gives_one_message(tmp_path, plant_file, arguments, message):
    done = salvage(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_sub_sets_of_labelled_rows_are_not_set_beside_deleting_from_all_rows(tmp_path):
    (tmp_path / "lab.csv").write_text("a,b,y\n1,2,0.5\n2,5,\n3,1,\n4,7,1.5\n5,3,2.5\n")
    printed = salvage("run", "lab.csv", "--out", "out", "--target", "y", cwd=tmp_path).stdout
    assert "Set aside 2 rows without a target" in printed
    assert "Deleting" not in printed


def test_the_time_of_a_long_source_is_no_feature(tmp_path):
    readings = [
        f'"{tag}";"2026-01-01 00:0{at}:00";{at};{int(at != len(tag))};1' for at in range(5) for tag in ("a", "bb")
    ]
    (tmp_path / "log.csv").write_text("\n".join(["VarName;TimeString;VarValue;Validity;Time_ms", *readings]))
    printed = salvage("run", "log.csv", "--out", "out", cwd=tmp_path).stdout
    assert json.loads((tmp_path / "out/manifest.json").read_text())["features"] == ["a", "bb"]
    assert "Taken as missing: bad quality (2) in a, bb" in printed
    assert "Published before" in salvage("run", "log.csv", "--out", "out", cwd=tmp_path).stdout
    assert "Deleting incomplete columns would leave nothing" in salvage("profile", tmp_path / "log.csv").stdout


@pytest.mark.parametrize("source", [".", "*.parquet"])
def test_the_folder_of_the_source_is_refused_as_output_and_left_alone(tmp_path, plant_file, source):
    assert "somewhere else" in salvage("run", source, "--out", ".", cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == [plant_file]
