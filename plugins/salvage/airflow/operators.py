"""One operator for each stage of preparing a run."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import Asset, AssetAlias, Context

from salvage.airflow.base import AttemptOperator, DatasetOperator, SalvageOperator, connections, handle_of, live_figures
from salvage.guard.runner import second_process
from salvage.settings.search import SearchSettings

if TYPE_CHECKING:
    from salvage.pipeline.run import Run
    from salvage.store.attempt import Attempt

PUBLISHED = AssetAlias("salvage")


def subsets_asset(name: str) -> Asset:
    """Return the asset that is updated whenever the dataset of this name publishes a new run."""
    return Asset(f"salvage/{name}")


class IngestOperator(DatasetOperator):
    """Read the source into typed Parquet parts. Its `output` is the `run` of the next operator."""

    lineage: str | None = "ingest"

    def work(self, context: Context) -> Any:
        return ingest(self, self.start_preparing(context), self.wants_settled_only(context))

    def start_preparing(self, context: Context) -> "Attempt":
        dataset = self.resolve(context)
        whole_source = self.resolve_without_form(context).source
        is_narrowed = str(dataset.source).rstrip("/") != str(whole_source).rstrip("/")
        return self.start_attempt(context, "prepare", dataset, is_narrowed)


def ingest(task: SalvageOperator, attempt: "Attempt", settled_only: bool) -> dict[str, Any]:
    from salvage.pipeline import describe, prepare

    run = prepare.ingest(attempt, connections(), settled_only)
    figures = {"rows": run.table.rows, "columns": len(run.table.schema), "skipped_files": len(run.ingested.skipped)}
    return task.conclude(attempt, describe.ingested(run), **figures)


def _run_stage(task: SalvageOperator, run: "Run", stage: str) -> dict[str, Any]:
    from salvage.pipeline import describe, prepare

    attempt = run.attempt
    prepare.advance(attempt, stage, run)
    manifest = run.published()
    if manifest:
        return task.conclude(attempt, [f"Nothing to do: this is published already, as run {manifest.key}"])
    lines, figures = describe.stage(run, stage)
    return task.conclude(attempt, lines, **figures)


class StageOperator(AttemptOperator):
    """Runs one stage, and does nothing where the same data and settings are published already."""

    stage: str

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline.run import Run

        return _run_stage(self, Run(self.open_attempt()), self.stage)


class ProfileMissingnessOperator(StageOperator):
    """Build the mask, and profile the gaps."""

    stage = "profile"


class GuardOperator(StageOperator):
    """Run a suite, save its result, and fail if a check of severity `fail` is not met.

    :param scope: `source` after the profile, or `subsets` on the written files.
    """

    def __init__(self, *, scope: Literal["source", "subsets"], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if scope not in ("source", "subsets"):
            raise ValueError(f"scope is 'source' or 'subsets', not {scope!r}")
        self.scope = scope
        self.stage = "guard source" if scope == "source" else "guard sub-sets"


class MaximizeOperator(StageOperator):
    """Search for the sub-sets.

    Any setting of the search, such as `top_k`, `method` or `require`, is an argument that replaces the Dataset's.
    They are templated.
    """

    stage = "maximize"
    template_fields: Sequence[str] = (*StageOperator.template_fields, "search")

    def __init__(self, *, search: dict[str, Any] | None = None, **kwargs: Any) -> None:
        given = {key: kwargs.pop(key) for key in SearchSettings.model_fields if key in kwargs}
        super().__init__(**kwargs)
        self.search = (search or {}) | given

    def work(self, context: Context) -> dict[str, Any]:
        attempt = self.open_attempt()
        if self.search and not attempt.is_done("publish"):
            attempt.with_settings(**self.search)
        return super().work(context)


class MaterializeSubsetsOperator(StageOperator):
    """Write the sub-sets to Parquet, where no reader looks until they are published."""

    stage = "materialize"


class PublishOperator(AttemptOperator):
    """Run the stages that no earlier task has run, and write the manifest once the guards have passed.

    It updates the asset `salvage/<name>` if the run is new.
    """

    lineage = "publish"

    def __init__(self, *, outlets: Sequence[Any] = (), **kwargs: Any) -> None:
        # An alias, because a plain outlet would be updated by a repeated run too.
        super().__init__(outlets=[*outlets, PUBLISHED], **kwargs)

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import describe, prepare
        from salvage.pipeline.run import Run

        attempt = self.open_attempt()
        run = Run(attempt)
        stages = [] if run.published() else [stage for stage in prepare.STAGES if not attempt.is_done(stage)]
        with second_process() if "guard source" in stages else nullcontext():
            for stage in stages:
                if stage != "report":  # it has no summary, and `publish` runs it
                    _run_stage(self, run, stage)
        manifest = prepare.publish(attempt, run)
        figures: dict[str, Any] = {
            "key": manifest.key,
            "manifest": str(manifest.location(attempt.root, manifest.key)),
            "missing_share": manifest.source.missing_cells / (manifest.source.rows * manifest.source.columns),
            "subsets": len(manifest.subsets),
            "salvaged_cells": manifest.subsets[0].cells,
            "mean_confidence": manifest.subsets[0].mean_confidence,
            "warnings": len(manifest.warnings),
            **live_figures(attempt),
        }
        if manifest.attempt == attempt.id:
            context["outlet_events"][PUBLISHED].add(subsets_asset(manifest.dataset), extra=handle_of(attempt) | figures)
        return self.conclude(attempt, describe.published(attempt, manifest), **figures)
