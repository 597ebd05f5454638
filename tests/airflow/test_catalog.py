"""Where Dataset files are found, and the names and schedules that they may have."""

import re
import shutil

import pytest

from salvage.airflow.ids import safe_id
from scripts.local_airflow import PROJECT


def parse(folder):
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(folder)
    assert bag.import_errors == {}
    return bag.dags


@pytest.mark.parametrize(
    ("dags", "include"),
    [("dags", "include"), ("dags", "dags/include"), ("dags/plant/line", "include"), (".", "include")],
)
def test_the_dags_of_a_bundle_find_its_datasets(airflow, tmp_path, dags, include):
    shutil.copytree(PROJECT / "dags", tmp_path / dags, dirs_exist_ok=True)
    (tmp_path / include / "datasets").mkdir(parents=True)
    (tmp_path / include / "datasets/kiln.yaml").write_text("source: kiln.csv")
    assert parse(tmp_path)["salvage_prepare"].params["dataset"] == "kiln"


def test_without_any_dataset_file_the_error_names_the_folder(airflow):
    from salvage.airflow.catalog import listed_dataset

    with pytest.raises(ValueError, match=f"no Dataset file in {airflow.home}/include/datasets"):
        listed_dataset("mill")


def test_any_name_gives_an_id_of_its_own_that_airflow_accepts():
    from airflow.configuration import conf

    ids = [safe_id(name) for name in ("Mühle", "Mähle", "M_hle", "line 1", "line_1", "炉", "窯", "a..b")]
    assert len(set(ids)) == len(ids)
    assert all(re.match(conf.get("scheduler", "allowed_run_id_pattern"), each) and ".." not in each for each in ids)


def test_odd_names_are_watched_and_a_bad_schedule_stops_only_its_own_dataset(airflow, plant_file):
    airflow.add_dataset("Mühle", source=plant_file, settle="0s")
    airflow.add_dataset("line 1", source=plant_file, schedule="0 * * * *")
    airflow.add_dataset("typo", source=plant_file, schedule="every hour")
    assert {"salvage_watch", f"salvage_watch_{safe_id('line 1')}"} <= set(parse(airflow.home / "dags"))
    run = airflow.dag("salvage_watch").test()
    assert [started.conf["dataset"] for started in airflow.runs("salvage_prepare")] == ["Mühle"]
    assert airflow.states(run)["alert"] == "failed"
