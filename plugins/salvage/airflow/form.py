"""The form that a manual trigger offers."""

import posixpath
from collections.abc import Mapping
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any

from airflow.sdk import Param

from salvage.dataset import Dataset
from salvage.errors import InputError


def form_params() -> dict[str, Param]:
    """Return the fields of the form. One that is left empty keeps the Dataset's setting."""
    return {
        "source": Param(
            None,
            type=["null", "string"],
            title="Only these files",
            description=(
                "One file or a pattern within the Dataset's source, such as 2026-03-*.csv. Such a run is published "
                "beside the others: it does not become the newest, and does not change the dataset's health."
            ),
        ),
        "top_k": Param(
            None,
            type=["null", "integer"],
            minimum=1,
            title="Number of sub-sets",
            description="How many complete sub-sets to publish. Empty keeps the Dataset's top_k.",
        ),
        "method": Param(
            None,
            type=["null", "string"],
            enum=[None, "optimal", "greedy"],
            title="Search method",
            description="optimal finds the largest sub-sets; greedy is quicker, and may find smaller ones.",
        ),
        "until": Param(
            None,
            type=["null", "string"],
            format="date-time",
            title="Only rows until",
            description="Reproduce the window that ended at this time. Such a run does not become the newest.",
        ),
    } | settled_param()


def settled_param() -> dict[str, Param]:
    description = "Leave out files that changed within the Dataset's settle time, since they may be half written."
    return {"settled_only": Param(False, type="boolean", title="Only settled files", description=description)}


def apply_form(dataset: Dataset, params: Mapping[str, Any]) -> Dataset:
    changes = {key: params[key] for key in ("top_k", "method", "until") if params.get(key)}
    if params.get("source"):
        changes["source"] = _within(dataset.source or "", params["source"])
    return dataset.updated(**changes)


def _within(source: str, wanted: str) -> str:
    """Whoever may trigger a run may narrow its source, but may not have other files read."""
    source = source.rstrip("/")
    folder = source
    while has_magic(folder):
        folder = posixpath.dirname(folder)
    if wanted in (source, posixpath.basename(source)):
        return source
    name = PurePosixPath(wanted.removeprefix(f"{folder}/"))
    pattern = PurePosixPath(source.removeprefix(folder).lstrip("/") or "*")
    matches = folder == source or ("**" not in wanted and name.match(str(pattern)))
    is_deeper = folder != source and "**" not in source and len(name.parts) != len(pattern.parts)
    if not source or name.is_absolute() or ".." in name.parts or "::" in wanted or is_deeper or not matches:
        raise InputError(f"the source {wanted!r} is not within the Dataset's source {source!r}; name one of its files")
    return f"{folder}/{name}"
