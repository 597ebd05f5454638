"""What each stage found, in a few lines for a task log or a terminal."""

from collections import Counter, defaultdict
from datetime import timedelta

from salvage.guard.results import GuardResult
from salvage.ingest import Ingested
from salvage.pipeline.run import Run
from salvage.profile.outages import Outage
from salvage.profile.summary import Block, Profile
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest, PlannedSubset
from salvage.store.plan import Repair, Written
from salvage.wording import percent, some

_LINES = 3  # of each kind; the report has the rest
_NAMES = 3  # in one line


def ingested(run: Run) -> list[str]:
    found = run.ingested
    files_by_format = defaultdict(list)
    for file in reversed(found.files):
        files_by_format[f"{file.how} (parsed before)" if file.cached else file.how].append(file.name)

    lines = [f"Read {run.table.rows:,} rows × {len(run.table.schema):,} columns from {len(found.files):,} file(s)"]
    lines += [f"  {some(names, 2)}: {how}" for how, names in files_by_format.items()][:_LINES]
    lines += [f"  Skipped {file.name}: {file.reason}" for file in found.skipped]
    if found.waiting:
        lines.append(f"  Still being written: {some(found.waiting)}")
    causes = _missing_by_cause(found)
    if causes:
        lines.append(f"  Taken as missing: {some(causes, separator='; ')}")
    if found.held_cells:
        lines.append(f"  Held {found.held_cells:,} cells")
    lines += [f"  Left out {rows:,} rows: {cause}" for cause, rows in found.dropped_rows.items()]
    return lines + [f"  {note}" for note in found.notes]


def profiled(profile: Profile, with_deletions: bool = True) -> list[str]:
    lines = [
        f"{profile.missing_cells:,} cells are missing ({profile.missing_share:.1%}), "
        f"in {profile.distinct_patterns:,} pattern(s)",
    ]
    if with_deletions:
        lines.append(f"  Deleting incomplete rows would leave {_block(profile.row_deletion)}")
        lines.append(f"  Deleting incomplete columns would leave {_block(profile.column_deletion)}")
    if profile.held_cells:
        measured = profile.rows * profile.columns - profile.missing_cells - profile.held_cells
        lines.append(f"  {measured:,} cells are measured, and {profile.held_cells:,} repeat a held reading")
    for join in profile.joins:
        share = percent(join.matched_rows / max(1, join.rows))
        lines.append(
            f"  The join {join.name} matched {join.matched_rows:,} of {join.rows:,} rows ({share}) by {join.by}"
        )
    partly_missing = [column for column in profile.by_column if 0 < column.missing < profile.rows]
    partly_missing.sort(key=lambda column: -column.missing)
    if partly_missing:
        shares = [f"{column.name} ({column.missing / profile.rows:.1%})" for column in partly_missing]
        lines.append(f"  Most missing: {some(shares, _NAMES)}")
    for group in profile.groups[:_LINES]:
        lines.append(f"  Missing together in {group.rows:,} rows: {some(group.columns, _NAMES)}")
    lines += [f"  Outage of {_outage(outage)}" for outage in profile.outages[:_LINES]]
    return lines + [f"  {advice}" for advice in profile.advice[:_LINES]]


def guarded(result: GuardResult) -> list[str]:
    passed = sum(check.success for check in result.checks)
    return [f"{passed} of {len(result.checks)} checks passed", *(f"  Warning: {check}" for check in result.warnings)]


def subset(planned: PlannedSubset) -> str:
    if planned.label != "largest":
        proof = f"{planned.label}, proved best" if planned.proved else planned.label
    elif planned.proved:
        proof = "proved best for its width"
    else:
        proof = f"the bound for its width is {planned.bound or 0:,} rows"
    return f"  {planned.rank}. {len(planned.columns):,} × {planned.rows:,} = {planned.cells:,} cells ({proof})"


def planned(run: Run) -> list[str]:
    plan = run.plan
    lines = ["Sub-sets, as columns × rows", *map(subset, plan.subsets)]
    lines += [f"  Set aside as {reason}: {some(names)}" for reason, names in plan.set_aside.items()]
    if plan.labelled_rows is not None and plan.labelled_rows < run.table.rows:
        lines.append(f"  Set aside {run.table.rows - plan.labelled_rows:,} rows without a target")
    if plan.repairs:
        lines.append(f"  Mending {_repaired(plan.repairs[0])} would add {plan.repairs[0].cells_gained:,} cells")
    return lines


def published(attempt: Attempt, manifest: Manifest) -> list[str]:
    verb = "Published" if manifest.attempt == attempt.id else "Published before, from the same data and settings:"
    return [f"{verb} run {manifest.key} in {attempt.root}, as columns × rows", *map(subset, manifest.subsets)]


def stage(run: Run, name: str) -> tuple[list[str], dict[str, float]]:
    """Return the lines and the key figures of a stage between ingest and publish."""
    if name == "profile":
        # Sub-sets have labelled rows only, so deleting from all rows would seem to beat them.
        has_unlabelled = any(column.missing for column in run.profile.by_column if column.name == run.dataset.target)
        return profiled(run.profile, with_deletions=not has_unlabelled), {"missing_cells": run.profile.missing_cells}
    if name == "maximize":
        return planned(run), {"planned_cells": run.plan.subsets[0].cells}
    if name == "materialize":
        subsets = run.attempt.load(Written).subsets
        return [f"Wrote {written.rows:,} rows to {written.path}" for written in subsets], {}
    scope = "source" if name == "guard source" else "subsets"
    result = run.attempt.load(GuardResult, scope)
    return guarded(result), {f"{scope}_warnings": len(result.warnings)}


def _missing_by_cause(found: Ingested) -> list[str]:
    cells_by_cause: dict[str, Counter[str]] = defaultdict(Counter)
    for column, counts in found.markers.items():
        for cause, cells in counts.items():
            cells_by_cause[cause][column] = cells
    return [
        f"{cause} ({cells.total():,}) in {some([column for column, _ in cells.most_common()], 2)}"
        for cause, cells in cells_by_cause.items()
    ]


def _block(block: Block) -> str:
    return f"{block.columns:,} columns × {block.rows:,} rows" if block.cells else "nothing"


def _outage(outage: Outage) -> str:
    length = f"{outage.rows:,} rows" if outage.seconds is None else str(timedelta(seconds=round(outage.seconds)))
    start = outage.start or f"row {outage.first_row:,}"
    machine = "" if outage.machine is None else f" on {outage.machine}"
    return f"{length} from {start}{machine}: {some(outage.columns, _NAMES) or 'no rows at all'}"


def _repaired(repair: Repair) -> str:
    if repair.is_shared_outage:
        return f"the outage of all sensors in {repair.rows_gained:,} rows"
    return some(repair.columns, _NAMES)
