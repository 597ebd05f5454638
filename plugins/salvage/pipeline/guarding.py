"""The guard stages: gather what the suites read, save the result, and stop on a failure."""

from typing import Any

from salvage.core.mask import Mask
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, digest
from salvage.guard import changes
from salvage.guard.evidence import Evidence, read_back
from salvage.guard.results import Check, GuardResult
from salvage.guard.runner import validate
from salvage.guard.suite import Scope, Suite
from salvage.pipeline.materializing import file_columns
from salvage.pipeline.progress import report_progress
from salvage.pipeline.run import Run
from salvage.profile.suspects import Suspects
from salvage.settings.base import duration_text
from salvage.store.manifest import Subset
from salvage.store.plan import Written
from salvage.store.publishing import faults
from salvage.store.subsets import CONFIDENCE, ROW
from salvage.store.tables import load_mask, save_mask
from salvage.wording import some


class FileFaults(Record):
    faults: list[str]


def guard_source(run: Run) -> None:
    guards = run.dataset.guards
    dead = set(run.profile.dead)
    before = run.previous and run.previous[1]
    parameters = findings(run) | {
        "features": run.features,
        "max_outage": guards.max_outage and duration_text(guards.max_outage),
        "group_columns": [run.dataset.group] if run.dataset.group else [],
        "live_features": [name for name in run.features if name not in dead],
        "newly_dead_sensors": before and changes.newly_dead_sensors(run.profile, before, run.dataset.aliases),
        "missing_jump": before and changes.missing_jump(run.profile, before, guards.max_missing_jump),
        "new_joint_gaps": before and changes.new_joint_gaps(run.profile, before),
    }
    evidence = Evidence(run.mask(run.table.schema.names), run.table.read)
    _conclude(run, "source", _validate(run, "source", parameters, evidence, "source"))


def findings(run: Run) -> dict[str, Any]:
    """Return what ingest and the profile noticed, by the name of the check that reports it."""
    ingested = run.ingested
    suspects = run.attempt.load(Suspects)
    dead = run.profile.dead
    return {
        "dead_sensors": [f"no value in {some(dead)}"] if dead else [],
        "unreadable_files": [file.reason for file in ingested.skipped],
        "schema_changes": [f"{change.column}: {change.detail}" for change in ingested.schema_changes],
        "unlisted_words": [
            f"{words.column} is text because of {some(list(map(repr, words.counts)), 3)}; "
            f"if that is no value, add {words.line}"
            for words in ingested.words
        ],
        "sentinels": [sentinel.message for sentinel in suspects.sentinels],
        "flatlines": [flatline.message for flatline in suspects.flatlines],
    }


def read_back_shard(run: Run, shard: int) -> None:
    """Do one mapped task's share. `guard_subsets` reads the files that no task has read."""
    for subset in run.attempt.load(Written).subsets:
        file = subset.files[shard]
        mask, found = _read_back(run, file)
        save_mask(_saved(run, file, "arrow"), mask)
        FileFaults(faults=found).save(_saved(run, file, "json"))


def guard_subsets(run: Run) -> None:
    checks = []
    subsets = run.attempt.load(Written).subsets
    for subset in subsets:
        checks += _guard_subset(run, subset)
        report_progress(subset.rank, len(subsets))
    run.file("read-back").remove()
    _conclude(run, "subsets", checks)


def _guard_subset(run: Run, subset: Subset) -> list[Check]:
    dataset = run.dataset
    guards = dataset.guards
    changed = []

    def read(file: StoredFile) -> Mask:
        saved = FileFaults.find(_saved(run, file, "json"))
        mask, found = (load_mask(_saved(run, file, "arrow")), saved.faults) if saved else _read_back(run, file)
        changed.extend(found)
        return mask

    evidence = Evidence.of_files(run.root, subset.files, read)
    bias = run.bias(subset.rank) if guards.max_bias else None
    before = run.previous[0].subsets[0] if run.previous and subset.rank == 1 else None
    parameters = {
        "features": subset.columns,
        "complete_columns": [*subset.columns, *filter(None, [dataset.target])],
        "planned_rows": subset.rows,
        "planned_columns": [*file_columns(run, subset), ROW, CONFIDENCE],
        "least_confidence": 100 * len(subset.columns) // (len(run.features) - len(run.profile.dead)),
        "classes": list(run.plan.classes) if run.plan.classes and dataset.class_rows else None,
        "min_class_rows": dataset.class_rows,
        "changed_files": changed,
        "bias": bias and ([bias.summary] if bias.effect > (guards.max_bias or 0) else []),
        "shrinkage": before and changes.shrinkage(subset.cells, before.cells, guards.max_shrink),
    }
    return _validate(run, "subsets", parameters, evidence, f"sub-set {subset.rank}")


def _read_back(run: Run, file: StoredFile) -> tuple[Mask, list[str]]:
    return read_back(run.root, file), faults(run.root, [file])


def _saved(run: Run, file: StoredFile, suffix: str) -> Location:
    return run.file(f"read-back/{digest(file.path)}.{suffix}")


def _validate(run: Run, scope: Scope, parameters: dict[str, Any], evidence: Evidence, subject: str) -> list[Check]:
    settings = run.dataset.model_dump(mode="json", include={"guards", "time", "id", "group", "target"})
    parameters = settings.pop("guards") | settings | parameters
    return validate(run.attempt.load(Suite, scope), parameters, evidence, subject, run.attempt)


def _conclude(run: Run, scope: Scope, checks: list[Check]) -> None:
    run.attempt.save(GuardResult(checks=checks), scope).raise_on_failure()
