"""Mapped tasks that share out a large input. Each only does ahead what the stage after it would do itself."""

from typing import Any, Literal

from airflow.sdk import Context

from salvage.airflow.base import AttemptOperator, DatasetOperator, connections, output_of
from salvage.errors import SalvageError


class PlanFilesOperator(DatasetOperator):
    """Split the files that are not parsed yet into batches. A small input gives none."""

    def work(self, context: Context) -> list[list[str]]:
        from salvage.pipeline.sharing import file_batches

        try:
            dataset = self.resolve(context)
            return file_batches(dataset, output_of(dataset), connections(), self.wants_settled_only(context))
        except SalvageError:
            return []  # ingest meets the same fault, and records it for the report


class ParseFilesOperator(DatasetOperator):
    """Parse one batch of files."""

    def __init__(self, *, names: list[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names = names

    def work(self, context: Context) -> None:
        from salvage.ingest import parse_files

        dataset = self.resolve(context)
        parse_files(dataset, output_of(dataset), connections(), self.names)


class PlanShardsOperator(AttemptOperator):
    """Number the shards of the ingested table. A small table gives none."""

    def work(self, context: Context) -> list[int]:
        from salvage.pipeline.run import Run

        run = Run(self.open_attempt())
        return list(range(len(run.shards))) if len(run.shards) > 1 and not run.published() else []


class ShardOperator(AttemptOperator):
    """Do one shard's part of a stage."""

    def __init__(self, *, job: Literal["scan", "write", "read_back"], shard: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job
        self.shard = shard

    def work(self, context: Context) -> None:
        from salvage.pipeline.sharing import do_shard

        do_shard(self.open_attempt(), self.job, self.shard)
