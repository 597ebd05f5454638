"""Listing folders in a real SeaweedFS, also with the empty key that a console's "Create folder" writes."""

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.core.listing import _s3_names_after, names_from
from salvage.core.storage import Location
from salvage.pipeline import prepare
from salvage.sample import plant
from salvage.store.attempt import Attempt
from salvage.store.publishing import published_runs
from salvage.store.sweep import Sweep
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
        Sweep.location(root).remove()  # so that each publish sweeps
        prepare.publish(attempt)
    runs = published_runs(root)
    assert sorted(run.source.rows for run in runs) == [300, 400]
    assert {folder.name for folder in (root / "runs").children()} == {run.key for run in runs}
    assert all(len(salvage.load(root, run=run.key)) == run.subsets[0].rows for run in runs)
    root.fs.invalidate_cache()
    assert "salvage/out/runs/" in root.fs.ls("salvage/out/runs"), "the store must list the marker"


def test_a_listing_starts_at_a_name_and_takes_several_pages(store):  # noqa: F811
    folder = Location(store.open(skip_instance_cache=True), "salvage/listed")
    folder.fs.call_s3("put_object", Bucket="salvage", Key="listed/", Body=b"")
    names = [f"{number:04}" for number in range(1030)]
    folder.fs.pipe({f"{folder.path}/{name}{'/file' * (int(name) % 2)}": b"x" for name in names})
    for first in 0, 11, 20, 1029:
        assert _s3_names_after(folder, names[first][:-1]) == set(names[first // 10 * 10 :])
        assert names_from(folder, names[first]) == names[first:]
    assert names_from(folder, "") == names
    assert names_from(folder / "absent", "0001") == []
