"""The materialize stage."""

from functools import partial

from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, token
from salvage.pipeline.progress import report_progress
from salvage.pipeline.run import Run
from salvage.store.cuts import Cut, write_cuts
from salvage.store.manifest import PlannedSubset, Subset
from salvage.store.plan import Written


class ShardFiles(Record):
    files: list[StoredFile]
    """One for each planned sub-set."""


def write_shard(run: Run, shard: int) -> None:
    """Do one mapped task's share. `materialize` writes the shards that no task has written."""
    _write(run, shard).save(_record_file(run, shard))


def materialize(run: Run) -> None:
    shards = [ShardFiles.find(_record_file(run, shard)) or _write(run, shard) for shard in range(len(run.shards))]
    subsets = []
    for position, planned in enumerate(run.plan.subsets):
        files = [shard.files[position] for shard in shards]
        path = files[0].path if len(files) == 1 else _remove_leftovers(run, _folder(run, planned), files)
        subsets.append(Subset(**dict(planned), path=path, files=files))
    run.attempt.save(Written(subsets=subsets))
    run.file("written").remove()  # so that clearing the task writes afresh


def file_columns(run: Run, subset: PlannedSubset) -> list[str]:
    """Return the features and role columns of a sub-set, in the source's order."""
    wanted = {*subset.columns, *run.dataset.role_columns}
    return [name for name in run.table.schema.names if name in wanted]


def _write(run: Run, shard: int) -> ShardFiles:
    def file(subset: PlannedSubset) -> Location:
        if len(run.shards) > 1:
            return _folder(run, subset) / f"{shard:05}-{token()}.parquet"
        return run.root / f"runs/{run.key}/subset-{subset.rank}-{token()}.parquet"

    cuts = [Cut(file(subset), file_columns(run, subset), run.kept(subset.rank)) for subset in run.plan.subsets]
    progress = partial(report_progress, total=run.table.rows)
    return ShardFiles(files=write_cuts(run.table, run.shards[shard], cuts, run.confidence, progress))


def _record_file(run: Run, shard: int) -> Location:
    return run.file(f"written/{run.plan.token}-{shard}.json")


def _folder(run: Run, subset: PlannedSubset) -> Location:
    return run.root / f"runs/{run.key}/subset-{subset.rank}-{run.plan.token}.parquet"


def _remove_leftovers(run: Run, folder: Location, files: list[StoredFile]) -> str:
    """Remove what failed tries left in the folder, so that it can be read as one table. Return its path."""
    wanted = {file.path for file in files}
    for found in folder.children():
        if found.relative_to(run.root) not in wanted:
            found.remove()
    return folder.relative_to(run.root)
