"""The command `score`."""

from typing import Annotated

import typer

from salvage.cli import options
from salvage.cli.console import on_terminal

app = typer.Typer()


@app.command()
def score(
    source: options.Source,
    out: Annotated[str | None, typer.Option(help="The output folder that holds the model.")] = None,
    missing: options.Missing = None,
    settings: options.Settings = None,
) -> None:
    """Score the rows that have not been scored yet, as salvage_score does."""
    from salvage.api import jobs

    with on_terminal():
        jobs.score(source, **options.changes_from(source, settings, output=out, missing=missing))
