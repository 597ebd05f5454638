"""Cutting a stage's work into pieces that can run on different machines."""

from salvage.core.parts import MAX_SHARDS
from salvage.core.storage import Connections, Location
from salvage.dataset import Dataset
from salvage.ingest import unparsed
from salvage.pipeline.guarding import read_back_shard
from salvage.pipeline.materializing import write_shard
from salvage.pipeline.profiling import scan_shard
from salvage.pipeline.run import Run
from salvage.store.attempt import Attempt
from salvage.store.training_records import TrainingPlan

_JOBS = {"scan": scan_shard, "write": write_shard, "read_back": read_back_shard}
_CELLS_TO_FIT_IN_ONE_TASK = 1_000_000
"""Up to here, a baseline is fitted in less time than a task needs to start and load its libraries."""


def file_batches(dataset: Dataset, root: Location, connections: Connections, settled_only: bool) -> list[list[str]]:
    """Split the names of the unparsed files into batches, or return no batch if one task can parse them all.

    A file's cells are not known before it is parsed, so each byte counts as one of `cells_per_task`.
    """
    files = unparsed(dataset, root, connections, settled_only)
    total_bytes = sum(size for _, size in files)
    batch_bytes = max(dataset.cells_per_task, total_bytes // MAX_SHARDS + 1)
    batches: dict[int, list[str]] = {}
    offset = 0
    for name, size in files:
        batches.setdefault(offset // batch_bytes, []).append(name)
        offset += size
    return list(batches.values()) if len(batches) > 1 else []


def candidates_to_share(plan: TrainingPlan, dataset: Dataset) -> list[str]:
    """Return the names of the candidates that each deserve a task, or none if one task should fit them all."""
    cells = plan.training_rows * max(len(candidate.columns) for candidate in plan.candidates)
    is_large = cells > min(_CELLS_TO_FIT_IN_ONE_TASK, dataset.cells_per_task)
    return [candidate.name for candidate in plan.candidates] if is_large else []


def do_shard(attempt: Attempt, job: str, shard: int) -> None:
    run = Run(attempt)
    if not run.published():
        _JOBS[job](run, shard)
