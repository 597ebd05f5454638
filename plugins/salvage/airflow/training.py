"""The operators that train on a published run, and the DAG `salvage_train`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Context, Param, TaskGroup, XComArg

from salvage.airflow.base import (
    AFTER_SKIPS,
    HANDLE,
    DatasetLike,
    ModelOperator,
    SalvageOperator,
    allow_estimator_of,
    connections,
    handle_of,
    no_retry_on_bad_input,
    open_attempt,
)
from salvage.airflow.catalog import included_dag
from salvage.airflow.export import ExportOperator, end_group, idle_exports
from salvage.airflow.links import ReportLink, tab_address
from salvage.airflow.task_group import SalvageTaskGroup
from salvage.airflow.trigger import triggering_output

if TYPE_CHECKING:
    from salvage.core.storage import Location

_APPROVE = "Approve"
_REJECT = "Reject"


class PlanTrainingOperator(SalvageOperator):
    """Check the run's files, choose the rows and fit the imputer. Without a target it is skipped.

    Its `output` has the arguments of a FitCandidateOperator for each candidate, or none where the table is small.

    :param run: the `output` of a PublishOperator. With None, the DAG run's `conf` names the run.
    :param dataset: the Dataset whose estimator class may be imported. With None, those of the listed Datasets may.
    """

    template_fields: Sequence[str] = ("run",)

    def __init__(self, *, run: Any = None, dataset: DatasetLike | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.run = run
        self.dataset = dataset

    def work(self, context: Context) -> list[dict[str, Any]]:
        try:
            fits = self._plan(context)
        except AirflowSkipException:
            self.leave_out(idle_exports(self, self._attempt))
            raise
        if not fits:
            self.leave_out(self.followers(FitCandidateOperator))
        return fits

    def _plan(self, context: Context) -> list[dict[str, Any]]:
        from salvage.pipeline import describe_training, train
        from salvage.pipeline.sharing import candidates_to_share
        from salvage.store.attempt import Skipped

        allow_estimator_of(self, self.dataset, context)
        if self.run:
            place = {key: self.run[key] for key in ("output", "output_conn_id")}
            root = connections().locate(place["output"], place["output_conn_id"])
            run_key = self.run["key"]
            force = False
            self._skip_unless_due()
        else:
            root, place = triggering_output(context)
            run_key = context["params"].get("run")
            force = bool(context["params"].get("force"))
        origin = {"dag_id": self.dag_id, "run_id": context["run_id"]}
        attempt = train.start(root, run_key, force, origin)
        self._attempt = attempt
        handle = handle_of(attempt) | place  # the folder may have moved since the manifest was written
        context["ti"].xcom_push(HANDLE, handle)
        plan = train.plan(attempt)
        if isinstance(plan, Skipped):
            raise AirflowSkipException(plan.reason)
        self.conclude(attempt, describe_training.planned(plan), training_rows=plan.training_rows)
        return [{"run": handle, "candidate": name} for name in candidates_to_share(plan, attempt.dataset)]

    def _skip_unless_due(self) -> None:
        """A scheduled DAG gets here on every run, also when its publish task found nothing new."""
        from salvage.pipeline.retraining import claim_training
        from salvage.pipeline.run import Run
        from salvage.store.manifest import Manifest

        run = Run(open_attempt(self.run))
        manifest = Manifest.of_run(run.root, self.run["key"])
        if _was_trained_on(run.root, manifest.key):
            raise AirflowSkipException(f"The run {manifest.key} has been trained on already")
        reason = claim_training(run, manifest, f"{self.dag_id}.{self.task_id}")
        if reason:
            raise AirflowSkipException(f"Training is held back: {reason}")


def _was_trained_on(root: "Location", run: str) -> bool:
    from salvage.integrations.export import has_ended
    from salvage.store import registry
    from salvage.store.attempt import Attempt
    from salvage.store.training_records import TrainingRequest

    if run in registry.protected_runs(root):
        return True
    ended = (attempt for attempt in Attempt.newest_first(root, "train") if has_ended(attempt))
    return any(attempt.load(TrainingRequest).run == run for attempt in ended)


class FitCandidateOperator(ModelOperator):
    """Fit one sub-set's model, the ensemble or a baseline."""

    def __init__(self, *, candidate: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.candidate = candidate

    def work(self, context: Context) -> None:
        from salvage.pipeline import train

        train.fit_candidate(self.open_attempt(), self.candidate)


class CompareModelsOperator(ModelOperator):
    """Fit the candidates that no mapped task has fitted, rank them, and judge the model against that in service."""

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import promoting, train

        attempt = self.open_attempt()
        decision = train.compare(attempt)
        if not promoting.awaits_approval(attempt):
            self.leave_out(self.followers(ApproveModelOperator))
        if decision.outcome == "kept":
            self.leave_out([*self.followers(PromoteModelOperator), *idle_exports(self, attempt)])
        return self.conclude(attempt, train.summary(attempt), outcome=decision.outcome) | self.run


class ApproveModelOperator(HITLOperator):
    """Ask a person, where `training.approval` is set. A rejection or a time-out keeps the model in service.

    It takes HITLOperator's `assigned_users` and `notifiers`.

    :param run: the `output` of the CompareModelsOperator.
    """

    template_fields: Sequence[str] = ("run",)
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, run: Any, **kwargs: Any) -> None:
        super().__init__(subject="Promote this model?", options=[_APPROVE, _REJECT], defaults=[_REJECT], **kwargs)
        self.run = run

    def execute(self, context: Context) -> Any:
        from salvage.pipeline import promoting
        from salvage.report.training import approval_text

        with no_retry_on_bad_input():
            attempt = open_attempt(self.run)
            if not promoting.awaits_approval(attempt):
                raise AirflowSkipException("no approval is needed")
            self.body = approval_text(attempt, tab_address(self.dag_id, context["run_id"]))
        self.subject = f"Promote the new model of {attempt.dataset.name}?"
        self.response_timeout = attempt.dataset.training.approval_timeout
        return super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        from salvage.pipeline import promoting

        answer = super().execute_complete(context, event)
        attempt = open_attempt(self.run)
        user = answer["responded_by_user"]
        if user and answer["chosen_options"] == [_APPROVE]:
            promoting.approve(attempt, user["name"])
        else:
            promoting.keep_current(attempt, f"{user['name']} rejected it" if user else "nobody approved it in time")


