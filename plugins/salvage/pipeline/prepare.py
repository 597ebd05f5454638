"""From a source to a published run."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

from salvage import __version__
from salvage.core.storage import Connections
from salvage.errors import InputError, require_columns
from salvage.guard import runner
from salvage.guard.results import GuardResult
from salvage.guard.suite import load_suite
from salvage.ingest import ingest as ingest_source
from salvage.pipeline import live_accuracy
from salvage.pipeline.guarding import guard_source, guard_subsets
from salvage.pipeline.materializing import materialize
from salvage.pipeline.new_rows import KeyedTable
from salvage.pipeline.planning import maximize, search_ahead
from salvage.pipeline.profiling import profile
from salvage.pipeline.progress import report_progress
from salvage.pipeline.retention import prune
from salvage.pipeline.run import Previous, Run
from salvage.store.attempt import Attempt, Progress
from salvage.store.manifest import Manifest, SourceSummary
from salvage.store.plan import Written
from salvage.store.publishing import publish as publish_manifest


def ingest(attempt: Attempt, connections: Connections, settled_only: bool = False) -> Run:
    """The first stage. It fixes all that the others depend on: the rows, the suites and the run to compare with."""
    dataset = attempt.dataset
    with attempt.stage("ingest"):
        attempt.save(load_suite(dataset.guards, "source"), "source")
        attempt.save(load_suite(dataset.guards, "subsets"), "subsets")
        newest = None if attempt.is_backfill else Manifest.find(Manifest.location(attempt.root))
        attempt.save(Previous(key=newest.key if newest else None))
        ingested = ingest_source(
            dataset, attempt.root, connections, settled_only=settled_only, progress=report_progress
        )
        attempt.save(ingested)
        run = Run(attempt)
        if not run.features:
            raise InputError(f"{dataset.title} has no features: each of its columns has a role")
        require_columns(dataset.imputation.bounds, run.features, "imputation.bounds")
    return run


def draw(run: Run) -> None:
    from salvage.pipeline.figures import save_figures

    save_figures(run)


STAGES: dict[str, Callable[[Run], None]] = {
    "profile": profile,
    "guard source": guard_source,
    "maximize": maximize,
    "materialize": materialize,
    "guard sub-sets": guard_subsets,
    "report": draw,
}


def advance(attempt: Attempt, stage: str, run: Run | None = None) -> None:
    """Run a stage, and first any before it that is not done, so that no DAG can skip a guard.

    Nothing runs once the run is published. A caller that runs each stage once may pass one `run` to all of them,
    which then loads each result once.
    """
    if (run or Run(attempt)).published():
        return
    for name, work in STAGES.items():
        if name == stage or not attempt.is_done(name):
            with _working_ahead(run, name) if run else nullcontext(), attempt.stage(name):
                work(run or Run(attempt))
        if name == stage:
            return


@contextmanager
def _working_ahead(run: Run, stage: str) -> Iterator[None]:
    """Use the time in which a stage would wait for the guards' process on the work of the next stage."""
    if stage == "guard source" and runner.is_starting():
        search_ahead(run)
    done_before = run.ahead.get(stage)
    with ThreadPoolExecutor(1) as pool:
        if stage == "guard sub-sets":
            pool.submit(lambda: run.mechanism)  # if this fails, the report tries again and raises the fault
        yield
    if done_before:
        stages = run.attempt.stages
        stages[-1].seconds = round(stages[-1].seconds + done_before.seconds, 3)
        run.attempt.save(Progress(stages=stages))


def publish(attempt: Attempt, run: Run | None = None) -> Manifest:
    """Write the manifest, and return the one that stands for this data and these settings."""
    if not attempt.is_done("report"):
        advance(attempt, "report", run)
    run = run or Run(attempt)
    with attempt.stage("publish"):
        manifest = publish_manifest(attempt, run.published() or _manifest(run))
    prune(run.root, run.dataset.retention)
    if not attempt.is_backfill:
        live_accuracy.update(KeyedTable(run.table, run.ingested.row_key, run.dataset))
    return manifest


def _manifest(run: Run) -> Manifest:
    attempt = run.attempt
    profile = run.profile
    plan = run.plan
    seconds: dict[str, float] = {}
    for status in attempt.stages:
        if status.state == "done":
            name = status.stage.split()[0]
            seconds[name] = round(seconds.get(name, 0) + status.seconds, 3)
    return Manifest(
        key=run.key,
        dataset=run.dataset.name,
        attempt=attempt.id,
        published=datetime.now(UTC),
        salvage_version=__version__,
        source=SourceSummary(
            rows=profile.rows,
            columns=profile.columns,
            missing_cells=profile.missing_cells,
            fingerprint=run.table.stored.fingerprint,
            files={file.name: file.fingerprint for file in run.ingested.files},
            window=run.ingested.model_dump(mode="json", include={"window"})["window"],
        ),
        subsets=attempt.load(Written).subsets,
        features=plan.features,
        set_aside=plan.set_aside,
        task=plan.task,
        labelled_rows=plan.labelled_rows,
        held_out=plan.held_out,
        row_key=run.ingested.row_key,
        table=run.table.stored,
        warnings=[str(check) for scope in ("source", "subsets") for check in attempt.load(GuardResult, scope).warnings],
        settings=run.dataset.model_dump(mode="json"),
        seconds=seconds,
    )
