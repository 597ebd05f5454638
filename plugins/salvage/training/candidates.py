"""Fitting one candidate, and recording its answers for the held-out rows."""

from dataclasses import replace

import numpy as np

from salvage.core.parts import IngestedTable, PartList
from salvage.core.records import Record
from salvage.core.rows import gather
from salvage.core.tables import named_columns
from salvage.settings.training import Training
from salvage.store.subsets import ROW, read_files
from salvage.store.training_records import Candidate, Entry
from salvage.training.data import BLOCKS, TrainingData, row_limit, sample
from salvage.training.ensemble import FOLDS, fit_ensembles
from salvage.training.features import Matrix, encode_target
from salvage.training.learners import FitError, Learner
from salvage.training.predictor import Gaps, Member, Predictor


class Fitted(Record):
    stored_as = "fitted"

    entries: list[Entry]
    """Not yet scored. The ensemble has two."""


def fit(material: TrainingData, candidate: Candidate) -> Fitted:
    try:
        predictors = _predictors(material, candidate)
    except FitError as error:
        entry = Entry(name=candidate.name, kind=candidate.kind, rows=0, columns=len(candidate.columns), members=0)
        return Fitted(entries=[entry.model_copy(update={"barred": str(error)})])
    raw, filled, entries = material.array("held_raw"), material.array("held_filled"), []
    for name, predictor in predictors.items():
        answers = predictor.predict_raw_or_filled(raw, filled) if len(raw) else np.empty((0, predictor.classes or 1))
        material.save_fitted(**{name: predictor})
        material.save_arrays(**{name: answers})
        columns = {material.encoder.names[at] for at in predictor.columns}
        unseen = [label for at, label in enumerate(material.plan.classes) if at not in predictor.seen_classes]
        entries.append(
            Entry(
                name=name,
                kind=candidate.kind,
                rows=max(member.rows for member in predictor.members),
                columns=len(columns),
                members=len(predictor.members),
                dead=[sensor for sensor in material.plan.dead if sensor in columns],
                barred=f"it has not seen the class {unseen[0]!r}" if unseen else None,
            )
        )
    return Fitted(entries=entries)


def _predictors(material: TrainingData, candidate: Candidate) -> dict[str, Predictor]:
    name, learner, columns = candidate.name, material.learner, material.encoder.positions(candidate.columns)
    if candidate.kind == "ensemble":
        return dict(zip((name, f"{name}_filled"), _ensembles(material, candidate), strict=True))

    def alone(learner: Learner, values: Matrix, target: Matrix, gaps: Gaps = "filled") -> dict[str, Predictor]:
        member = Member(name, columns, learner.fit(values, target, columns), len(values), np.empty(0))
        return {name: Predictor([member], learner.classes, gaps)}

    if candidate.kind == "subset":
        return alone(learner, *_subset_rows(material, candidate))
    values = material.array("training_filled" if name == "impute_everything" else "training_raw")[:, columns]
    target = material.array("training_target")
    if name == "nan_native_boosting":
        return alone(replace(learner, training=Training()), values, target, "native")
    complete = ~np.isnan(values).any(axis=1)
    return alone(learner, values[complete], target[complete])


def _subset_rows(material: TrainingData, candidate: Candidate) -> tuple[Matrix, Matrix]:
    """From the published files, which hold more of the sub-set's rows than a sample of the whole table does."""
    root, dataset, classes = material.attempt.root, material.attempt.dataset, material.plan.classes
    files = next(subset.files for subset in material.manifest.subsets if candidate.name == f"subset_{subset.rank}")
    roles = read_files(root, files, [ROW, str(dataset.target)])
    target = encode_target(roles[dataset.target], classes)
    allowed = ~material.is_held_out[roles[ROW].to_numpy()]
    rows = sample(allowed, target, bool(classes), row_limit(dataset, len(candidate.columns)))
    values = gather(IngestedTable(root, PartList.of(material.table.schema, files)), candidate.columns, rows)
    return material.encoder.encode(named_columns(values), candidate.columns), target[rows]


def _ensembles(material: TrainingData, candidate: Candidate) -> tuple[Predictor, Predictor]:
    encoder, blocks = material.encoder, material.array("training_blocks")
    given = {one.name: encoder.positions(one.columns) for one in material.plan.candidates if one.kind == "subset"}
    raw, filled, target = (material.array(f"training_{name}") for name in ("raw", "filled", "target"))
    # Neighbouring blocks share a fold, so that few tested rows lie next to a row that was learnt from.
    folds = blocks * 3 * FOLDS // min(BLOCKS, blocks.max() + 1) % FOLDS
    return fit_ensembles(material.learner, raw, filled, target, folds, given, np.isin(encoder.names, candidate.columns))
