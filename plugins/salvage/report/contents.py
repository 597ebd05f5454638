"""What each kind of page shows: the records that an attempt has saved so far."""

import json
from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any

from salvage.core import display
from salvage.dataset import Dataset
from salvage.guard.results import Check
from salvage.ingest import Ingested
from salvage.pipeline.figures import current_plan, figures_of
from salvage.pipeline.health.run_state import guard_results
from salvage.pipeline.run import Run
from salvage.profile.gap_map import compress
from salvage.profile.outages import Outage
from salvage.profile.summary import ColumnProfile, Profile
from salvage.report import training
from salvage.report.rendering import outage_length
from salvage.settings.base import duration_text
from salvage.store.attempt import Attempt
from salvage.store.plan import FrontierColumns, Plan, Written
from salvage.store.scoring_records import Batch, Scores, ScoringPlan
from salvage.store.training_records import ImputerFit, Leaderboard, ModelCard, TrainingPlan
from salvage.wording import counted, percent, some

MAX_OUTAGES = 10
_GAP_NOTES: dict[str | None, str] = {"slow": "slow sensor", "skipped": "skipped station"}
_CONSTRAINTS = {
    "require",
    "exclude",
    "min_rows",
    "min_columns",
    "min_class_rows",
    "min_group_coverage",
    "min_period_coverage",
    "period",
}


def prepare(attempt: Attempt) -> dict[str, Any]:
    run = Run(attempt)
    figures = figures_of(attempt)
    profile = run.profile if figures else None
    plan = current_plan(run) if figures else None
    constraints = _constraints(attempt.dataset)
    data = None
    if profile and figures:
        table = _script_data(profile, plan, _frontier_data(attempt, profile, plan) if plan else None)
        data = {"map": figures.map.model_dump(), "table": table}
    return {
        **_reading(attempt),
        "checks": _checks(attempt),
        "profile": profile,
        "plan": plan,
        "outages": [(outage.columns, _outage_cells(outage)) for outage in profile.outages[:MAX_OUTAGES]]
        if profile
        else [],
        "has_machines": profile and any(outage.machine for column in profile.by_column for outage in column.outages),
        "constraints": constraints,
        "narrowest": next((width for width, rows in enumerate(plan.rows, 1) if rows), 1) if plan else 1,
        "frontier": plan and _frontier(plan),
        "paths": [subset.path for subset in attempt.load(Written).subsets] if attempt.is_done("materialize") else [],
        "figures": figures,
        "data": data,
    }


def train(attempt: Attempt) -> dict[str, Any]:
    board = attempt.find(Leaderboard)
    card = attempt.find(ModelCard)
    fit = attempt.find(ImputerFit)
    reliance = card.reliance if card else {}
    tested = [column for column in fit.columns if column["error"] is not None] if fit else []
    return {
        "plan": attempt.find(TrainingPlan),
        "board": board,
        "entries": training.ranked(board) if board else [],
        "findings": training.Findings.of(attempt),
        "interval": training.interval,
        "pairs": lambda truths, fills: sorted(pair for pair in zip(truths, fills, strict=True) if None not in pair),
        "reliance": reliance,
        "fit": fit,
        "filled": sorted(tested, key=lambda column: -reliance.get(column["name"], 0)),
        "checks": [],
        "ingested": None,
    }


def score(attempt: Attempt) -> dict[str, Any]:
    batch = attempt.find(Batch)
    return {
        **_reading(attempt),
        "plan": attempt.find(ScoringPlan),
        "batch": batch,
        "scores": batch or (attempt.load(Scores) if attempt.is_done("predict") else None),
        "checks": _checks(attempt),
    }


def _reading(attempt: Attempt) -> dict[str, Any]:
    ingested = attempt.find(Ingested)
    markers: Counter[str] = Counter()
    for counts in ingested.markers.values() if ingested else ():
        markers.update(counts)
    return {"ingested": ingested, "markers": markers.most_common()}


