"""A real Airflow for this checkout, on 127.0.0.1. The demo, `make ui` and the server tests all start it from here."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx

PROJECT = Path(__file__).parents[1]
# Without this flag these would serve logs on every interface.
_FLAGS = {name: ["--skip-serve-logs"] for name in ("scheduler", "triggerer")}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what: str, seconds: float = 600, every: float = 1):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(every)
    return found


@contextmanager
def background(command: list, log: Path, env: dict | None = None, cwd: Path | None = None):
    """Run a server, and end it with all its children on the way out."""
    with log.open("ab") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=env, cwd=cwd, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(8)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class LocalAirflow:
    """Its state lives in `home`. `settings` are further options, such as `core__dags_folder`."""

    def __init__(self, home: Path, port: int | None = None, prefix: str = "", **settings: object) -> None:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.home = home.absolute()
        port = port or free_port()
        self.url = f"http://127.0.0.1:{port}{prefix}"
        self.login = {"username": "admin", "password": self._password()}
        defaults = {
            "core__dags_folder": PROJECT / "dags",
            "core__plugins_folder": PROJECT / "plugins",
            "core__load_examples": False,
            "core__parallelism": 2,
            "core__execution_api_server_url": f"{self.url}/execution/",
            "core__simple_auth_manager_users": "admin:admin",
            "core__simple_auth_manager_passwords_file": self.home / "passwords.json",
            "api__host": "127.0.0.1",
            "api__port": port,
            "api__base_url": self.url,
            "api__workers": 1,
            "scheduler__scheduler_idle_sleep_time": 0.3,
        }
        own = {f"AIRFLOW__{key.upper()}": str(value) for key, value in (defaults | settings).items()}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = inherited | own | {"AIRFLOW_HOME": str(self.home), "PATH": path}
        self._token = None
        # No connection is kept open, since the server closes idle ones under a request.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(base_url=self.url, timeout=120, trust_env=False, limits=limits)

    def _password(self) -> str:
        file = self.home / "passwords.json"
        if not file.exists():
            file.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
        return json.loads(file.read_text())["admin"]

    def cli(self, *arguments: object) -> str:
        done = subprocess.run(["airflow", *map(str, arguments)], env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"airflow {arguments[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def set_up(self) -> None:
        self.cli("db", "migrate")
        self.cli("dags", "reserialize")

    @contextmanager
    def running(self, *components: str):
        """Start the API server, then these: `scheduler`, `dag-processor`, `triggerer`."""
        with ExitStack() as stack:

            def start(name):
                command = ["airflow", name, *_FLAGS.get(name, [])]
                return stack.enter_context(background(command, self.home / f"{name}.log", self.env, self.home))

            server = start("api-server")
            wait_for(lambda: self._answers(server), "the API server", 300)
            self.processes = [server, *map(start, components)]
            yield self

    def _answers(self, server: subprocess.Popen) -> bool:
        if server.poll() is not None:
            raise RuntimeError(f"the API server stopped; see {self.home / 'api-server.log'}")
        with suppress(httpx.TransportError):
            return self._client.get("/api/v2/version").is_success
        return False

    @property
    def headers(self) -> dict[str, str]:
        """Those of a request by the admin."""
        self._token = self._token or self._client.post("/auth/token", json=self.login).json()["access_token"]
        return {"Authorization": f"Bearer {self._token}"}

    def api(self, method: str, path: str, body: dict | None = None, **query: object):
        headers = self.headers | {"Accept": "application/json"}

        def send():
            response = self._client.request(method, f"/api/v2/{path}", json=body, params=query, headers=headers)
            # SQLite takes one writer, so Airflow asks for a retry while the scheduler writes.
            return response.status_code != httpx.codes.SERVICE_UNAVAILABLE and response

        response = wait_for(send, f"{method} {path} to be taken", 60)
        if response.is_error:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text}")
        return response.json()

    def trigger(self, dag_id: str, **conf: object) -> str:
        return self.api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})["dag_run_id"]

    def runs(self, dag_id: str) -> list[dict]:
        """Oldest first."""
        return self.api("GET", f"dags/{dag_id}/dagRuns", order_by="-id", limit=100)["dag_runs"][::-1]

    def tasks(self, dag_id: str, run_id: str) -> list[dict]:
        return self.api("GET", f"{_run_path(dag_id, run_id)}/taskInstances", limit=100)["task_instances"]

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value"):
        return self.api("GET", f"{_run_path(dag_id, run_id)}/taskInstances/{task_id}/xcomEntries/{key}")["value"]

    def finish(self, dag_id: str, run_id: str, seconds: float = 900, on_poll=lambda: None) -> str:
        """Wait for a run to end, and give its state."""

        def end_state():
            if any(process.poll() is not None for process in self.processes):
                raise RuntimeError(f"a part of Airflow stopped; see the logs in {self.home}")
            state = self.api("GET", _run_path(dag_id, run_id))["state"]
            on_poll()
            return state in ("success", "failed") and state

        return wait_for(end_state, f"{dag_id} to end", seconds)

    def errors(self, dag_id: str, run_id: str) -> list[str]:
        """Why the failed tasks of a run failed."""
        logs = sorted((self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}").rglob("*.log"))
        events = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
        return [detail["exc_value"] for event in events for detail in event.get("error_detail", [])[:1]]


def _run_path(dag_id: str, run_id: str) -> str:
    return f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"
