"""The commands `profile`, `run` and `verify`."""

import json
from typing import Annotated

import typer

from salvage.cli import options
from salvage.cli.console import on_terminal, output, progress_bar, show
from salvage.errors import InputError
from salvage.guard.runner import second_process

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
    from salvage.api.arguments import resolve
    from salvage.api.profiling import profiled_run
    from salvage.pipeline import describe, guarding

    changes = options.changes_from(source, settings, target=target, time=time, id=id_column, missing=missing)
    with on_terminal(), profiled_run(resolve(source, **changes)) as run:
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
    roles = {"target": target, "time": time, "id": id_column}
    changes = options.changes_from(source, settings, output=out, missing=missing, top_k=top_k, method=method, **roles)
    with second_process(), on_terminal():
        from salvage.api import jobs

        jobs.prepare(source, **changes)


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


@app.command("compile")
def compile_command() -> None:
    """Compile the numerical code now, so that the first run need not. Use it when building an image."""
    from salvage.pipeline.compiling import compile_kernels

    with progress_bar("compile"):
        compile_kernels()
    output.print("The numerical code is compiled and cached")
