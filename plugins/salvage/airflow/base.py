"""What all operators share: finding the Dataset, handing an attempt on, and failing without a useless retry."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSkipException,
    DownstreamTasksSkipped,
    Stats,
)
from airflow.providers.standard.utils.skipmixin import SkipMixin
from airflow.sdk import BaseOperator, Context

from salvage.airflow.catalog import complete, dataset_files, listed_dataset
from salvage.airflow.form import apply_form
from salvage.airflow.ids import safe_id
from salvage.airflow.links import ReportLink
from salvage.dataset import Dataset
from salvage.errors import ConnectionNotFoundError, SalvageError

if TYPE_CHECKING:
    from salvage.core.storage import Connections, Location
    from salvage.store.attempt import Attempt, Kind

HANDLE = "salvage_attempt"
"""The XCom key under which a task that starts an attempt leaves its handle, before it can fail."""
ERROR = "salvage_error"
"""The XCom key under which a task says why it failed before it had an attempt."""
AFTER_SKIPS: Any = "none_failed_min_one_success"
"""The trigger rule of a task that also runs when some of those before it were skipped for lack of work."""
_MAX_ERROR_LENGTH = 2000
_MAX_NAME_LENGTH = 64
DatasetLike = Dataset | Mapping[str, Any] | str | os.PathLike[str]


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except ConnectionNotFoundError:
        raise
    except SalvageError as error:
        raise AirflowFailException(str(error)) from None


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Each task loads its libraries anew, and Python would spend a fifth of that time searching them for garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def connections() -> "Connections":
    from salvage.airflow.connections import AirflowConnections

    return AirflowConnections()


def output_of(dataset: Dataset) -> "Location":
    return connections().locate(str(dataset.output), dataset.output_conn_id)


def handle_of(attempt: "Attempt") -> dict[str, Any]:
    """Return all that another task needs to find the attempt."""
    return attempt.dataset.model_dump(include={"name", "output", "output_conn_id"}) | {"attempt": attempt.id}


def open_attempt(handle: Mapping[str, Any]) -> "Attempt":
    from salvage.store.attempt import Attempt

    return Attempt(connections().locate(handle["output"], handle["output_conn_id"]), handle["attempt"])


def allow_estimator_of(task: BaseOperator, dataset: DatasetLike | None, context: Context) -> None:
    """Load the user's own Dataset, which allows its estimator class. An attempt's files cannot allow one."""
    if dataset is not None:
        with no_retry_on_bad_input():
            _load(task, dataset, context)
        return
    for file in dataset_files().values():
        with suppress(SalvageError):  # the watcher reports it
            Dataset.from_yaml(file)


def _load(task: BaseOperator, dataset: DatasetLike, context: Context) -> Dataset:
    is_yaml = isinstance(dataset, str) and dataset.endswith((".yaml", ".yml"))
    return Dataset.of(task.render_template(dataset, context) if is_yaml else dataset)


def send_gauges(attempt: "Attempt", figures: Mapping[str, Any]) -> None:
    """Send the figures that are numbers to Airflow's metrics, which refuse a name that is not ASCII."""
    for name, value in figures.items():
        if isinstance(value, int | float):
            Stats.gauge(f"salvage.{safe_id(attempt.dataset.name)}.{name}", float(value))


def live_figures(attempt: "Attempt") -> dict[str, Any]:
    """Return how well the model in service has matched the labels that came lately."""
    from salvage.store import registry
    from salvage.store.scoring_records import LiveAccuracy

    card = registry.current(attempt.root)
    accuracy = LiveAccuracy.of(attempt.root).in_service(card) if card else None
    if accuracy is None:
        return {}
    return {"live_score": accuracy.recent.score.value, "live_recall": accuracy.recent.recall.value}


