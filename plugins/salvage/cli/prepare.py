"""The commands `profile`, `run` and `verify`."""

import json
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from salvage.cli import options
from salvage.cli.console import output, progress_bar, show
from salvage.errors import InputError

if TYPE_CHECKING:
    from salvage.store.attempt import Attempt

app = typer.Typer()


@app.command()
def profile(
    source: options.Source,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole profile as JSON.")] = False,
    target: options.Target = None,
    time: options.Time = None,
    id_column: options.Id = None,
    missing: options.Missing = None,
    settings: options.Settings = None,
) -> None:
    """Show where the gaps of a table are."""
    from salvage.pipeline import describe, guarding, prepare
    from salvage.pipeline.run import Run
    from salvage.store.attempt import Attempt

    dataset = options.dataset_from(source, settings, target=target, time=time, id=id_column, missing=missing)
    connections = options.connections_for(dataset)
    with TemporaryDirectory(prefix="salvage-") as scratch:
        attempt = Attempt.start(connections.locate(scratch), "prepare", dataset)
        with progress_bar("ingest"):
            prepare.ingest(attempt, connections)
        with progress_bar("profile"):
            prepare.advance(attempt, "profile")
        run = Run(attempt)
        warnings = [line for lines in guarding.findings(run).values() for line in lines]
        if as_json:
            reading = run.ingested.model_dump(mode="json", exclude={"table"})
            print(json.dumps(run.profile.model_dump(mode="json") | {"reading": reading, "warnings": warnings}))
        else:
            show([*describe.ingested(run), *describe.profiled(run.profile), *(f"Warning: {w}" for w in warnings)])


@app.command()
def run(
    source: options.Source,
    out: Annotated[str | None, typer.Option(help="The output folder.")] = None,
    target: options.Target = None,
    time: options.Time = None,
    id_column: options.Id = None,
    missing: options.Missing = None,
    top_k: Annotated[int | None, typer.Option(help="How many sub-sets to publish (3).")] = None,
    method: Annotated[str | None, typer.Option(help="optimal (the default) or greedy.")] = None,
    settings: options.Settings = None,
) -> None:
    """Find, guard and publish the largest complete sub-sets, as salvage_prepare does."""
    from salvage.report import write_report
    from salvage.store.attempt import Attempt

    roles = {"target": target, "time": time, "id": id_column}
    dataset = options.dataset_from(source, settings, output=out, missing=missing, top_k=top_k, method=method, **roles)
    attempt = Attempt.start(options.output_of(dataset), "prepare", dataset)
    try:
        _prepare(attempt)
    finally:
        output.print(f"Report: {write_report(attempt)}")


def _prepare(attempt: "Attempt") -> None:
    from salvage.pipeline import describe, prepare
    from salvage.pipeline.run import Run

    with progress_bar("ingest"):
        ingested = prepare.ingest(attempt, options.connections_for(attempt.dataset))
    show(describe.ingested(ingested))
    for stage in () if ingested.published() else prepare.STAGES:
        with progress_bar(stage):
            prepare.advance(attempt, stage)
        if stage not in ("materialize", "report") and attempt.is_done(stage):
            show(describe.stage(Run(attempt), stage)[0])
    manifest = prepare.publish(attempt)
    if manifest.attempt == attempt.id:  # its sub-sets were listed just now
        output.print(f"Published run {manifest.key} in {attempt.root}")
    else:
        show(describe.published(attempt, manifest))


@app.command()
def verify(out: Annotated[str, typer.Argument(help="An output folder, or a Dataset YAML that names one.")]) -> None:
    """Check every file of every published run, model and batch of scores against its checksum."""
    from salvage.pipeline.verifying import verify_output

    root = options.output_folder(out)
    with progress_bar("verify"):
        files, faults = verify_output(root)
    if faults:
        raise InputError("\n  ".join([f"{root} is not as it was published; restore these from a backup:", *faults]))
    output.print(f"All {files:,} files in {root} are as they were published")
