"""What each kind of page shows: the records that an attempt has saved so far."""

import json
from collections import Counter, defaultdict
from typing import Any

from salvage.core import display
from salvage.guard.results import Check, GuardResult
from salvage.ingest import Ingested
from salvage.pipeline.figures import current_plan, figures_of
from salvage.pipeline.run import Run
from salvage.profile.gap_map import squeeze
from salvage.profile.outages import Outage
from salvage.profile.summary import ColumnProfile, Profile
from salvage.store.attempt import Attempt
from salvage.store.plan import Plan, Written
from salvage.store.scoring_records import Batch, Scores, ScoringPlan
from salvage.store.training_records import Decision, ImputerFit, Leaderboard, ModelCard, TrainingPlan
from salvage.wording import counted, percent


def prepare(attempt: Attempt) -> dict[str, Any]:
    run = Run(attempt)
    figures = figures_of(attempt)
    profile, plan = (run.profile, current_plan(run)) if figures else (None, None)
    return {
        **_reading(attempt),
        "checks": _checks(attempt, {"guard source": "source", "guard sub-sets": "subsets"}),
        "profile": profile,
        "plan": plan,
        "outages": profile and _one_of_each(profile.outages),
        "frontier": plan and _frontier(plan),
        "paths": [subset.path for subset in attempt.load(Written).subsets] if attempt.is_done("materialize") else [],
        "figures": figures,
        "data": profile and figures and {"map": figures.map.model_dump(), "table": _script_data(profile, plan)},
    }


def train(attempt: Attempt) -> dict[str, Any]:
    board, card, fit = attempt.find(Leaderboard), attempt.find(ModelCard), attempt.find(ImputerFit)
    reliance = card.reliance if card else {}
    tested = [column for column in fit.columns if column["error"] is not None] if fit else []
    return {
        "plan": attempt.find(TrainingPlan),
        "board": board,
        "chosen": board and next((entry for entry in board.entries if entry.name == board.chosen), None),
        "decision": attempt.find(Decision),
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
        "checks": _checks(attempt, {"guard scores": "scores"}),
    }


def outage_length(outage: Outage) -> str:
    return counted(outage.rows, "row") if outage.seconds is None else display.duration(outage.seconds)


def _reading(attempt: Attempt) -> dict[str, Any]:
    ingested = attempt.find(Ingested)
    markers: Counter[str] = Counter()
    for counts in ingested.markers.values() if ingested else ():
        markers.update(counts)
    return {"ingested": ingested, "markers": markers.most_common()}


def _one_of_each(outages: list[Outage]) -> list[Outage]:
    """Only the longest of a sensor's outages, so that one bad sensor does not fill the list."""
    longest: dict[object, Outage] = {}
    for outage in outages:
        longest.setdefault(tuple(outage.columns) or outage.first_row, outage)
    return list(longest.values())


def _frontier(plan: Plan) -> dict[str, dict[str, list[int]]]:
    """Each curve in rows and in cells, in the order in which they are drawn."""
    rows = {"bound": plan.bound, "greedy": plan.greedy_rows, "best": plan.rows}
    cells = {name: [width * count for width, count in enumerate(curve, 1)] for name, curve in rows.items()}
    return {"rows": rows, "cells": cells}


def _checks(attempt: Attempt, scopes: dict[str, str]) -> list[Check]:
    """Failures first, then warnings."""
    ran = [status.stage for status in attempt.stages if status.stage in scopes and status.state != "running"]
    results = filter(None, (attempt.find(GuardResult, scopes[stage]) for stage in ran))
    checks = [check for result in results for check in result.checks]
    return sorted(checks, key=lambda check: (check.success, check.severity == "warn"))


def _script_data(profile: Profile, plan: Plan | None) -> str:
    """All that grows with the number of columns is squeezed, and drawn by the page's script."""
    features = [column for column in profile.by_column if column.is_feature]
    place = {column.name: place for place, column in enumerate(features)}
    notes = defaultdict(list)
    for reason, names in plan.set_aside.items() if plan else ():
        for name in names:
            notes[name].append(reason)
    for column in features:
        if column.is_silent:
            notes[column.name].append("no value at all" if column.missing == profile.rows else "stopped reporting")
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
            "range": list(map(_range, features)),
            "notes": [notes[name] for name in place],
        },
        "greedyOrder": [place[name] for name in plan.greedy_order] if plan else [],
        "subsets": [[place[name] for name in subset.columns] for subset in plan.subsets] if plan else [],
        "frontier": plan and plan.model_dump(include={"rows", "bound", "greedy_rows"}),
    }
    return squeeze(json.dumps(data, separators=(",", ":"), allow_nan=False).encode())


def _range(column: ColumnProfile) -> str:
    ends = dict.fromkeys(end for end in (column.low, column.high) if end is not None)
    return " to ".join(map(display.number, ends))
