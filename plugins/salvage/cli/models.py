"""The commands `train`, `models` and `rollback`."""

from typing import Annotated

import typer

from salvage.cli import options
from salvage.cli.console import on_terminal, show

app = typer.Typer()
Out = Annotated[str, typer.Argument(help="An output folder, or a Dataset YAML that names one.", show_default=False)]


@app.command()
def train(
    out: Out,
    run: Annotated[str | None, typer.Option(help="The key of a published run (the newest).")] = None,
    estimator: Annotated[str | None, typer.Option(help="An estimator class, such as lightgbm.LGBMRegressor.")] = None,
    metric: Annotated[str | None, typer.Option(help="The name of a scikit-learn scorer.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Promote whatever validation says.")] = False,
    approve: Annotated[bool, typer.Option("--approve", help="Approve the promotion, also after a rollback.")] = False,
) -> None:
    """Train on a published run and promote the best model, as salvage_train does."""
    from salvage.api import jobs

    with on_terminal():
        jobs.train(out, run=run, estimator=estimator, metric=metric, force=force, approve=approve)


@app.command()
def models(out: Out) -> None:
    """Show the promotions and rollbacks so far, and the leaderboard of the model in service."""
    from salvage.pipeline import describe_training
    from salvage.store import registry

    root = options.output_folder(out)
    card = registry.require_current(root)
    show([*map(describe_training.promotion, registry.history(root)), f"In service: {card.id}"])
    show(describe_training.leaderboard(card.leaderboard))


@app.command()
def rollback(
    out: Out, to: Annotated[str | None, typer.Option(help="The id of a model that was in service.")] = None
) -> None:
    """Put the model before the current one back in service."""
    from salvage.api import jobs

    with on_terminal():
        jobs.rollback(out, to=to)
