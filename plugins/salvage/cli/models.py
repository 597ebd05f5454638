"""The commands `train`, `models` and `rollback`."""

import getpass
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from salvage.cli import options
from salvage.cli.console import output, progress_bar, show

if TYPE_CHECKING:
    from salvage.store.attempt import Attempt

app = typer.Typer()
Out = Annotated[str, typer.Argument(help="An output folder, or a Dataset YAML that names one.", show_default=False)]


@app.command()
def train(
    out: Out,
    run: Annotated[str | None, typer.Option(help="The key of a published run (the newest).")] = None,
    estimator: Annotated[str | None, typer.Option(help="The name of a scikit-learn estimator.")] = None,
    metric: Annotated[str | None, typer.Option(help="The name of a scikit-learn scorer.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Do not compare with the model in service.")] = False,
    approve: Annotated[bool, typer.Option("--approve", help="Give the approval that the Dataset asks for.")] = False,
) -> None:
    """Train on a published run and promote the best model, as salvage_train does."""
    from salvage.pipeline import train
    from salvage.report import write_report

    changes = {"estimator": estimator, "parameters": {}} if estimator else {}
    attempt = train.start(
        options.output_folder(out), run, force, None, **changes, **{"metric": metric} if metric else {}
    )
    try:
        _train(attempt, approve)
    finally:
        output.print(f"Report: {write_report(attempt)}")


def _train(attempt: "Attempt", is_approved: bool) -> None:
    from salvage.pipeline import describe_training, train
    from salvage.store.attempt import Skipped

    with progress_bar("plan"):
        plan = train.plan(attempt)
    if isinstance(plan, Skipped):
        return output.print(f"Skipped: {plan.reason}")
    show(describe_training.planned(plan))
    with progress_bar("fit"):
        proposal = train.compare(attempt)
    show(train.summary(attempt))
    if train.awaits_approval(attempt) and (is_approved or (sys.stdin.isatty() and typer.confirm("Promote it?"))):
        train.approve(attempt, getpass.getuser())
    if proposal.outcome == "proposed":
        show(describe_training.decided(train.promote(attempt), attempt.id))
    return None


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
    from salvage.pipeline import describe_training
    from salvage.store import registry

    output.print(describe_training.promotion(registry.rollback(options.output_folder(out), to)))
