"""What the report needs from the data. A worker saves it, so that a page is built from small records alone."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from salvage.core.mask import Bits, count, pack
from salvage.core.records import Record
from salvage.guard.results import GuardResult
from salvage.pipeline.run import Run
from salvage.pipeline.run_changes import Comparison, compare_runs
from salvage.profile.bias import Bias
from salvage.profile.gap_map import GapMap, draw_map
from salvage.profile.mechanism import Mechanism
from salvage.profile.summary import Block
from salvage.store.attempt import Attempt
from salvage.store.plan import Plan
from salvage.store.status import Headline

MAX_BIASES = 6
_MASK_BYTES = 128_000_000


class Figures(Record):
    stored_as = "figures"

    map: GapMap
    row_deletion: Block
    column_deletion: Block
    """Unlike the profile's, both start from the rows and features that the search had."""
    mechanism: Mechanism
    biases: list[Bias]
    """Of the first sub-sets."""
    comparison: Comparison | None


def save_figures(run: Run) -> None:
    run.attempt.save(_draw(run))
    best = run.plan.subsets[0]
    results = [run.attempt.load(GuardResult, scope) for scope in ("source", "subsets")]
    headline = Headline(
        missing_share=run.profile.missing_share,
        cells=best.cells,
        confidence=best.mean_confidence,
        warnings=sum(len(result.warnings) for result in results),
    )
    run.attempt.save(headline)


def figures_of(attempt: Attempt) -> Figures | None:
    """Return the saved figures. For an attempt that did not get that far, draw them from what it left."""
    stages = {status.stage: status for status in attempt.stages}
    if "report" in stages:  # what has just failed, or run out of memory, is not tried again here
        return attempt.load(Figures) if stages["report"].state == "done" else None
    if not attempt.is_done("profile"):
        return None
    return _draw_once(attempt, *(stages[name].seconds for name in ("profile", "maximize") if name in stages))


@lru_cache(8)
def _draw_once(attempt: Attempt, *seconds: float) -> Figures:
    """The seconds of the stages tell one try of them from the next."""
    return _draw(Run(attempt))


def current_plan(run: Run) -> Plan | None:
    """A plan's file outlasts the stage that wrote it when an earlier stage runs again."""
    return run.plan if run.attempt.is_done("maximize") else None


def _draw(run: Run) -> Figures:
    profile = run.profile
    plan = current_plan(run)
    ranks = [subset.rank for subset in plan.subsets] if plan else []
    kept = (pack(run.kept(rank)) for rank in ranks)
    by_row, by_column = _deletions(run, plan)
    return Figures(
        map=draw_map(profile.rows, len(profile.features), run.time, _columns(run, profile.features), kept),
        row_deletion=by_row,
        column_deletion=by_column,
        mechanism=run.mechanism,
        biases=[run.bias(rank) for rank in ranks[:MAX_BIASES]],
        comparison=run.previous and compare_runs(profile, plan, *run.previous),
    )


def _columns(run: Run, names: list[str]) -> Iterator[Bits]:
    """Yield the columns' bits, reading a block at a time, so that the mask is never held whole."""
    step = max(1, _MASK_BYTES * 8 // run.profile.rows)
    for start in range(0, len(names), step):
        yield from run.mask(names[start : start + step]).bits


def _deletions(run: Run, plan: Plan | None) -> tuple[Block, Block]:
    """Return what deleting incomplete rows, and incomplete columns, leaves of what the search had."""
    if plan is None:
        return run.profile.row_deletion, run.profile.column_deletion
    target = run.dataset.target
    usable = run.mask([target]).bits[0] if target else pack(np.ones(run.profile.rows, bool))
    complete = usable.copy()
    gapless = 0
    for bits in _columns(run, plan.features):
        complete &= bits
        gapless += not (usable & ~bits).any()
    return _block(count(complete), len(plan.features)), _block(count(usable), gapless)


def _block(rows: int, columns: int) -> Block:
    return Block(rows=rows, columns=columns, cells=rows * columns)
