"""The command `score`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from salvage.cli import options
from salvage.cli.console import output, progress_bar, show

if TYPE_CHECKING:
    from salvage.dataset import Dataset

app = typer.Typer()


@app.command()
def score(
    source: options.Source,
    out: Annotated[str | None, typer.Option(help="The output folder that holds the model.")] = None,
    missing: options.Missing = None,
    settings: options.Settings = None,
) -> None:
    """Score the rows that have not been scored yet, as salvage_score does."""
    from salvage.pipeline import score
    from salvage.report import write_report
    from salvage.store.attempt import Attempt, Skipped

    dataset = options.dataset_from(source, settings, output=out, missing=missing)
    if not source.lower().endswith((".yaml", ".yml")):
        dataset = _read_as_in_training(dataset)
    attempt = Attempt.start(options.output_of(dataset), "score", dataset)
    try:
        with progress_bar("ingest"):
            score.plan(attempt, options.connections_for(dataset))
        with progress_bar("score"):
            ending = score.publish(attempt)
        show([f"Skipped: {ending.reason}"] if isinstance(ending, Skipped) else score.summary(attempt))
    finally:
        output.print(f"Report: {write_report(attempt)}")


def _read_as_in_training(given: "Dataset") -> "Dataset":
    """A bare file has no settings of its own, so it gets those of the model in service."""
    from salvage.dataset import Dataset
    from salvage.store import registry

    trained = Dataset.parse(registry.require_current(options.output_of(given)).settings)
    changes: dict[str, Any] = {"query": None, "conn_id": None, "output_conn_id": None, "labels": None, "window": None}
    changes |= given.model_dump(exclude_defaults=True) | {"missing": trained.missing + given.missing}
    scoring = trained.scoring.updated(**given.scoring.model_dump(exclude_defaults=True) | {"source": None})
    return trained.updated(**changes | {"scoring": scoring})
