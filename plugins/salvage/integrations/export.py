"""Bringing the tools that a Dataset's `export` names up to date with its output folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from salvage.core.storage import Connections, Location, digest
from salvage.dataset import Dataset
from salvage.errors import InputError, SalvageError
from salvage.settings.export import Mlflow, ScoresTable
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.export_records import FailedExport, SentToMlflow
from salvage.store.training_records import Decision


def export(dataset: Dataset, root: Location, connections: Connections, *, recheck: bool = False) -> list[str]:
    """Send all that has not been sent, and return a line on each tool. One tool's fault does not stop the other.

    With `recheck`, MLflow is asked what it has, so that a new or restored server is filled again.
    """
    settings = dataset.export
    tools: dict[str, tuple[str, Callable[[], str]]] = {}
    if settings.scores:
        tools["scores"] = (
            f"The table {settings.scores.table}",
            partial(_export_scores, settings.scores, root, connections),
        )
    if settings.mlflow:
        tools["mlflow"] = "MLflow", partial(_export_trainings, settings.mlflow, dataset.name, root, recheck)
    lines = []
    errors: dict[str, Exception] = {}
    for setting, (title, send) in tools.items():
        record = FailedExport.location(root, setting)
        try:
            lines.append(send())
            record.remove()
        except (SalvageError, OSError) as error:
            errors[title] = error
            # Other libraries' messages can quote credentials, so they are not stored.
            cause = error if isinstance(error, SalvageError) else "it could not be reached or written; see the log"
            FailedExport(cause=f"{title} is not up to date: {cause}", at=datetime.now(UTC)).save(record)
    if errors:
        causes = ". ".join(f"{title} is not up to date: {error}" for title, error in errors.items())
        message = f"{causes}. The results are safe in {root}, and the next run or `salvage export` sends them"
        is_lasting = all(type(error) is InputError for error in errors.values())
        raise InputError(message) if is_lasting else OSError(message)
    return lines


@contextmanager
def open_database(settings: ScoresTable, connections: Connections) -> Iterator[Any]:
    """Yield the SQLAlchemy engine of the scores' database."""
    import sqlalchemy

    try:
        engine = (
            connections.database(settings.conn_id) if settings.conn_id else sqlalchemy.create_engine(str(settings.url))
        )
    except (sqlalchemy.exc.ArgumentError, ImportError) as error:
        raise InputError(f"cannot open the database: {error}") from None
    try:
        yield engine
    finally:
        engine.dispose()


def _export_scores(settings: ScoresTable, root: Location, connections: Connections) -> str:
    from salvage.integrations.scores_table import export_scores

    with open_database(settings, connections) as engine:
        rows = export_scores(root, engine, settings.table)
    return f"Wrote {rows:,} scores to the table {settings.table}"


def _export_trainings(settings: Mlflow, name: str, root: Location, recheck: bool) -> str:
    file = root / f"state/mlflow-{digest(name + settings.model_dump_json())[:12]}.json"
    sent = (None if recheck else SentToMlflow.find(file)) or SentToMlflow()
    history = registry.history(root)
    attempts = Attempt.newest_first(root, "train")
    ended = {attempt.id for attempt in attempts if attempt.id in sent.trainings or has_ended(attempt)}
    trainings = ended | {promotion.model for promotion in history}
    new = sorted(trainings - set(sent.trainings))
    if not new and sent.promotions == len(history):
        return "MLflow is up to date"
    try:
        from salvage.integrations.mlflow_tracking import export_trainings
    except ModuleNotFoundError as error:
        raise InputError(f"{error}; install airflow-provider-salvage[mlflow]") from None
    export_trainings(root, name, settings, new)
    SentToMlflow(trainings=sorted(trainings), promotions=len(history)).save(file)
    return f"MLflow is up to date: its alias {settings.alias} follows the model in service"


def has_ended(attempt: Attempt) -> bool:
    """Whether a training has come to a decision."""
    decision = attempt.find(Decision)
    return decision is not None and decision.outcome != "proposed"
