"""No Docker engine is needed: Compose itself reads the file. tests/cluster runs the same topology as processes."""

import configparser
import json
import os
import subprocess

import pytest

from deploy.configure import configure
from salvage.dataset import Dataset
from scripts.local_airflow import PROJECT
from tests.cluster.stores import program


def compose_services(**variables):
    command = [program("docker-compose"), "config", "--format", "json"]
    env = {name: value for name, value in os.environ.items() if name not in ("PORT", "S3_PORT", "BASE_URL")}
    return json.loads(subprocess.check_output(command, cwd=PROJECT, env=env | variables))["services"]


@pytest.mark.server
def test_compose_file():
    services = compose_services()
    ports = {name: [(p["host_ip"], p["published"]) for p in s["ports"]] for name, s in services.items() if "ports" in s}
    assert ports == {"api-server": [("127.0.0.1", "8080")], "s3": [("127.0.0.1", "8333")]}
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"configure", "initialize"}
    assert services["worker"]["deploy"]["replicas"] == 2
    assert all(volume["read_only"] for volume in services["worker"]["volumes"])
    for volume in services["worker"]["volumes"]:
        assert volume["type"] == "volume" or os.path.isdir(volume["source"])


@pytest.mark.server
@pytest.mark.parametrize(
    ("variables", "address"),
    [({"PORT": "8081"}, "http://127.0.0.1:8081"), ({"BASE_URL": "https://plant.example"}, "https://plant.example")],
)
def test_the_login_address_follows_the_port_or_the_reverse_proxy(variables, address):
    assert compose_services(**variables)["api-server"]["environment"]["AIRFLOW__API__BASE_URL"] == address


def secrets_in(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if not file.suffix}


def test_secrets_are_drawn_at_the_first_start_and_then_kept(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        configure(tmp_path / name)
    first = secrets_in(tmp_path / "a")
    assert len({*first.values(), *secrets_in(tmp_path / "b").values()}) == 2 * len(first) == 16
    configure(tmp_path / "a")
    assert secrets_in(tmp_path / "a") == first
    settings = configparser.ConfigParser()
    settings.read(tmp_path / "a/airflow.cfg")
    assert f":{first['postgres-password']}@postgres:5432/" in settings["database"]["sql_alchemy_conn"]


def test_the_deployed_dataset_is_valid():
    assert Dataset.from_yaml(PROJECT / "deploy/datasets/plant.yaml").conn_id == "s3"
