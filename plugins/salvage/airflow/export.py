"""The last task of training and of scoring."""

from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Context

from salvage.airflow.base import HANDLE, SalvageOperator, connections, open_attempt
from salvage.dataset import Dataset

if TYPE_CHECKING:
    from salvage.store.attempt import Attempt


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

        handle = context["ti"].xcom_pull(task_ids=self.started_by, key=HANDLE)
        if not handle:
            self.log.info("Nothing was started, so there is nothing to export")
            return
        attempt = open_attempt(handle)
        self._attempt = attempt
        lines = export(_exporting_dataset(attempt), attempt.root, connections())
        self.log.info("%s", "\n".join(lines) or "The Dataset names nothing to export to")


def idle_exports(task: SalvageOperator, attempt: "Attempt | None") -> list[Any]:
    """Return the export tasks that directly follow this one, if they would have nothing to do.

    Only the last task to run may leave them out. A DAG run whose last task is skipped counts as a success.
    """
    settings = attempt and _exporting_dataset(attempt).export
    return [] if settings and (settings.scores or settings.mlflow) else task.followers(ExportOperator)


def end_group(last: SalvageOperator) -> None:
    """Add a task that succeeds unless one has failed, so that what follows the group runs. It starts no process."""
    done = EmptyOperator(task_id="done", trigger_rule="none_failed")
    done.set_upstream([last, *last.followers(ExportOperator)])


def _exporting_dataset(attempt: "Attempt") -> Dataset:
    """A training has the settings of its run, and `export` may have changed since that was published."""
    from salvage.pipeline.health import last_settings

    return attempt.dataset if attempt.kind == "score" else last_settings(attempt.root)
