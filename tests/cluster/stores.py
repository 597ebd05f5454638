"""Redis and SeaweedFS on 127.0.0.1, with the settings that deploy/configure.py writes for their containers."""

import os
import shutil
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from deploy.initialize import open_store
from scripts.local_airflow import PROJECT, background, free_port, wait_for

TOOLS = PROJECT / ".state/tools/bin"


def program(name):
    found = shutil.which(name) or shutil.which(name, path=TOOLS)
    return found or pytest.fail(f"{name} is not installed; .ci/install installs it", pytrace=False)


@contextmanager
def redis(secrets, folder, port):
    command = [program("redis-server"), secrets / "redis.conf", "--bind", "127.0.0.1", "--port", port, "--dir", folder]
    with background(command, folder / "redis.log") as process:
        wait_for(lambda: "Ready to accept" in (folder / "redis.log").read_text(), "Redis", 60)
        yield process


class ObjectStore:
    """`close` kills it. It can be started again on the same data and address."""

    def __init__(self, secrets, folder):
        self.secrets = secrets
        self.folder = folder
        self._running = ExitStack()
        servers = ("master", "volume", "filer", "s3")
        self.ports = {f"{server}.port{kind}": free_port() for server in servers for kind in ("", ".grpc")}
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"

    def start(self):
        self.folder.mkdir(exist_ok=True)
        options = self.ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": self.secrets / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        self.process = self._running.enter_context(background(command, self.folder / "weed.log", cwd=self.folder))
        self._running.callback(self.process.kill)  # asked to stop, it would take 20 s
        wait_for(self._answers, "the object store", 120)

    def close(self):
        self._running.close()
        for name, port in self.ports.items():  # it has no option for where these go
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def open(self, **options):
        return open_store(self.secrets, **options)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "weed.log").read_text()
        with suppress(httpx.TransportError, OSError):
            httpx.get(f"{self.url}/healthz", trust_env=False).raise_for_status()
            # That says yes before the store can write.
            store = self.open(skip_instance_cache=True)
            store.makedirs("probe", exist_ok=True)
            store.pipe_file("probe/probe", b"probe")
            return True
        return False


@contextmanager
def object_store(secrets, folder):
    """Not yet started. Meanwhile no S3 client of this process or its children can go anywhere else."""
    store = ObjectStore(secrets, folder)
    with pytest.MonkeyPatch.context() as patch, closing(store):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", store.url)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        yield store