def take_arguments(kwargs: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Remove these keys from a task group's arguments, and return them for one of its operators."""
    return {key: kwargs.pop(key) for key in keys if key in kwargs}


def skip_followers(task: SkipMixin, context: Context, followers: Iterable[Any]) -> None:
    """Have the scheduler skip these direct followers, and go on. `skip` alone would end the task as a success."""
    with suppress(DownstreamTasksSkipped):
        task.skip(context["ti"], followers)  # the XCom that it leaves is enough


def _backfill_end(context: Context) -> datetime | None:
    return context["data_interval_end"] if context["dag_run"].run_type == "backfill" else None


class SalvageOperator(BaseOperator, SkipMixin):
    """Runs `work`. Bad input and failed guards fail the task at once, and other errors are retried."""

    operator_extra_links = (ReportLink(),)
    ui_color = "#d9ece7"
    inherits_from_skipmixin = True
    lineage: str | None = None
    """The step of `salvage.integrations.lineage` whose inputs and outputs are this task's."""
    settled_only = False
    _attempt: "Attempt | None" = None
    """The one that this task has started or opened."""
    _idle: tuple[Any, ...] = ()
    """The later tasks that have nothing to do."""

    def __init__(self, *, retries: int = 2, **kwargs: Any) -> None:
        super().__init__(retries=retries, **kwargs)

    def execute(self, context: Context) -> Any:
        self._idle = ()
        try:
            with _fewer_collections(), no_retry_on_bad_input(), self._recording_outcome(context):
                result = self.work(context)
        except AirflowSkipException:
            skip_followers(self, context, self._idle)
            raise
        if self._idle:
            context["ti"].xcom_push("return_value", result)  # `skip` does not return
            self.skip(context["ti"], self._idle)
        return result

    def leave_out(self, tasks: Iterable[Any]) -> None:
        """Have these later tasks skipped without starting a process for them, unless this task fails."""
        self._idle = (*self._idle, *tasks)

    def followers(self, kind: type) -> list[Any]:
        """Return the tasks of this class that directly follow this one, mapped or not."""
        return [task for task in self.downstream_list if task.task_type == kind.__name__]

    @contextmanager
    def _recording_outcome(self, context: Context) -> Iterator[None]:
        """Keep the dataset's status up to date or, without an attempt, leave the reason for the run's tab."""
        try:
            yield
        except SalvageError as error:
            if self._attempt is None and not getattr(self, "run", None):
                context["ti"].xcom_push(ERROR, {"message": str(error)[:_MAX_ERROR_LENGTH]})
            raise
        finally:
            is_mapped = context["ti"].map_index not in (None, -1)
            if self._attempt and not is_mapped:
                from salvage.pipeline import health

                health.refresh_after(self._attempt, has_ended=False)

    def work(self, context: Context) -> Any:
        raise NotImplementedError

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Airflow's OpenLineage provider calls this, where it is installed and set up."""
        from salvage.airflow.lineage import operator_lineage

        return operator_lineage(self.lineage, self._attempt)

    def start_attempt(self, context: Context, kind: "Kind", dataset: Dataset, is_narrowed: bool = False) -> "Attempt":
        from salvage.store.attempt import Attempt

        origin = {"dag_id": self.dag_id, "run_id": context["run_id"]}
        attempt = Attempt.start(
            output_of(dataset), kind, dataset, origin, _backfill_end(context), is_narrowed=is_narrowed
        )
        self._attempt = attempt
        context["ti"].xcom_push(HANDLE, handle_of(attempt))
        return attempt

    def wants_settled_only(self, context: Context) -> bool:
        return self.settled_only or bool(context["params"].get("settled_only"))

    def conclude(self, attempt: "Attempt", lines: Iterable[str], **figures: Any) -> dict[str, Any]:
        """Log a summary, send its numbers to Airflow's metrics, and return what goes to the next task."""
        self.log.info("%s", "\n".join(lines))
        send_gauges(attempt, figures)
        return handle_of(attempt) | figures


class AttemptOperator(SalvageOperator):
    """Continues the attempt of an earlier task.

    :param run: the `output` of the task before. It is a template field, so it also sets the dependency.
    """

    template_fields: Sequence[str] = ("run",)

    def __init__(self, *, run: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.run = run

    def open_attempt(self) -> "Attempt":
        self._attempt = open_attempt(self.run)
        return self._attempt


class ModelOperator(AttemptOperator):
    """Continues an attempt with work that fits or opens a model.

    :param dataset: the Dataset whose estimator class may be imported. With None, those of the listed Datasets may.
    """

    def __init__(self, *, dataset: DatasetLike | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dataset = dataset

    def execute(self, context: Context) -> Any:
        allow_estimator_of(self, self.dataset, context)
        return super().execute(context)


class DatasetOperator(SalvageOperator):
    """Starts from a Dataset.

    :param dataset: a Dataset, its settings, the path of its YAML file, or the path of its data. In its source,
        query, output and connection ids, Jinja is rendered. With None, the param `dataset` names a listed one.
    :param source: replaces the Dataset's, as do `conn_id`, `output_dir`, `output_conn_id` and `until`. Templated.
    :param form: whether to apply the params of `salvage.airflow.form.form_params`.
    :param settled_only: whether to leave out files that changed within the Dataset's `settle`.
    """

    template_fields: Sequence[str] = ("source", "conn_id", "output_dir", "output_conn_id", "until")

    def __init__(
        self,
        *,
        dataset: DatasetLike | None,
        source: str | None = None,
        conn_id: str | None = None,
        output_dir: str | None = None,
        output_conn_id: str | None = None,
        until: str | None = None,
        form: bool = False,
        settled_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dataset = dataset
        self.source = source
        self.conn_id = conn_id
        self.output_dir = output_dir
        self.output_conn_id = output_conn_id
        self.until = until
        self.form = form
        self.settled_only = settled_only

    def resolve(self, context: Context) -> Dataset:
        """Return the Dataset with its templates rendered, and with this task's arguments and the form applied."""
        dataset = self.resolve_without_form(context)
        return apply_form(dataset, context["params"]) if self.form else dataset

    def resolve_without_form(self, context: Context) -> Dataset:
        dataset = self._given(context)
        settings = dataset.model_dump(include={"source", "query", "conn_id", "output", "output_conn_id"})
        # Each value is rendered exactly once, so that text from a trigger cannot become a template.
        settings = self.render_template(settings, context)
        overrides = {
            "source": self.source,
            "conn_id": self.conn_id,
            "output": self.output_dir,
            "output_conn_id": self.output_conn_id,
            "until": self.until,
        }
        settings |= {key: value for key, value in overrides.items() if value}
        if dataset.window and not (self.until or dataset.until):
            settings["until"] = _backfill_end(context)
        if "name" not in dataset.model_fields_set:
            settings["name"] = self.default_name()
        return complete(dataset.updated(**settings))

    def default_name(self) -> str:
        """Return the name for a Dataset that has none."""
        group = self.task_id.rpartition(".")[0]
        name = f"{self.dag_id}.{group}".rstrip(".")[-_MAX_NAME_LENGTH:]
        return re.sub(r"^\W+", "", name)

    def _given(self, context: Context) -> Dataset:
        if self.dataset is None:
            return listed_dataset(context["params"]["dataset"])
        return _load(self, self.dataset, context)
