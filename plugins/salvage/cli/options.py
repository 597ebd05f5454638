"""Turning a command's arguments into a Dataset."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from salvage.core.storage import Location

Source = Annotated[str, typer.Argument(help="A data file, a folder, a glob or a Dataset YAML.", show_default=False)]
Target = Annotated[str | None, typer.Option(help="The column to predict.")]
Time = Annotated[list[str] | None, typer.Option(help="The time column. Give it twice for a date and a time of day.")]
Id = Annotated[str | None, typer.Option("--id", help="The column that names a row.")]
Missing = Annotated[list[str] | None, typer.Option(help="A word or number that stands for a missing cell. Repeatable.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", help="Any Dataset setting as YAML, such as 'day_first: true'. Repeatable.")
]


def changes_from(source: str, settings: list[str] | None = None, **options: Any) -> dict[str, Any]:
    """Return the settings that a command's options replace. Markers add to those of a YAML file."""
    from salvage.dataset import Dataset, settings_from_yaml

    changes = {key: value for key, value in options.items() if value not in (None, [])}
    for line in settings or []:
        changes |= settings_from_yaml(line)
    if options.get("missing"):
        changes["missing"] = Dataset.of(source).missing + options["missing"]
    return changes


def output_folder(given: str) -> "Location":
    """Return an output folder, or that of a Dataset YAML."""
    from salvage.api.arguments import resolve_output

    return resolve_output(given)[1]