def _outage_cells(outage: Outage) -> list[str]:
    """Return its start, end, length and machine."""
    if outage.ongoing:
        end = "still out"
    elif outage.start:
        end = outage.end or "–"
    else:
        end = "–" if outage.last_row is None else f"row {outage.last_row:,}"
    return [outage.start or f"row {outage.first_row:,}", end, outage_length(outage), outage.machine or "–"]


def _constraints(dataset: Dataset) -> list[str]:
    """Return the settings that limit the search, as the user would write them."""
    given = dataset.model_dump(include=_CONSTRAINTS, exclude_defaults=True)
    lines = []
    for key, value in given.items():
        if isinstance(value, list):
            value = f"[{some(value)}]"
        lines.append(f"{key}: {duration_text(value) if isinstance(value, timedelta) else value}")
    return lines


def _frontier_data(attempt: Attempt, profile: Profile, plan: Plan) -> dict[str, Any]:
    """Sensors are given by their position among the profile's features."""
    data = {
        "rows": plan.rows,
        "bound": plan.bound,
        "greedyRows": plan.greedy_rows,
        "firstRows": plan.subsets[0].rows,
        "isConstrained": bool(_constraints(attempt.dataset) or plan.classes),
    }
    columns = attempt.find(FrontierColumns)
    if columns:
        position = {name: position for position, name in enumerate(profile.features)}
        for change, widths in columns.model_dump().items():
            data[change] = [[position[plan.features[column]] for column in width] for width in widths]
    return data


def _frontier(plan: Plan) -> dict[str, dict[str, list[int]]]:
    """Return each curve in rows and in cells, in the order in which they are drawn."""
    rows = {"bound": plan.bound, "greedy": plan.greedy_rows, "best": plan.rows}
    cells = {name: [width * count for width, count in enumerate(curve, 1)] for name, curve in rows.items()}
    return {"rows": rows, "cells": cells}


def _checks(attempt: Attempt) -> list[Check]:
    """Failures first, then warnings."""
    checks = [check for result in guard_results(attempt) for check in result.checks]
    return sorted(checks, key=lambda check: (check.success, check.severity == "warn"))


def _script_data(profile: Profile, plan: Plan | None, frontier: dict[str, Any] | None) -> str:
    """Return, compressed, all that grows with the number of columns. The page's script draws it."""
    features = [column for column in profile.by_column if column.is_feature]
    place = {column.name: place for place, column in enumerate(features)}
    notes = defaultdict(list)
    for reason, names in plan.set_aside.items() if plan else ():
        for name in names:
            notes[name].append(reason)
    for column in features:
        if column.is_silent:
            notes[column.name].append("no value at all" if column.missing == profile.rows else "stopped reporting")
        if column.gap_kind in _GAP_NOTES:
            notes[column.name].append(_GAP_NOTES[column.gap_kind])
        if column.held:
            notes[column.name].append(f"{counted(column.held, 'cell')} held")
        if column.is_constant and "constant" not in notes[column.name]:
            notes[column.name].append("constant")
    outages = [column.longest_outage for column in features]
    data = {
        "rows": profile.rows,
        "sensors": {
            "name": list(place),
            "missing": [column.missing for column in features],
            "share": [percent(column.missing / profile.rows) for column in features],
            "outage": [outage.length if outage else 0 for outage in outages],
            "outageText": [outage_length(outage) if outage else "" for outage in outages],
            "outages": [
                [{"length": outage.length, "cells": _outage_cells(outage)} for outage in column.outages]
                for column in features
            ],
            "outageCount": [max(column.outage_count, len(column.outages)) for column in features],
            "range": list(map(_range, features)),
            "notes": [notes[name] for name in place],
        },
        "greedyOrder": [place[name] for name in plan.greedy_order] if plan else [],
        "subsets": [[place[name] for name in subset.columns] for subset in plan.subsets] if plan else [],
        "frontier": frontier,
    }
    return compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode())


def _range(column: ColumnProfile) -> str:
    ends = dict.fromkeys(end for end in (column.low, column.high) if end is not None)
    return " to ".join(map(display.number, ends))
