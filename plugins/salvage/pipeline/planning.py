"""The maximize stage: hold rows out, search, and decide which sub-sets to write."""

from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage import maximizer
from salvage.core.arrays import from_numpy
from salvage.core.mask import Mask, pack, unpack
from salvage.core.storage import token
from salvage.core.tables import Column
from salvage.core.target import Task, task_of
from salvage.errors import InputError, require_columns
from salvage.pipeline.run import Ahead, Run
from salvage.settings.search import SearchSettings
from salvage.store.manifest import HeldOut, PlannedSubset
from salvage.store.plan import FrontierColumns, Plan, Repair
from salvage.store.subsets import ROW, write_table
from salvage.store.tables import save_mask
from salvage.training.split import hold_out


@dataclass(frozen=True)
class _Target:
    task: Task | None = None
    held_out: tuple[NDArray[np.bool_], str] | None = None
    """The rows, and how they were chosen."""
    labelled: NDArray[np.bool_] | None = None
    training: Column | None = field(default=None, repr=False)
    """Null in the held-out rows."""

    @property
    def classes(self) -> Column | None:
        return self.training if self.task == "classification" else None


class _Search(NamedTuple):
    features: list[str]
    set_aside: dict[str, list[str]]
    target: _Target
    mask: Mask
    frontier: maximizer.Frontier


def search_ahead(run: Run) -> None:
    """Search before the stage begins. This writes nothing, and leaves any fault for the stage to raise."""
    start = perf_counter()
    with suppress(Exception):
        run.ahead["maximize"] = Ahead(_search(run), perf_counter() - start)


def maximize(run: Run) -> None:
    ahead = run.ahead.pop("maximize", None)
    search: _Search = ahead.result if ahead else _search(run)
    features, set_aside, target, mask, frontier = search
    chosen: list[tuple[Any, maximizer.Subset]] = [
        ("weighted" if run.dataset.weights else "largest", subset) for subset in frontier.top()
    ]
    informative = _informative(run, frontier, features, target, [subset for _, subset in chosen])
    if informative:
        chosen.append(("informative", informative))
    kept = np.stack([mask.complete(subset.columns) for _, subset in chosen])
    save_mask(run.file("kept.arrow"), Mask([str(rank + 1) for rank in range(len(chosen))], mask.rows, kept))
    plan = Plan(
        token=token(),
        features=features,
        set_aside=set_aside,
        task=target.task,
        labelled_rows=None if target.labelled is None else int(target.labelled.sum()),
        held_out=target.held_out and _save_held_out(run, *target.held_out),
        classes=None if target.classes is None else _count_classes(target.classes),
        rows=frontier.rows,
        bound=frontier.bound,
        greedy_rows=frontier.greedy_rows,
        greedy_order=frontier.greedy_order,
        subsets=[
            _describe(run, place + 1, label, subset, unpack(kept[place], mask.rows), target)
            for place, (label, subset) in enumerate(chosen)
        ],
        repairs=[Repair.model_validate(r, from_attributes=True) for r in maximizer.repairs(frontier, chosen[0][1])],
    )
    added, removed = zip(*frontier.column_changes(), strict=True)
    run.attempt.save(FrontierColumns(added=list(added), removed=list(removed)))
    run.attempt.save(plan)


def _candidates(run: Run) -> tuple[list[str], dict[str, list[str]]]:
    """Return the features to search, and the others by the reason they are set aside."""
    dataset = run.dataset
    for setting in ("require", "exclude", "weights"):
        require_columns(getattr(dataset, setting), run.table.schema.names, setting)
    constant = [column.name for column in run.profile.by_column if column.is_feature and column.is_constant]
    set_aside = {
        "excluded": [name for name in dataset.exclude if name not in dataset.role_columns],
        "constant": [name for name in constant if dataset.target and name not in dataset.require + dataset.exclude],
    }
    left_out = {name for names in set_aside.values() for name in names}
    features = [name for name in run.features if name not in left_out]
    if not features:
        raise InputError(f"{dataset.title} has no feature to choose from: each is constant or excluded")
    return features, {reason: names for reason, names in set_aside.items() if names}


