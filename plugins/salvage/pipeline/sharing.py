"""Cutting a stage's work into pieces that can run on different machines."""

from itertools import accumulate, groupby
from operator import itemgetter

from salvage.core.parts import MAX_SHARDS
from salvage.core.storage import Connections, Location
from salvage.dataset import Dataset
from salvage.ingest import unparsed
from salvage.pipeline.guarding import read_back_shard
from salvage.pipeline.materializing import write_shard
from salvage.pipeline.profiling import scan_shard
from salvage.pipeline.run import Run
from salvage.store.attempt import Attempt

_JOBS = {"scan": scan_shard, "write": write_shard, "read_back": read_back_shard}


def file_batches(dataset: Dataset, root: Location, connections: Connections, settled_only: bool) -> list[list[str]]:
    """Names of unparsed files, about a byte for each of `cells_per_task` to a batch. None if one task will do."""
    files = unparsed(dataset, root, connections, settled_only)
    starts = list(accumulate((size for _, size in files), initial=0))
    size = max(dataset.cells_per_task, starts[-1] // MAX_SHARDS + 1)
    placed = [(start // size, name) for start, (name, _) in zip(starts, files, strict=False)]
    batches = [[name for _, name in batch] for _, batch in groupby(placed, itemgetter(0))]
    return batches if len(batches) > 1 else []


def do_shard(attempt: Attempt, job: str, shard: int) -> None:
    if not (run := Run(attempt)).published():
        _JOBS[job](run, shard)
