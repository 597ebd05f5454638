"""Fresh environments outside the checkout, at both ends of what pyproject.toml claims."""

import json
import shutil
import subprocess
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scripts.local_airflow import PROJECT
from tests.packaging.environment import Environment, check_dags, uv

pytestmark = pytest.mark.server
PACKAGE = "airflow-provider-salvage"
OLDEST_PYTHON = "python3.11"
NEWEST_PYTHON = "python3.14"
# An old Airflow does not start with today's releases of its own dependencies, so it gets those of its day.
OLDEST_AIRFLOW = "3.1.1"
ITS_DAY = "2025-11-01"


def listed(airflow, *command):
    return json.loads(airflow.cli(*command, "--output", "json").splitlines()[-1])


def check_registered_once(airflow, providers):
    assert [plugin["name"] for plugin in listed(airflow, "plugins")].count("salvage") == 1
    assert [provider["package_name"] for provider in listed(airflow, "providers", "list")].count(PACKAGE) == providers
    assert airflow.api("GET", "plugins/importErrors")["import_errors"] == []
    assert airflow.api("GET", "importErrors")["import_errors"] == []


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """The wheel, with the lowest release of each dependency that the oldest Airflow does not bring."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == ">=3.11,<3.15", "test the Pythons that are claimed"
    assert f"apache-airflow>={OLDEST_AIRFLOW}" in project["dependencies"], "test the Airflow that is claimed"
    folder = tmp_path_factory.mktemp("oldest")
    environment = Environment(folder, OLDEST_PYTHON)
    # structlog 25.5 came out the same week, and dropped a name that this Airflow imports.
    environment.install(f"apache-airflow=={OLDEST_AIRFLOW}", "structlog<25.5", "--exclude-newer", ITS_DAY)
    environment.install("--resolution", "lowest-direct", "--requirements", PROJECT / "pyproject.toml")
    uv("build", "--out-dir", folder, PROJECT)
    environment.install(*folder.glob("*.whl"))
    yield environment
    shutil.rmtree(environment.venv)


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    """The newest release of each dependency, without Salvage."""
    environment = Environment(tmp_path_factory.mktemp("newest"), NEWEST_PYTHON)
    environment.install("pip", "--requirements", PROJECT / "pyproject.toml")
    yield environment
    shutil.rmtree(environment.venv)


@pytest.fixture
def from_git(newest):
    """The last commit, installed by pip."""
    newest.run("pip", "install", f"git+{PROJECT.as_uri()}")
    yield newest
    newest.run("pip", "uninstall", "--yes", PACKAGE)


def test_the_wheel_on_the_oldest_of_everything(oldest, tmp_path):
    with oldest.airflow(tmp_path, mounted=False).running("scheduler") as airflow:
        check_registered_once(airflow, providers=1)
        check_dags(airflow)


def test_an_approval_can_time_out_on_the_oldest_of_everything(oldest, tmp_path):
    code = """
from datetime import timedelta
from salvage.airflow.training import ApproveModelOperator
print(ApproveModelOperator(task_id="approve", run={}, response_timeout=timedelta(days=3)).response_timeout)
"""
    assert "3 days" in oldest.run("python", "-c", code, AIRFLOW_HOME=tmp_path)


def test_a_read_only_install_without_a_home(oldest, tmp_path):
    """The search is large enough to be compiled, with nowhere to keep the result."""
    rng = np.random.default_rng(0)
    columns = {f"s{n}": pa.array(rng.random(20_000), mask=rng.random(20_000) < 0.03) for n in range(30)}
    pq.write_table(pa.table(columns), tmp_path / "scattered.parquet")
    mount = 'mount --bind -o ro "$HOME" "$HOME" && ! touch "$HOME/probe" && exec "$@"'
    read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*read_only[:3], "true"]).returncode:
        pytest.skip("this system allows no user namespaces, in which to mount a folder read-only")
    command = ["salvage", "run", tmp_path / "scattered.parquet", "--out", tmp_path / "out"]
    assert "numba" in oldest.run(*read_only, *command, HOME=oldest.venv, PYTHONPROFILEIMPORTTIME="1")
    assert json.loads((tmp_path / "out/manifest.json").read_text())["subsets"][0]["proved"]


def test_mounted_and_not_installed_on_the_newest_of_everything(newest, tmp_path):
    assert PACKAGE not in newest.run("pip", "list")
    with newest.airflow(tmp_path, mounted=True).running("scheduler") as airflow:
        check_registered_once(airflow, providers=0)
        check_dags(airflow)


def test_installed_from_git_and_mounted_too(from_git, tmp_path):
    with from_git.airflow(tmp_path, mounted=True).running() as airflow:
        check_registered_once(airflow, providers=1)
    from_git.run("salvage", "run", tmp_path / "include/datasets/plant.yaml", "--out", "out")
    assert "as they were published" in from_git.run("salvage", "verify", "out")
    assert "pump_vibration" in (from_git.folder / "out/report.html").read_text()
