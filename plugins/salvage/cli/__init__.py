"""The `salvage` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import sys

import typer

from salvage.cli import export, models, prepare, score, status
from salvage.cli.console import errors
from salvage.errors import SalvageError

app = typer.Typer(
    help="Find, guard and train on the largest fully observed sub-sets of an incomplete table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(prepare.app)
app.add_typer(models.app)
app.add_typer(score.app)
app.add_typer(status.app)
app.add_typer(export.app)


def main() -> None:
    # Importing the data libraries makes millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (SalvageError, OSError) as error:
        errors.print(f"Error: {error}")
        raise SystemExit(1) from None
    finally:
        gc.freeze()
