"""A dataset's health: the problems that are open now, told from small stored records."""

from datetime import UTC, datetime

from salvage.core.storage import Location
from salvage.dataset import Dataset
from salvage.pipeline.health import scoring, source, training
from salvage.pipeline.health.records import Records
from salvage.store.problems import Problem


def open_problems(dataset: Dataset, root: Location) -> list[Problem]:
    """Return the dataset's open problems: errors first, then the oldest."""
    records = Records(dataset, root, datetime.now(UTC))
    problems = [problem for area in (source, training, scoring) for problem in area.problems(records)]
    return sorted(problems, key=lambda problem: (problem.severity != "error", problem.since))