def _target(run: Run) -> _Target:
    dataset = run.dataset
    if dataset.target is None:
        return _Target()
    target = run.roles[dataset.target]
    if target.null_count == len(target):
        raise InputError(f"{dataset.title}: the target {dataset.target!r} has no value in any row")
    task = task_of(target, dataset.training.task)
    flags, method = hold_out(run.roles, dataset, task, run.time)
    return _Target(task, (flags, method), target.is_valid().to_numpy(), pc.if_else(flags, None, target))


def _save_held_out(run: Run, flags: NDArray[np.bool_], method: str) -> HeldOut:
    file = run.root / f"runs/{run.key}/held-out-{token()}.parquet"
    return HeldOut(method=method, file=write_table(run.root, file, pa.table({ROW: np.flatnonzero(flags)})))


def _search(run: Run) -> _Search:
    features, set_aside = _candidates(run)
    target = _target(run)
    mask = run.mask(features)
    if target.labelled is not None:
        np.bitwise_and(mask.bits, pack(target.labelled), out=mask.bits)
    return _Search(features, set_aside, target, mask, _frontier(run, mask, target))


def _frontier(run: Run, mask: Mask, target: _Target) -> maximizer.Frontier:
    dataset = run.dataset
    searched = set(mask.names)
    settings = SearchSettings.parse(
        dataset.model_dump(include=set(SearchSettings.model_fields))
        | {
            "exclude": [],
            "require": [name for name in dataset.require if name not in dataset.role_columns],
            "weights": {name: weight for name, weight in dataset.weights.items() if name in searched},
            "min_class_rows": dataset.class_rows if target.classes is not None else dataset.min_class_rows,
        }
    )

    def labelled_only(column: Column | None) -> Column | None:
        return column if column is None or target.labelled is None else pc.if_else(target.labelled, column, None)

    group = run.roles[dataset.group] if dataset.group else None
    quotas = maximizer.quotas(settings, target.classes, labelled_only(group), labelled_only(run.time))
    usable_rows = mask.rows if target.labelled is None else int(target.labelled.sum())
    return maximizer.search(mask, settings, quotas, usable_rows)


def _informative(
    run: Run, frontier: maximizer.Frontier, features: list[str], target: _Target, chosen: list[maximizer.Subset]
) -> maximizer.Subset | None:
    if target.training is None or not run.dataset.informative:
        return None
    sampled = dict(zip(run.sample.table.column_names, run.sample.table.columns, strict=True))
    columns = {name: sampled[name] for name in features}
    weights = maximizer.information_weights(columns, target.training.take(run.sample.rows))
    best = maximizer.best_weighted(frontier, weights)
    return None if best is None or frontier.is_near_copy(best, chosen) else best


def _describe(
    run: Run,
    rank: int,
    label: Literal["largest", "weighted", "informative"],
    subset: maximizer.Subset,
    kept: NDArray[np.bool_],
    target: _Target,
) -> PlannedSubset:
    times = {} if run.time is None else pc.min_max(run.time.filter(from_numpy(kept, pa.bool_()))).as_py()
    first, last = (None if times.get(end) is None else str(times[end]) for end in ("min", "max"))
    return PlannedSubset(
        rank=rank,
        label=label,
        columns=subset.columns,
        rows=subset.rows,
        cells=subset.cells,
        proved=subset.proved,
        bound=subset.bound,
        classes=None if target.classes is None else _count_classes(target.classes.filter(kept)),
        first_time=first,
        last_time=last,
        mean_confidence=run.confidence[kept].mean(),
        confidence_counts=np.histogram(run.confidence[kept], 20, (0, 100))[0].tolist(),
    )


def _count_classes(classes: Column) -> dict[str, int]:
    counts = pc.value_counts(classes.drop_null())
    return dict(sorted(zip(counts.field(0).cast(pa.string()).to_pylist(), counts.field(1).to_pylist(), strict=True)))
