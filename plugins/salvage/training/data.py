"""What all the candidates of one training share: the same rows as numbers, with their gaps and filled."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import identity_columns, row_keys
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, gather, taken, windows
from salvage.core.storage import Location
from salvage.core.tables import Flags, named_columns, observed_flags
from salvage.core.time import timeline
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.impute import CONTEXT_ROWS, Imputer
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.subsets import read_files
from salvage.store.training_records import Candidate, TrainingPlan
from salvage.training import model_files
from salvage.training.features import Encoder, Matrix, classes_of, encode_target, is_usable
from salvage.training.filling import fill, fit_imputer
from salvage.training.learners import Learner
from salvage.training.metrics import Metric
from salvage.training.split import LATEST_PERIOD, unit_keys

MAX_CELLS = 25_000_000
"""Of the training sample, and of the held-out one."""
BLOCKS = 40
BASELINES = ("row_deletion", "column_deletion", "impute_everything", "nan_native_boosting")
_FEWEST_GROUPS = 6
_SAMPLED_CLASS_ROWS = 20
_NEWEST_ROWS, _NEWEST_SHARE = 20, 0.02


@dataclass(frozen=True)
class TrainingData:
    attempt: Attempt
    manifest: Manifest

    @property
    def folder(self) -> Location:
        """Removed when the training ends."""
        return self.attempt.folder / "work"

    @cached_property
    def table(self) -> IngestedTable:
        return IngestedTable(self.attempt.root, self.manifest.table)

    @cached_property
    def plan(self) -> TrainingPlan:
        return self.attempt.load(TrainingPlan)

    @cached_property
    def is_held_out(self) -> Flags:
        flags, held_out = np.zeros(self.table.rows, bool), self.manifest.held_out
        flags[read_files(self.attempt.root, [held_out.file])[0].to_numpy() if held_out else []] = True
        return flags

    @cached_property
    def encoder(self) -> Encoder:
        return self.fitted("encoder")

    @cached_property
    def learner(self) -> Learner:
        is_category = np.array([name in self.encoder.levels for name in self.encoder.names])
        return Learner(self.attempt.dataset.training, len(self.plan.classes), is_category)

    def array(self, name: str) -> Any:
        with (self.folder / f"{name}.npy").open() as file:
            return np.load(file, allow_pickle=False)

    def save_arrays(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            np.save(content := io.BytesIO(), array, allow_pickle=False)
            (self.folder / f"{name}.npy").replace(content.getvalue())

    def fitted(self, name: str) -> Any:
        return model_files.load(self.folder / f"{name}.zip")

    def save_fitted(self, **fitted: Any) -> None:
        for name, one in fitted.items():
            (self.folder / f"{name}.zip").replace(model_files.dump(one))


def prepare(material: TrainingData) -> TrainingPlan:
    """Choose the rows, fit the encoder and the imputer without the held-out ones, and list the candidates."""
    dataset, manifest, table, held = material.attempt.dataset, material.manifest, material.table, material.is_held_out
    roles = table.read([*identity_columns(dataset), str(dataset.target)])
    labelled = observed_flags(roles[dataset.target])
    classes = classes_of(roles[dataset.target].filter(labelled)) if manifest.task == "classification" else []
    target, names = encode_target(roles[dataset.target], classes), _features(manifest, table)
    training = sample(labelled & ~held, target, bool(classes), row_limit(dataset, len(names)))
    judged = sample(labelled & held, target, bool(classes), MAX_CELLS // len(names))
    if training.sum() < 2 or (classes and len(np.unique(target[training])) < 2):
        raise InputError(
            f"the target {dataset.target!r} has too few different values outside the held-out rows to learn from; "
            "label more rows"
        )
    shares = np.bincount(target[training].astype(int), minlength=len(classes)) / training.sum() if classes else []
    metric = Metric(dataset.training.metric or _default_metric(len(classes)), np.array(shares))
    metric.check()
    estimator = Learner(dataset.training, len(classes), np.empty(0, bool)).name

    encoder, always_observed = _fit_encoder(gather(table, names, training), target[training])
    imputer, counts = fit_imputer(dataset, table, encoder.names, ~held)
    dead, split = _dead(material, roles, counts), manifest.held_out.method if manifest.held_out else ""
    for part, rows, allowed, blank in ("training", training, ~held, []), ("held", judged, None, dead):
        raw, filled = _read(table, encoder, imputer, rows, allowed, blank)
        blocks = _blocks(roles, rows, dataset, target[rows] if classes else None, split == LATEST_PERIOD)
        arrays = {"raw": raw, "filled": filled, "target": target[rows], "blocks": blocks}
        material.save_arrays(**{f"{part}_{name}": array for name, array in arrays.items()})
        del raw, filled, arrays
    keys = row_keys(table, dataset)
    material.save_arrays(held_rows=np.flatnonzero(judged), held_keys=keys[judged], trained_keys=keys[labelled & ~held])
    material.save_fitted(encoder=encoder, imputer=imputer, metric=metric)
    left_out = [name for name in manifest.features if name not in encoder.position]
    return TrainingPlan(
        run=manifest.key,
        task="classification" if classes else "regression",
        metric=metric.name,
        estimator=estimator,
        classes=classes,
        candidates=_candidates(manifest, encoder, dead, always_observed),
        split=split,
        labelled_rows=labelled.sum(),
        training_rows=training.sum(),
        choosing_rows=(blocks % 2 == 0).sum(),
        reporting_rows=(blocks % 2 == 1).sum(),
        dead=dead,
        left_out=left_out,
    )


def row_limit(dataset: Dataset, columns: int) -> int:
    return min(dataset.training.max_rows, MAX_CELLS // max(1, columns))


def sample(rows: Flags, target: Matrix, has_classes: bool, limit: int) -> Flags:
    """At most about `limit` of these rows, drawn evenly but for a few more of any class that would be lost."""
    if rows.sum() <= limit:
        return rows
    shuffled, chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows)), np.zeros(len(rows), bool)
    chosen[shuffled[:limit]] = True
    labels = target[shuffled]
    for label in np.unique(labels) if has_classes else ():
        chosen[shuffled[labels == label][:_SAMPLED_CLASS_ROWS]] = True
    return chosen


def _default_metric(classes: int) -> str:
    return "r2" if not classes else "roc_auc" if classes == 2 else "roc_auc_ovr"


def _features(manifest: Manifest, table: IngestedTable) -> list[str]:
    if not (names := [name for name in manifest.features if is_usable(table.schema.field(name).type)]):
        raise InputError(f"the run {manifest.key} has no number, boolean or text feature to learn from")
    return names


def _fit_encoder(rows: pa.Table, target: Matrix) -> tuple[Encoder, list[str]]:
    """Also names the columns that have no gap."""
    counts = {name: observed_flags(column).sum() for name, column in zip(rows.column_names, rows.columns, strict=True)}
    if not (names := [name for name, found in counts.items() if found]):
        raise InputError("no feature has a value in the labelled training rows; check how labels are joined to rows")
    return Encoder.fit(rows.select(names), target), [name for name in names if counts[name] == len(rows)]


def _dead(material: TrainingData, roles: pa.Table, counts: Counter[str]) -> list[str]:
    """The features without a value in the newest rows, where their earlier rate would have given ten."""
    if not (time := material.attempt.dataset.time):
        return []
    newest, length = np.zeros(len(roles), bool), max(_NEWEST_ROWS, int(len(roles) * _NEWEST_SHARE))
    newest[pc.top_k_unstable(timeline(roles, time), length).to_numpy()] = True
    fitted_rows = (~material.is_held_out).sum()
    silent = [name for name, found in counts.items() if found * newest.sum() >= 10 * fitted_rows]
    for _, batch in taken(material.table, list(counts), newest):
        silent = [name for name in silent if not observed_flags(batch[name]).any()]
    return silent


def _read(
    table: IngestedTable, encoder: Encoder, imputer: Imputer, rows: Flags, allowed: Flags | None, blank: list[str]
) -> tuple[Matrix, Matrix]:
    """The rows with their gaps, and filled. A thin sample gets less context, or all the table would be filled."""
    raw, filled = (np.empty((rows.sum(), len(encoder.names))) for _ in range(2))
    context = int(np.clip(4 * MAX_CELLS // max(1, raw.size), 4, CONTEXT_ROWS)) if imputer.time else 0
    done = 0
    for numbers, window in windows(table, imputer.columns_, rows, context, allowed):
        columns, own = named_columns(window), numbers >= 0
        columns |= {name: pa.nulls(len(window)) for name in blank}
        raw[done : done + own.sum()] = encoder.encode(columns)[own]
        filled[done : done + own.sum()] = encoder.encode(fill(imputer, columns))[own]
        done += own.sum()
    return raw, filled


def _blocks(roles: pa.Table, rows: Flags, dataset: Dataset, classes: Matrix | None, is_timed: bool) -> Rows:
    """Number the rows by stretch of time, or else deal out whole groups (rows, if they are few) class by class."""
    if is_timed:
        ranks = pc.rank(timeline(roles, dataset.time).filter(rows), tiebreaker="min").to_numpy().astype(np.intp) - 1
        return ranks * min(BLOCKS, len(ranks)) // max(1, len(ranks))
    _, first, unit = np.unique(unit_keys(roles, dataset)[rows], return_index=True, return_inverse=True)
    if len(first) < _FEWEST_GROUPS:
        first = unit = np.arange(len(unit))
    order = np.arange(len(first)) if classes is None else np.argsort(classes[first], kind="stable")
    return np.argsort(order)[unit] % BLOCKS


def _candidates(manifest: Manifest, encoder: Encoder, dead: list[str], always_observed: list[str]) -> list[Candidate]:
    live = [name for name in encoder.names if name not in dead]
    gapless = [name for name in always_observed if name not in dead]
    return [
        Candidate(name="ensemble", kind="ensemble", columns=live),
        *(
            Candidate(name=f"subset_{s.rank}", kind="subset", columns=[n for n in s.columns if n in encoder.position])
            for s in manifest.subsets
        ),
        *(Candidate(name=n, kind="baseline", columns=gapless if n == "column_deletion" else live) for n in BASELINES),
    ]
