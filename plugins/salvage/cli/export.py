"""The commands `export` and `schema`."""

import json

import typer

from salvage.cli.console import on_terminal
from salvage.cli.models import Out

app = typer.Typer()


@app.command()
def export(out: Out) -> None:
    """Bring the Dataset's database table and MLflow server up to date, such as after one was down."""
    from salvage.api import jobs

    with on_terminal():
        jobs.export(out)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a Dataset YAML, with which editors complete and check it."""
    from salvage.dataset import Dataset
    from salvage.settings.schema import json_schema

    print(json.dumps(json_schema(Dataset), indent=2))
