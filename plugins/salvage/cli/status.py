"""The command `status`."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from salvage.cli.console import show
from salvage.errors import InputError

if TYPE_CHECKING:
    from salvage.store.status import Status

app = typer.Typer()
_IN_JSON = {"dataset", "checked", "problems", "model"}


@app.command()
def status(
    dataset: Annotated[
        str | None,
        typer.Argument(help="A Dataset YAML or an output folder. Without it, all of Airflow's Dataset files."),
    ] = None,
    out: Annotated[str | None, typer.Option(help="The output folder, if the Dataset names none.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the open problems of a dataset. The exit code is 1 if there are any."""
    from salvage.api.health import full_status
    from salvage.pipeline.health.describe import describe_status

    found = _all_listed() if dataset is None else [full_status(dataset, out)]
    if as_json:
        records = [each.model_dump(mode="json", include=_IN_JSON) for each in found]
        print(json.dumps(records if dataset is None else records[0], indent=1))
    else:
        show(line for each in found for line in describe_status(each))
    if any(each.problems for each in found):
        raise typer.Exit(1)


def _all_listed() -> "list[Status]":
    from salvage.airflow.catalog import dataset_files, listed_dataset, no_datasets_message
    from salvage.api.health import status_of_file

    files = dataset_files()
    if not files:
        raise InputError(no_datasets_message())
    found = [status_of_file(file, partial(listed_dataset, name)) for name, file in files.items()]
    return sorted(found, key=lambda each: not each.problems)