class PromoteModelOperator(ModelOperator):
    """Put the proposed model in service. Where the current one stays, it is skipped with the reason."""

    lineage = "train"

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import describe_training, promoting

        attempt = self.open_attempt()
        decision = promoting.promote(attempt)
        lines = describe_training.decided(decision, attempt.id)
        self.leave_out(idle_exports(self, attempt))
        if decision.outcome == "kept":
            raise AirflowSkipException(lines[0])
        return self.conclude(attempt, lines, model=attempt.id) | self.run


class TrainingTaskGroup(TaskGroup):
    """Train on the run that a SalvageTaskGroup published, promote the best model, and export the training.

    A run is trained on once. Where there is nothing to train or to promote, `promote` is skipped, but the group's last
    task is not, so that scoring can follow. It takes the arguments of TaskGroup, and these:

    :param after: the SalvageTaskGroup, or the `output` of a PublishOperator.
    :param approval: arguments for the task that asks a person, such as `assigned_users`.
    """

    def __init__(
        self, group_id: str = "training", *, after: Any, approval: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        with self:
            if isinstance(after, SalvageTaskGroup):
                self.promote = _add_tasks(after.publish.output, after.dataset, approval or {})
            else:
                self.promote = _add_tasks(after, None, approval or {})
            end_group(self.promote)


def train_dag(approval: dict[str, Any] | None = None, **kwargs: Any) -> DAG:
    """Build `salvage_train`. `approval` has arguments for the ApproveModelOperator, and the others go to the DAG."""
    params = {
        "run": Param(None, type=["null", "string"], description="The key of a published run; the newest if empty"),
        "force": Param(False, type="boolean", description="Promote whatever validation says"),
    }
    with included_dag("salvage_train", "From a published run to a promoted model", params, kwargs) as dag:
        _add_tasks(None, None, approval or {})
    return dag


def _add_tasks(published: Any, dataset: DatasetLike | None, approval: dict[str, Any]) -> PromoteModelOperator:
    plan = PlanTrainingOperator(task_id="plan", run=published, dataset=dataset)
    fit = FitCandidateOperator.partial(
        task_id="fit", dataset=dataset, retries=plan.retries, map_index_template="{{ task.candidate }}"
    )
    compare = CompareModelsOperator(
        task_id="compare", run=XComArg(plan, HANDLE), dataset=dataset, trigger_rule=AFTER_SKIPS
    )
    compare.set_upstream(fit.expand_kwargs(plan.output))
    promote = PromoteModelOperator(task_id="promote", run=compare.output, dataset=dataset, trigger_rule=AFTER_SKIPS)
    promote.set_upstream(ApproveModelOperator(task_id="approve", run=compare.output, **approval))
    ExportOperator(task_id="export", started_by=plan.task_id).set_upstream([plan, compare, promote])
    return promote
