"""Running a suite with Great Expectations."""

from typing import Any

from salvage.guard.importing import import_great_expectations

import_great_expectations()

import great_expectations as gx  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from great_expectations.data_context.types.base import (  # noqa: E402
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.exceptions import GreatExpectationsError  # noqa: E402
from great_expectations.execution_engine import pandas_execution_engine  # noqa: E402
from great_expectations.expectations.registry import get_expectation_impl  # noqa: E402

from salvage.errors import InputError  # noqa: E402
from salvage.guard.evidence import Evidence  # noqa: E402
from salvage.guard.expectations import EVIDENCE, EvidenceExpectation  # noqa: E402
from salvage.guard.results import Check  # noqa: E402
from salvage.guard.suite import Rule, Suite  # noqa: E402
from salvage.settings.guards import Guards  # noqa: E402
from salvage.settings.scoring import Scoring  # noqa: E402
from salvage.store.attempt import Attempt  # noqa: E402
from salvage.wording import some  # noqa: E402

# Below this size it would hash every cell of the frame twice, for a fingerprint that nothing here reads.
pandas_execution_engine.HASH_THRESHOLD = 0

MAX_LOADED_CELLS = 200_000_000
_SETTINGS = {*Guards.model_fields, *Scoring.model_fields}
_MILDER = {"fail": "warn", "warn": '"off"'}
_SHAPE_ONLY = ("expect_table_column", "expect_table_row_count", "expect_column_to_exist")


class _Frame(pd.DataFrame):
    def memory_usage(self, *_: Any, **__: Any) -> Any:
        """Great Expectations asks only to compare with `HASH_THRESHOLD`. On a wide table, the true answer is slow."""
        return pd.Series([0])


def validate(
    suite: Suite, parameters: dict[str, Any], evidence: Evidence, subject: str, attempt: Attempt | None = None
) -> list[Check]:
    """Do the work of `runner.validate` in this process."""
    candidates = [(rule, rule.bind(parameters)) for rule in suite.rules]
    bound = [(rule, kwargs) for rule, kwargs in candidates if kwargs is not None]
    expectations = [_build(rule, kwargs, place) for place, (rule, kwargs) in enumerate(bound)]
    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    bars = ProgressBarsConfig(globally=False)
    context = gx.get_context(DataContextConfig(store_backend_defaults=stores, progress_bars=bars), mode="ephemeral")
    asset = context.data_sources.add_pandas("salvage").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": _frame(evidence, expectations)})
    validation: Any = batch.validate(gx.ExpectationSuite(subject, expectations))
    by_place = {result.expectation_config.meta["place"]: result for result in validation.results}  # in any order
    checks = [_check(rule, kwargs, by_place[place], subject) for place, (rule, kwargs) in enumerate(bound)]
    if attempt and attempt.dataset.export.great_expectations:
        from salvage.guard.project import save_to_project

        # Data Docs can word only Great Expectations' own expectations.
        for place, (rule, _) in enumerate(bound):
            by_place[place].expectation_config.description = checks[place].expected if rule.description else None
        save_to_project(validation, attempt, subject)
    return checks


def _build(rule: Rule, kwargs: dict[str, Any], place: int) -> Any:
    try:
        return get_expectation_impl(rule.type)(**kwargs, meta={"place": place})
    except (GreatExpectationsError, ValueError, TypeError) as error:
        raise InputError(f"the check {rule.name} is not valid: {' '.join(str(error).split())}") from None


def _frame(evidence: Evidence, expectations: list[Any]) -> pd.DataFrame:
    """Return a frame of the table's shape that holds values only in the columns that some expectation reads."""
    names = list(evidence.mask.names)
    rows = evidence.mask.rows
    read = {name for expectation in expectations for name in _columns_read(expectation, names)}
    loaded = [name for name in names if name in read]
    if rows * len(loaded) > MAX_LOADED_CELLS:
        raise InputError(
            f"the suite reads {rows * len(loaded):,} cells whole, and the limit is {MAX_LOADED_CELLS:,}; "
            "name fewer columns in it, or use Salvage's expectations, which read only the mask"
        )
    values = evidence.read(loaded).to_pandas() if loaded else {}
    blank = np.broadcast_to(np.nan, (rows, len(names)))
    frame = _Frame(blank, columns=names, copy=False)
    if loaded:
        frame = _Frame({name: values[name] if name in read else blank[:, 0] for name in names}, copy=False)
    frame.attrs[EVIDENCE] = evidence
    return frame


def _columns_read(expectation: Any, names: list[str]) -> list[str]:
    if isinstance(expectation, EvidenceExpectation) or expectation.expectation_type.startswith(_SHAPE_ONLY):
        named: list[str] = []
    else:
        single = [getattr(expectation, key, None) for key in ("column", "column_A", "column_B")]
        named = [*filter(None, single), *getattr(expectation, "column_list", [])] or names
    return names if getattr(expectation, "row_condition", None) else named


def _check(rule: Rule, kwargs: dict[str, Any], result: Any, subject: str) -> Check:
    # A limit goes by the name under which the user sets it.
    settings = {key: name for key, name in rule.parameters.items() if name in _SETTINGS}
    limits = {settings.get(key, key): value for key, value in kwargs.items() if not rule.description or _is_limit(key)}
    wish = rule.description or rule.type.removeprefix("expect_").replace("_", " ")
    return Check(
        name=rule.name,
        subject=subject,
        severity=rule.severity,
        success=bool(result.success),
        expected=f"{wish} ({_text(limits)})" if limits else wish,
        observed=_observed(result),
        setting=None if result.success else f"guards: {{severity: {{{rule.name}: {_MILDER[rule.severity]}}}}}",
    )


def _is_limit(key: str) -> bool:
    return key.startswith(("min_", "max_")) or key in ("value", "mostly")


def _observed(result: Any) -> str:
    # The message of an exception stands either at the top or under each metric that failed.
    for info in (result.exception_info, *result.exception_info.values()):
        if hasattr(info, "get") and info.get("exception_message"):
            return f"an error: {info['exception_message']}"
    found = result.result
    mismatched = found.get("details", {}).get("mismatched")
    if mismatched:
        return _text(mismatched)
    if "unexpected_count" in found:
        # In quotes, digits show that they are text, as an id is.
        examples = [repr(cell) if isinstance(cell, str) else cell for cell in found.get("partial_unexpected_list", [])]
        return f"{found['unexpected_count']:,} unexpected values" + (f", such as {_text(examples)}" if examples else "")
    return _text(found.get("observed_value", "met" if result.success else "not met"))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return some([f"{key}: {_text(item)}" for key, item in value.items()])
    if isinstance(value, list | tuple):
        return f"[{some([_text(item) for item in value])}]"
    if isinstance(value, float):
        return f"{value:,.6g}"
    return f"{value:,}" if type(value) is int else str(value)
