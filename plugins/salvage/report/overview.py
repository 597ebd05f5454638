"""The page that lists each dataset with its last state and its trends."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from salvage.core import display
from salvage.report.page import render
from salvage.report.status import Standing
from salvage.wording import percent


@dataclass(frozen=True)
class Listed:
    """An attempt, and the address of its page."""

    dataset: str
    output: str
    kind: str
    started: datetime
    standing: Standing
    run_id: str
    address: str


@dataclass(frozen=True)
class Trend:
    label: str
    values: list[float]
    """Oldest first."""
    format: Callable[[float], str]


@dataclass(frozen=True)
class History:
    """The attempts of one dataset, oldest first."""

    name: str
    output: str
    runs: list[Listed]

    @property
    def last(self) -> dict[str, Listed]:
        return {run.kind: run for run in self.runs}

    @property
    def is_failing(self) -> bool:
        return any(run.standing.tone == "bad" for run in self.last.values())

    @property
    def trends(self) -> list[Trend]:
        return _trends(self.runs)


def overview_page(listed: Iterable[Listed]) -> str:
    by_dataset = defaultdict(list)
    for each in sorted(listed, key=lambda each: each.started):
        by_dataset[each.dataset, each.output].append(each)
    histories = [History(name, output, runs) for (name, output), runs in by_dataset.items()]
    return render("overview", datasets=sorted(histories, key=lambda each: (not each.is_failing, each.name)), links=())


def _trends(runs: list[Listed]) -> list[Trend]:
    # Scores of different metrics do not make one line.
    metric = next((run.standing.metric for run in reversed(runs) if run.standing.metric), None)
    standings = [run.standing for run in runs if run.standing.metric in (None, metric)]

    def values(key: str) -> list[float]:
        return [value for standing in standings if (value := standing.figures.get(key)) is not None]

    trends = [
        Trend("Missing share", values("missing_share"), percent),
        Trend("Salvaged cells", values("cells"), display.number),
        Trend("Confidence, sub-set 1", values("confidence"), "{:.1f}".format),
        Trend(f"Model score ({metric})" if metric else "Model score", values("score"), display.number),
        Trend("Confidence, scores", values("score_confidence"), "{:.1f}".format),
    ]
    return [trend for trend in trends if trend.values]
