"""The page that lists all datasets, and the page of one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from salvage.core.storage import Location
from salvage.errors import SalvageError
from salvage.report import trends
from salvage.report.rendering import Link, render
from salvage.store.problems import Problem
from salvage.store.status import RunSummary, Status


@dataclass(frozen=True)
class DatasetView:
    """A dataset's status, and where its links lead."""

    status: Status
    output: str
    address: str
    report_address: Callable[[str, str, str], str]
    """Gives the address of a report from its DAG id, run id and attempt."""

    @property
    def severity(self) -> str | None:
        return self.status.problems[0].severity if self.status.problems else None

    @cached_property
    def trends(self) -> list[trends.Trend]:
        return trends.of_runs(self.status.runs)

    def run_address(self, run: RunSummary) -> str | None:
        """A run of the command line has no page in Airflow."""
        return self.report_address(run.dag_id, run.run_id, run.attempt) if run.dag_id and run.run_id else None

    def attempt_address(self, attempt: str | None) -> str | None:
        return next((self.run_address(run) for run in self.status.runs if run.attempt == attempt), None)

    @property
    def problems(self) -> list[Problem]:
        return self.status.problems


def overview_page(views: Iterable[DatasetView], links: Sequence[Link] = ()) -> str:
    """Datasets with errors come first, then those with warnings."""
    order = {"error": 0, "warning": 1, None: 2}
    return render("overview", views=sorted(views, key=lambda v: (order[v.severity], v.status.dataset)), links=links)


def dataset_page(view: DatasetView, root: Location | None, links: Sequence[Link] = ()) -> str:
    """The history of the scores is read from `root`, and left out without it."""
    try:
        scoring = trends.of_scores(root) if root else trends.ScoringTrends()
    except SalvageError:
        scoring = trends.ScoringTrends()  # the damaged record is among the open problems
    return render("dataset", view=view, status=view.status, scoring=scoring, links=links)
