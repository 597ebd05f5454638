"""The operators that score and impute, and the DAG `salvage_score`."""

from collections.abc import Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import DAG, Asset, Context

from salvage.airflow.base import AttemptOperator, DatasetOperator, connections, handle_of, open_attempt, output_of
from salvage.airflow.catalog import included_dag
from salvage.airflow.form import settled_param
from salvage.airflow.operators import PUBLISHED


def scores_asset(name: str) -> Asset:
    """The asset that is updated whenever the dataset of this name publishes a batch of scores."""
    return Asset(f"salvage/{name}/scores")


class FindNewRowsOperator(DatasetOperator):
    """Ingest, and find the rows past the watermark. Without a promoted model or a new row it is skipped."""

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import score
        from salvage.store.attempt import Skipped

        attempt = self.start_attempt(context, "score", self.resolve(context))
        if isinstance(plan := score.plan(attempt, connections(), self.wants_settled_only(context)), Skipped):
            raise AirflowSkipException(plan.reason)
        return self.conclude(attempt, [f"{plan.rows:,} new rows for the model {plan.model}"], new_rows=plan.rows)


class PlanScoringOperator(AttemptOperator):
    """Number the shards that hold new rows. A single one needs no mapped task."""

    def work(self, context: Context) -> list[int]:
        from salvage.store.scoring_records import ScoringPlan

        shards = len(open_attempt(self.run).load(ScoringPlan).shards)
        return list(range(shards)) if shards > 1 else []


class ScoreShardOperator(AttemptOperator):
    def __init__(self, *, shard: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shard = shard

    def work(self, context: Context) -> None:
        from salvage.pipeline import score

        score.score_shard(open_attempt(self.run), self.shard)


class ScoreOperator(AttemptOperator):
    """Impute and predict, where no reader looks until the scores are published."""

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import score

        attempt = open_attempt(self.run)
        score.predict(attempt)
        return self.conclude(attempt, score.summary(attempt))


class PublishScoresOperator(AttemptOperator):
    """Guard the scores, publish them if they pass, and update the asset `salvage/<name>/scores`."""

    def __init__(self, *, outlets: Sequence[Any] = (), **kwargs: Any) -> None:
        super().__init__(outlets=[*outlets, PUBLISHED], **kwargs)

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import score
        from salvage.store.attempt import Skipped

        attempt = open_attempt(self.run)
        if isinstance(batch := score.publish(attempt), Skipped):
            raise AirflowSkipException(batch.reason)
        figures: dict[str, Any] = {
            "batch": batch.number,
            "scored_rows": batch.rows,
            "review_rows": batch.review_rows,
            "score_confidence": batch.mean_confidence,
        }
        context["outlet_events"][PUBLISHED].add(scores_asset(attempt.dataset.name), extra=handle_of(attempt) | figures)
        return self.conclude(attempt, score.summary(attempt), **figures)


class ImputeOperator(DatasetOperator):
    """Write a copy of the source whose features have no gaps, with the filled cells flagged.

    It returns the copy's address as `file`, and as `imputer` an id by which later tasks can use the same imputer.

    :param imputer: such an id. Without it, a new imputer is fitted. Templated.
    """

    template_fields: Sequence[str] = (*DatasetOperator.template_fields, "imputer")
    operator_extra_links = ()  # type: ignore[assignment]

    def __init__(self, *, imputer: Any = None, **kwargs: Any) -> None:
        super().__init__(multiple_outputs=True, **kwargs)
        self.imputer = imputer

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import describe_training
        from salvage.pipeline.impute import impute

        dataset = self.resolve(context)
        result = impute(dataset, root := output_of(dataset), connections(), self.imputer)
        unfilled = [f"Left as they are: {', '.join(result.unfilled)}"] * bool(result.unfilled)
        self.log.info("%s", "\n".join([*describe_training.imputation(result.fit), *unfilled]))
        return {"file": str(root / result.file.path), "imputer": result.id, "filled_cells": result.filled_cells}


def score_dag(**kwargs: Any) -> DAG:
    """`salvage_score`. Further arguments go to the DAG."""
    with included_dag("salvage_score", "From new rows to guarded, published scores", settled_param(), kwargs) as dag:
        found = FindNewRowsOperator(task_id="ingest", dataset=None)
        shards = PlanScoringOperator(task_id="plan_shards", run=found.output)
        mapped = ScoreShardOperator.partial(task_id="score_shard", run=found.output, retries=found.retries)
        scored = ScoreOperator(task_id="score", run=found.output, trigger_rule="none_failed_min_one_success")
        scored.set_upstream(mapped.expand(shard=shards.output))
        PublishScoresOperator(task_id="publish", run=scored.output)
    return dag
