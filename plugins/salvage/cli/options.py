"""Turning a command's arguments into a Dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from salvage.core.storage import Connections, Location
    from salvage.dataset import Dataset

Source = Annotated[str, typer.Argument(help="A data file, a folder, a glob or a Dataset YAML.", show_default=False)]
Target = Annotated[str | None, typer.Option(help="The column to predict.")]
Time = Annotated[list[str] | None, typer.Option(help="The time column. Give it twice for a date and a time of day.")]
Id = Annotated[str | None, typer.Option("--id", help="The column that names a row.")]
Missing = Annotated[list[str] | None, typer.Option(help="A word or number that stands for a missing cell. Repeatable.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", help="Any Dataset setting as YAML, such as 'day_first: true'. Repeatable.")
]


def dataset_from(source: str, settings: list[str] | None = None, **options: Any) -> "Dataset":
    """Options replace the settings of a YAML file, but markers add to them."""
    from salvage.dataset import Dataset, settings_from_yaml

    dataset, changes = Dataset.of(source), {key: value for key, value in options.items() if value not in (None, [])}
    for line in settings or []:
        changes |= settings_from_yaml(line)
    if options.get("missing"):
        changes["missing"] = dataset.missing + options["missing"]
    return dataset.updated(**changes).rooted(Path.cwd())


def connections_for(dataset: "Dataset") -> "Connections":
    """Airflow is loaded only for a Dataset that names one of its connections."""
    if dataset.conn_id or dataset.output_conn_id or (dataset.labels and dataset.labels.conn_id):
        from salvage.airflow.connections import AirflowConnections

        return AirflowConnections()
    from salvage.core.storage import Connections

    return Connections()


def output_folder(given: str) -> "Location":
    """An output folder, or that of a Dataset YAML."""
    from salvage.dataset import Dataset

    dataset = Dataset.of(given)
    return output_of(dataset) if dataset.source != given else connections_for(dataset).locate(given)


def output_of(dataset: "Dataset") -> "Location":
    from salvage.errors import InputError

    if dataset.output is None:
        raise InputError(
            "there is no output folder; set output in the Dataset, or name it (for run and score, with --out)"
        )
    return connections_for(dataset).locate(dataset.output, dataset.output_conn_id)
