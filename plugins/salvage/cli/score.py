"""The command `score`."""

from typing import Annotated

import typer

from salvage.cli import options
from salvage.cli.console import on_terminal
from salvage.guard.runner import second_process

app = typer.Typer()


@app.command()
def score(
    source: options.Source,
    out: Annotated[str | None, typer.Option(help="The output folder that holds the model.")] = None,
    missing: options.Missing = None,
    settings: options.Settings = None,
) -> None:
    """Score the rows that have not been scored yet, as salvage_score does."""
    with second_process(), on_terminal():
        from salvage.api import jobs

        jobs.score(source, **options.changes_from(source, settings, output=out, missing=missing))
