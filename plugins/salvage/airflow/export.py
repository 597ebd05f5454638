"""The last task of training and of scoring."""

from typing import Any

from airflow.sdk import Context

from salvage.airflow.base import HANDLE, SalvageOperator, connections, open_attempt


class ExportOperator(SalvageOperator):
    """Bring the database table and the MLflow server of the Dataset's `export` up to date.

    It also runs after skipped tasks, so that a run with nothing new sends what an earlier one could not.

    :param started_by: the id of the task that started the attempt.
    """

    lineage = "export"

    def __init__(self, *, started_by: str, trigger_rule: Any = "none_failed", **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)
        self.started_by = started_by

    def work(self, context: Context) -> None:
        from salvage.integrations.export import export
        from salvage.pipeline.health import last_settings

        handle = context["ti"].xcom_pull(task_ids=self.started_by, key=HANDLE)
        if not handle:
            self.log.info("Nothing was started, so there is nothing to export")
            return
        attempt = open_attempt(handle)
        self._attempt = attempt
        dataset = attempt.dataset if attempt.kind == "score" else last_settings(attempt.root)
        lines = export(dataset, attempt.root, connections())
        self.log.info("%s", "\n".join(lines) or "The Dataset names nothing to export to")
