"""The empty key that a console's "Create folder" writes, in a real SeaweedFS."""

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.core.storage import Location
from salvage.pipeline import prepare
from salvage.sample import plant
from salvage.store.attempt import Attempt
from salvage.store.publishing import published_runs
from tests.faults.test_object_store import StoreConnections, store  # noqa: F401

pytestmark = pytest.mark.cluster


def test_retention_keeps_the_runs_of_a_folder_that_has_a_marker(store, tmp_path):  # noqa: F811
    root = Location(store.open(skip_instance_cache=True), "salvage/out")
    for folder in "out/", "out/runs/", "out/attempts/", "out/parts/":
        root.fs.call_s3("put_object", Bucket="salvage", Key=folder, Body=b"")
    dataset = salvage.Dataset(source=tmp_path / "plant.parquet", time="time", top_k=1, retention="30d")
    for rows in 300, 400:
        pq.write_table(plant(rows), dataset.source)
        attempt = Attempt.start(root, "prepare", dataset)
        prepare.ingest(attempt, StoreConnections(store))
        prepare.publish(attempt)
    runs = published_runs(root)
    assert sorted(run.source.rows for run in runs) == [300, 400]
    assert {folder.name for folder in (root / "runs").children()} == {run.key for run in runs}
    assert all(len(salvage.load(root, run=run.key)) == run.subsets[0].rows for run in runs)
    root.fs.invalidate_cache()
    assert "salvage/out/runs/" in root.fs.ls("salvage/out/runs"), "the store must list the marker"
