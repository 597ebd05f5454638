"""Saving a guard's result in the user's own Great Expectations project, whose Data Docs then show it."""

import html
import re
from pathlib import Path
from typing import Any

import great_expectations as gx
from great_expectations.core import RunIdentifier
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)

from salvage.errors import InputError
from salvage.store.attempt import Attempt

_CONFIG = "great_expectations.yml"


def save_to_project(result: Any, attempt: Attempt, subject: str) -> None:
    """Store the validation result and add its page to the Data Docs. Doing it again replaces both."""
    dataset = attempt.dataset
    context = gx.get_context(context_root_dir=_context_folder(str(dataset.export.great_expectations)), mode="file")
    suite = "salvage-" + re.sub(r"\W+", "-", f"{dataset.name} {subject}")  # a dot would make a folder
    run = RunIdentifier(run_name=attempt.id, run_time=attempt.started)
    result.suite_name = suite
    result.meta["run_id"] = run
    result.meta["active_batch_definition"] = {"data_asset_name": dataset.name}  # for the index
    result.meta["batch_spec"] = {"data_asset_name": dataset.name}  # for the page
    for each in result.results:
        each.result = _escaped(each.result)
        each.expectation_config.description = _escaped(each.expectation_config.description)
        each.expectation_config.kwargs.update(_escaped(each.expectation_config.kwargs))
    key = ValidationResultIdentifier(ExpectationSuiteIdentifier(suite), run, suite)
    context.validation_results_store.set(key, result)
    context.build_data_docs(resource_identifiers=[key])


def _escaped(value: Any) -> Any:
    """Data Docs write names and cells into their pages as HTML, and those come from users' files."""
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return html.escape(value, quote=False) if isinstance(value, str) else value


def _context_folder(project: str) -> Path:
    """Great Expectations would make a new project in any folder, also in a misspelt one."""
    for folder in Path(project), Path(project) / "gx":
        if (folder / _CONFIG).is_file():
            return folder
    raise InputError(f"export.great_expectations: {project} holds no {_CONFIG}; name the folder of your project")
