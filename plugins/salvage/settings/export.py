"""The other tools to which results are sent."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from salvage.settings.base import Settings


def _refuse_password(url: str | None, advice: str) -> str | None:
    # Settings are saved in manifests and shown in reports.
    if url and urlsplit(url).password:
        raise ValueError(f"the address holds a password, which would be saved with the results; {advice}")
    return url


class ScoresTable(Settings):
    """A database table that holds the standing score of each row."""

    table: str = Field(pattern=r"^[^.]+(\.[^.]+)?$")
    """Its name, as `table` or `schema.table`. Salvage creates it."""
    conn_id: str | None = None
    """The Airflow connection to the database."""
    url: str | None = None
    """A SQLAlchemy address without a password, such as `sqlite:////data/scores.db`, in place of `conn_id`."""

    @field_validator("url")
    @classmethod
    def _url_holds_no_password(cls, url: str | None) -> str | None:
        return _refuse_password(url, "use conn_id, or the driver's own way, such as PGPASSWORD")

    @model_validator(mode="after")
    def _names_one_database(self) -> Self:
        if bool(self.conn_id) == bool(self.url):
            raise ValueError("give either conn_id or url")
        return self


class Mlflow(Settings):
    """An MLflow server that receives each training and each promoted model."""

    tracking_uri: str | None = None
    """Its address. Without it, the environment's `MLFLOW_TRACKING_URI` is used."""
    experiment: str | None = None
    """The experiment that holds the trainings. By default it is `salvage-<name>`."""
    model: str | None = None
    """The name under which models are registered. By default it is `salvage-<name>`."""
    alias: str = Field(default="champion", pattern=r"^[\w-]+$")
    """The alias that points to the model in service."""

    @field_validator("tracking_uri")
    @classmethod
    def _uri_holds_no_password(cls, uri: str | None) -> str | None:
        return _refuse_password(uri, "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD")


class Export(Settings):
    """Where copies of the results go. The output folder stays the record, so changing this starts no new run."""

    scores: ScoresTable | None = None
    """A database table that holds the standing score of each row."""
    mlflow: Mlflow | None = None
    """An MLflow server that receives each training and each promoted model."""
    great_expectations: str | None = None
    """The folder of a Great Expectations project, whose Data Docs then show the guards' results."""
