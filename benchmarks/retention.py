"""The time to publish a small simulated table to a real object store that holds few runs, or many.

The earlier runs are hourly copies of a real one, and `retention` is as long as they span, so one falls due each hour.
"""

import statistics
import tempfile
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.harness import best_time, print_table
from deploy.configure import configure
from salvage import Dataset
from salvage.core.storage import Connections, Location
from salvage.pipeline import health
from salvage.pipeline.retention import SWEEPS
from salvage.sample import plant
from salvage.store.sweep import Sweep
from tests.cluster.stores import object_store
from tests.pipeline.history import add_hourly_runs, publish, ready_to_publish

HISTORIES = (20, 2000)
REPEATS = 5


def measure(root, source, runs):
    dataset = Dataset(source=source, time="time", retention=f"{runs}h")
    seeds = count()

    def seconds_to_publish():
        pq.write_table(plant(300, next(seeds)), source)
        attempt = ready_to_publish(root, dataset, Connections())
        return best_time(lambda: publish(attempt), repeats=1)[0]

    seconds_to_publish()
    between_sweeps = runs // SWEEPS
    add_hourly_runs(root, range(1, runs + between_sweeps))
    health.refresh(root)
    usual = statistics.median(seconds_to_publish() for _ in range(REPEATS))
    Sweep.location(root).remove()
    sweeping = seconds_to_publish()
    assert sum(path.endswith("/manifest.json") for path in root.fs.find(f"{root.path}/runs")) == runs + REPEATS + 1
    return {
        "Runs kept": runs,
        "Publish, s": usual,
        "Publish with a sweep, s": sweeping,
        "Publishes for each sweep": between_sweeps,
        "Mean, s": usual + (sweeping - usual) / between_sweeps,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, object_store(Path(scratch), Path(scratch, "s3")) as store:
        configure(Path(scratch), s3=store.url)
        store.start()
        source = Path(scratch, "plant.parquet")
        rows = [measure(Location(store.open(), f"probe/{runs}"), source, runs) for runs in HISTORIES]
    for row in rows:
        row["Publish, over the first"] = row["Publish, s"] / rows[0]["Publish, s"]
        row["Mean, over the first"] = row["Mean, s"] / rows[0]["Mean, s"]
    print_table("Publishing to SeaweedFS with retention", rows)
