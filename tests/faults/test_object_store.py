"""The faults that are particular to S3, against a real SeaweedFS."""

import pytest
from aiobotocore.client import AioBaseClient
from s3fs import S3FileSystem

from deploy.configure import configure
from salvage.core.storage import Connections, Location, token
from salvage.errors import SalvageError
from tests.cluster.stores import object_store
from tests.faults.job import TASKS, Job, race

pytestmark = pytest.mark.cluster


class StoreConnections(Connections):
    def __init__(self, store):
        self.store = store

    def locate(self, url, conn_id=None):
        if not str(url).startswith("s3://"):
            return super().locate(url)
        # Each task has a client of its own, as in Airflow.
        fs = self.store.open(skip_instance_cache=True)
        return Location(fs, url.removeprefix("s3://"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    secrets = tmp_path_factory.mktemp("secrets")
    with object_store(secrets, tmp_path_factory.mktemp("s3")) as store:
        configure(secrets, s3=store.url)
        store.start()
        store.open().mkdir("salvage")
        yield store


@pytest.fixture
def job(history, store):
    job = Job.of(history.source, f"s3://salvage/{token()}", StoreConnections(store))
    job.root.fs.put(f"{history.output}/", job.root.path, recursive=True)
    return job


@pytest.mark.parametrize("trial", range(2))
def test_two_runs_at_once(history, job, trial):
    race(job, history)
    assert job.seen() == history.after


# For a task, how the name of the file ends at which the store dies, and whether it has stored the file by then.
MOMENTS = {
    "parse": [(".parquet", False)],
    "write": [(".parquet", False)],
    "publish": [("/manifest.json", False), ("/manifest.json", True)],
    "promote": [("/00000002.json", True)],
    "publish scores": [("/00000002.json", True)],
}


def kill_store_at(store, ending, is_stored):
    """The client's own method for every request, but the store dies just before or after it takes this file."""
    send = AioBaseClient._make_api_call

    async def request(client, operation, parameters):
        if operation in ("PutObject", "CompleteMultipartUpload") and parameters["Key"].endswith(ending):
            if is_stored:
                await send(client, operation, parameters)
            store.close()
        return await send(client, operation, parameters)

    return request


def test_the_store_is_killed_during_a_write(history, store, job, monkeypatch):
    for task in TASKS:
        for moment in MOMENTS.get(task, []):
            with monkeypatch.context() as patch:
                patch.setattr(AioBaseClient, "_make_api_call", kill_store_at(store, *moment))
                # The client would otherwise try for minutes.
                patch.setattr(S3FileSystem, "retries", 1)
                patch.setenv("AWS_MAX_ATTEMPTS", "2")
                with pytest.raises(Exception, match="onnect") as raised:
                    job.run(task)
            store.start()
            assert not isinstance(raised.value, SalvageError), "Airflow would not retry it"
            history.check(job)
        job.run(task)
    assert job.seen() == history.after
