"""Sizing up the input, and sharing out a large one. A mapped task only does ahead what the next would do itself."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from airflow.sdk import Context

from salvage.airflow.base import AttemptOperator, connections
from salvage.airflow.operators import IngestOperator, ingest
from salvage.errors import SalvageError


class StartPreparingOperator(IngestOperator):
    """Ingest, and leave a table that fits one task to `publish`. Its `output` has the batches of files to parse.

    There are batches only where the new files are too many for one task. `assemble` then ingests.

    :param search: settings of the search that replace the Dataset's. Templated.
    :param fan_out: whether mapped tasks follow that can parse files.
    """

    template_fields: Sequence[str] = (*IngestOperator.template_fields, "search")
    large_table_ids: Sequence[str] = ()
    """The tasks that only a large table needs."""

    def __init__(self, *, search: dict[str, Any], fan_out: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.search = search
        self.fan_out = fan_out

    def work(self, context: Context) -> list[list[str]]:
        from salvage.pipeline.run import Run
        from salvage.pipeline.sharing import file_batches

        attempt = self.start_preparing(context)
        if self.search:
            attempt.with_settings(**self.search)
        settled_only = self.wants_settled_only(context)
        with suppress(SalvageError, OSError):  # ingest meets the same fault, and records it for the report
            batches = self.fan_out and file_batches(attempt.dataset, attempt.root, connections(), settled_only)
            if batches:
                self.lineage = None
                return batches
        ingest(self, attempt, settled_only)
        run = Run(attempt)
        if len(run.shards) <= 1 or run.published():
            self.leave_out(map(self.dag.get_task, self.large_table_ids))
        return []


class ParseFilesOperator(AttemptOperator):
    """Parse one batch of files."""

    def __init__(self, *, names: list[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names = names

    def work(self, context: Context) -> None:
        from salvage.ingest import parse_files

        attempt = self.open_attempt()
        parse_files(attempt.dataset, attempt.root, connections(), self.names)


class AssembleOperator(AttemptOperator):
    """Ingest the files that mapped tasks have parsed, and number the table's shards. A single one needs no mapping."""

    def __init__(self, *, settled_only: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settled_only = settled_only

    def work(self, context: Context) -> list[int]:
        from salvage.pipeline.run import Run

        attempt = self.open_attempt()
        if not attempt.is_done("ingest"):
            self.lineage = "ingest"
            ingest(self, attempt, self.wants_settled_only(context))
        run = Run(attempt)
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
