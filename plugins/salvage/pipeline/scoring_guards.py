"""The guards of a scoring run: gather what the suites read, save the result, and stop on a failure."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import key_time
from salvage.core.parts import IngestedTable
from salvage.core.tables import Flags
from salvage.guard.evidence import Evidence
from salvage.guard.results import Check, GuardResult
from salvage.guard.runner import validate
from salvage.guard.suite import Rule, Suite
from salvage.ingest import Ingested
from salvage.store.attempt import Attempt
from salvage.store.publishing import require_intact
from salvage.store.scoring_records import Scores, ScoringPlan, SensorReport
from salvage.wording import counted

# The expectations that judge each row alone.
_ROW_BY_ROW = (
    "expect_column_values_",
    "expect_column_value_",
    "expect_column_pair_values_",
    "expect_multicolumn_",
    "expect_select_column_values_",
)


def guard_rows(attempt: Attempt, table: IngestedTable, is_new: Flags) -> None:
    """Run the user's own `source` suite.

    A rule on single rows sees only the new ones, so that an old fault holds up no later row. The others see the whole
    window, as in a prepare run. Rules on the target or the number of rows are about learning, and are left out.
    """
    ingested = attempt.load(Ingested)
    dataset = ingested.with_roles(attempt.dataset)
    rules = [rule for rule in attempt.load(Suite, "source").rules if not _is_about_learning(rule, dataset.target)]
    if not rules:
        return

    # What only a prepare run finds is not set here, so a rule that reads it is skipped.
    parameters: dict[str, Any] = {name: None for rule in rules for name in rule.parameters.values()}
    parameters |= dataset.guards.model_dump(mode="json") | {"time": dataset.time, "id": dataset.id}
    parameters["group"] = dataset.group
    parameters["features"] = [name for name in table.schema.names if name not in dataset.role_columns]
    by_scope = defaultdict(list)
    for rule in rules:
        by_scope[rule.type.startswith(_ROW_BY_ROW)].append(rule)
    checks: list[Check] = []
    for is_row_by_row, chosen in by_scope.items():
        evidence = Evidence.of_table(table, is_new if is_row_by_row else is_new | _in_window(table, ingested))
        checks += validate(
            Suite(rules=chosen), parameters, evidence, "new rows" if is_row_by_row else "source", attempt
        )
    attempt.save(GuardResult(checks=checks), "source").raise_on_failure()


def _in_window(table: IngestedTable, ingested: Ingested) -> Flags:
    start = ingested.window[0]
    if start is None or not ingested.time:
        return np.ones(table.rows, bool)
    times = key_time(table.read(ingested.time), ingested.time)
    return np.asarray(pc.greater_equal(times, pa.scalar(start, times.type)).fill_null(True))


def _is_about_learning(rule: Rule, target: str | None) -> bool:
    named = [rule.kwargs.get(key) for key in ("column", "column_A", "column_B")]
    for key in "columns", "column_list", "column_set":
        if isinstance(rule.kwargs.get(key), list):
            named += rule.kwargs[key]
    return rule.type.startswith("expect_table_row_count") or (target is not None and target in named)


def guard_scores(attempt: Attempt) -> None:
    settings = attempt.dataset.scoring
    scores = attempt.load(Scores)
    sensors = attempt.load(SensorReport)
    require_intact(attempt.root, scores.files)
    most = settings.max_review_share
    parameters = settings.model_dump(mode="json") | {
        "planned_rows": attempt.load(ScoringPlan).rows,
        "min_share_above_floor": None if most is None else round(1 - most, 12),
        "absent_sensors": [str(fault) for fault in sensors.faults if fault.kind == "absent"],
        "stray_times": [
            f"{stray.file} has {counted(stray.rows, 'row')} dated {stray.time}"
            for stray in attempt.load(Ingested).stray_times
        ],
    }
    evidence = replace(Evidence.of_files(attempt.root, scores.files), sensors=sensors)
    checks = validate(attempt.load(Suite, "scores"), parameters, evidence, "scores", attempt)
    attempt.save(GuardResult(checks=checks), "scores").raise_on_failure()
