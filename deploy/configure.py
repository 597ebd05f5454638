"""Write the settings of every service into a folder. Secrets are drawn at the first start, and then kept."""

import base64
import configparser
import json
import secrets
import sys
from pathlib import Path

PROJECT = Path(__file__).absolute().parents[1]


def secret(folder: Path, name: str) -> str:
    file = folder / name
    if not file.exists():
        draft = file.with_suffix(".draft")  # a start that is cut short must not leave an empty password
        draft.write_text(secrets.token_hex(32))
        draft.rename(file)
    return file.read_text()


def configure(
    folder: Path, postgres: str = "postgres:5432", redis: str = "redis:6379", s3: str = "http://s3:8333"
) -> None:
    """The addresses are those by which Airflow reaches the stores."""
    key = secret(folder, "s3-access-key")
    key_secret = secret(folder, "s3-secret-key")
    credentials = [{"accessKey": key, "secretKey": key_secret}]
    identity = {"name": "salvage", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    extra = {"endpoint_url": s3, "region_name": "us-east-1"}
    connection = {"conn_type": "aws", "login": key, "password": key_secret, "extra": extra}
    (folder / "connections.json").write_text(json.dumps({"s3": connection}))
    (folder / "redis.conf").write_text(f"requirepass {secret(folder, 'redis-password')}\nappendonly yes\n")
    secret(folder, "admin-password")
    settings = configparser.ConfigParser()
    settings.read_dict(_airflow_settings(folder, postgres, redis))
    with (folder / "airflow.cfg").open("w") as file:
        settings.write(file)


def _airflow_settings(folder: Path, postgres: str, redis: str) -> dict[str, dict[str, object]]:
    database = f"postgresql+psycopg://airflow:{secret(folder, 'postgres-password')}@{postgres}/airflow"
    return {
        "core": {
            "executor": "CeleryExecutor",
            "auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "dags_folder": PROJECT / "dags",
            "load_examples": False,
            "execution_api_server_url": "http://api-server:8080/execution/",
            "fernet_key": base64.urlsafe_b64encode(bytes.fromhex(secret(folder, "fernet-key"))).decode(),
        },
        "database": {"sql_alchemy_conn": database},
        "celery": {
            "broker_url": f"redis://:{secret(folder, 'redis-password')}@{redis}/0",
            "result_backend": f"db+{database}",
            "worker_concurrency": 2,
        },
        "api": {"secret_key": secret(folder, "api-secret")},
        "api_auth": {"jwt_secret": secret(folder, "jwt-secret")},
        "logging": {"remote_logging": True, "remote_base_log_folder": "s3://salvage/logs", "remote_log_conn_id": "s3"},
        "salvage": {
            "datasets_folders": f"{PROJECT / 'include/datasets'},{PROJECT / 'deploy/datasets'}",
            "output_folder": "s3://salvage/output",
            "output_conn_id": "s3",
        },
    }


if __name__ == "__main__":
    configure(Path(sys.argv[1]))
