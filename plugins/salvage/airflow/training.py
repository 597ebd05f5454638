"""The operators that train on a published run, and the DAG `salvage_train`."""

from collections.abc import Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Context, Param, XComArg

from salvage.airflow.base import (
    HANDLE,
    AttemptOperator,
    SalvageOperator,
    handle_of,
    no_retry_on_bad_input,
    open_attempt,
)
from salvage.airflow.catalog import included_dag
from salvage.airflow.links import ReportLink
from salvage.airflow.trigger import triggering_output

_APPROVE, _REJECT = "Approve", "Reject"


class PlanTrainingOperator(SalvageOperator):
    """Check the run's files, choose the rows and fit the imputer. Without a target it is skipped.

    Its `output` has one item for each candidate, as the arguments of a FitCandidateOperator.
    """

    def work(self, context: Context) -> list[dict[str, Any]]:
        from salvage.pipeline import describe_training, train
        from salvage.store.attempt import Skipped

        (root, place), params = triggering_output(context), context["params"]
        origin = {"dag_id": self.dag_id, "run_id": context["run_id"]}
        attempt = train.start(root, params.get("run"), bool(params.get("force")), origin)
        handle = handle_of(attempt) | place  # the folder may have moved since the manifest was written
        context["ti"].xcom_push(HANDLE, handle)
        if isinstance(plan := train.plan(attempt), Skipped):
            raise AirflowSkipException(plan.reason)
        self.conclude(attempt, describe_training.planned(plan), training_rows=plan.training_rows)
        return [{"run": handle, "candidate": candidate.name} for candidate in plan.candidates]


class FitCandidateOperator(AttemptOperator):
    """Fit one sub-set's model, the ensemble or a baseline."""

    def __init__(self, *, candidate: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.candidate = candidate

    def work(self, context: Context) -> None:
        from salvage.pipeline import train

        train.fit_candidate(open_attempt(self.run), self.candidate)


class CompareModelsOperator(AttemptOperator):
    """Validate the imputer, rank the candidates, and judge the best against the model in service."""

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import train

        attempt = open_attempt(self.run)
        decision = train.compare(attempt)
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
        from salvage.pipeline import train

        with no_retry_on_bad_input():
            attempt = open_attempt(self.run)
            if not train.awaits_approval(attempt):
                raise AirflowSkipException("no approval is needed")
            # Indented, the lines are a code block, in which no column's name can act as Markdown.
            self.body = "\n".join(f"    {line}" for line in "\n".join(train.summary(attempt)).splitlines())
        self.subject = f"Promote the new model of {attempt.dataset.name}?"
        self.response_timeout = attempt.dataset.training.approval_timeout
        return super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        from salvage.pipeline import train

        answer = super().execute_complete(context, event)
        attempt, user = open_attempt(self.run), answer["responded_by_user"]
        if user and answer["chosen_options"] == [_APPROVE]:
            train.approve(attempt, user["name"])
        else:
            train.keep_current(attempt, f"{user['name']} rejected it" if user else "nobody approved it in time")


class PromoteModelOperator(AttemptOperator):
    """Put the proposed model in service. Where the current one stays, it is skipped with the reason."""

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import describe_training, train

        attempt = open_attempt(self.run)
        lines = describe_training.decided(decision := train.promote(attempt), attempt.id)
        if decision.outcome == "kept":
            raise AirflowSkipException(lines[0])
        return self.conclude(attempt, lines, model=attempt.id) | self.run


def train_dag(approval: dict[str, Any] | None = None, **kwargs: Any) -> DAG:
    """`salvage_train`. `approval` has arguments for the ApproveModelOperator, and the others go to the DAG."""
    params = {
        "run": Param(None, type=["null", "string"], description="The key of a published run; the newest if empty"),
        "force": Param(False, type="boolean", description="Promote without comparing with the model in service"),
    }
    with included_dag("salvage_train", "From a published run to a promoted model", params, kwargs) as dag:
        plan = PlanTrainingOperator(task_id="plan")
        fit = FitCandidateOperator.partial(
            task_id="fit", retries=plan.retries, map_index_template="{{ task.candidate }}"
        )
        compare = CompareModelsOperator(task_id="compare", run=XComArg(plan, HANDLE))
        compare.set_upstream(fit.expand_kwargs(plan.output))
        promote = PromoteModelOperator(
            task_id="promote", run=compare.output, trigger_rule="none_failed_min_one_success"
        )
        promote.set_upstream(ApproveModelOperator(task_id="approve", run=compare.output, **approval or {}))
    return dag
