"""Running the prepare stages in a test."""

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.pipeline import prepare
from salvage.pipeline.run import Run
from salvage.store.attempt import Attempt

PLANT_ROLES = {"time": "time", "id": "batch", "group": "line", "target": "off_spec"}


def start(folder, source, until_stage=None, **settings):
    """Ingest a file, or a dictionary of columns, into `folder/out`, and go on to a stage."""
    if isinstance(source, dict | pa.Table):
        pq.write_table(pa.table(source), folder / "source.parquet")
        source = folder / "source.parquet"
    dataset = Dataset.parse({"name": "mill", "source": source, "output": folder / "out"} | settings)
    attempt = Attempt.start(Connections().locate(dataset.output), "prepare", dataset)
    attempt = prepare.ingest(attempt, Connections()).attempt
    if until_stage:
        prepare.advance(attempt, until_stage)
    return Run(attempt)


def publish(folder, source, **settings):
    return prepare.publish(start(folder, source, **settings).attempt)
