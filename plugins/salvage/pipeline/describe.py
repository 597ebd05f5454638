"""What each stage found, in a few lines for a task log or a terminal."""

from collections import Counter, defaultdict
from datetime import timedelta

from salvage.guard.results import GuardResult
from salvage.pipeline.run import Run
from salvage.profile.outages import Outage
from salvage.profile.summary import Block, Profile
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest, PlannedSubset
from salvage.store.plan import Written
from salvage.wording import some


def ingested(run: Run) -> list[str]:
    found = run.ingested
    read, taken = defaultdict[str, list[str]](list), defaultdict[str, Counter[str]](Counter)
    for file in reversed(found.files):
        read[file.how + " (parsed before)" * file.cached].append(file.name)
    for name, counts in found.markers.items():
        for cause, cells in counts.items():
            taken[cause][name] = cells
    causes = [
        f"{cause} ({cells.total():,}) in {some([name for name, _ in cells.most_common()], 2)}"
        for cause, cells in taken.items()
    ]
    lines = [f"Read {run.table.rows:,} rows × {len(run.table.schema):,} columns from {len(found.files):,} file(s)"]
    lines += [f"  {some(names, 2)}: {how}" for how, names in read.items()][:3]
    lines += [f"  Skipped {file.name}: {file.reason}" for file in found.skipped]
    lines += [f"  Still being written: {some(found.waiting)}"] * bool(found.waiting)
    lines += [f"  Taken as missing: {some(causes, separator='; ')}"] * bool(causes)
    lines += [f"  Held {found.held_cells:,} cells"] * bool(found.held_cells)
    lines += [f"  Left out {rows:,} rows: {cause}" for cause, rows in found.dropped_rows.items()]
    return lines + [f"  {note}" for note in found.notes]


def profiled(profile: Profile) -> list[str]:
    partial = [column for column in profile.by_column if 0 < column.missing < profile.rows]
    worst = sorted(partial, key=lambda column: -column.missing)
    lines = [
        f"{profile.missing_cells:,} cells are missing ({profile.missing_share:.1%}), "
        f"in {profile.distinct_patterns:,} pattern(s)",
        f"  Deleting incomplete rows would leave {_block(profile.row_deletion)}",
        f"  Deleting incomplete columns would leave {_block(profile.column_deletion)}",
    ]
    if worst:
        lines.append(f"  Most missing: {some([f'{c.name} ({c.missing / profile.rows:.1%})' for c in worst], 3)}")
    lines += [f"  Missing together in {g.rows:,} rows: {some(g.columns, 3)}" for g in profile.groups[:3]]
    return lines + [f"  Outage of {_outage(outage)}" for outage in profile.outages[:3]]


def guarded(result: GuardResult) -> list[str]:
    passed = sum(check.success for check in result.checks)
    return [f"{passed} of {len(result.checks)} checks passed", *(f"  Warning: {check}" for check in result.warnings)]


def subset(planned: PlannedSubset) -> str:
    proof = "proved best for its width" if planned.proved else f"the bound for its width is {planned.bound or 0:,} rows"
    if planned.label != "largest":
        proof = planned.label + (", proved best" if planned.proved else "")
    return f"  {planned.rank}. {len(planned.columns):,} × {planned.rows:,} = {planned.cells:,} cells ({proof})"


def planned(run: Run) -> list[str]:
    plan = run.plan
    lines = ["Sub-sets, as columns × rows", *map(subset, plan.subsets)]
    lines += [f"  Set aside as {reason}: {some(names)}" for reason, names in plan.set_aside.items()]
    if plan.labelled_rows is not None and plan.labelled_rows < run.table.rows:
        lines.append(f"  Set aside {run.table.rows - plan.labelled_rows:,} rows without a target")
    return lines + [f"  Mending {some(r.columns, 3)} would add {r.cells_gained:,} cells" for r in plan.repairs[:1]]


def published(attempt: Attempt, manifest: Manifest) -> list[str]:
    verb = "Published" if manifest.attempt == attempt.id else "Published before, from the same data and settings:"
    return [f"{verb} run {manifest.key} in {attempt.root}, as columns × rows", *map(subset, manifest.subsets)]


def stage(run: Run, name: str) -> tuple[list[str], dict[str, float]]:
    """The lines and the key figures of a stage between ingest and publish."""
    if name == "profile":
        return profiled(run.profile), {"missing_cells": run.profile.missing_cells}
    if name == "maximize":
        return planned(run), {"planned_cells": run.plan.subsets[0].cells}
    if name == "materialize":
        subsets = run.attempt.load(Written).subsets
        return [f"Wrote {written.rows:,} rows to {written.path}" for written in subsets], {}
    scope = "source" if name == "guard source" else "subsets"
    result = run.attempt.load(GuardResult, scope)
    return guarded(result), {f"{scope}_warnings": len(result.warnings)}


def _block(block: Block) -> str:
    return f"{block.columns:,} columns × {block.rows:,} rows" if block.cells else "nothing"


def _outage(outage: Outage) -> str:
    length = f"{outage.rows:,} rows" if outage.seconds is None else str(timedelta(seconds=round(outage.seconds)))
    return f"{length} from {outage.start or f'row {outage.first_row:,}'}: {some(outage.columns, 3) or 'no rows at all'}"
