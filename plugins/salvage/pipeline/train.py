"""From a published run to a promoted model."""

from datetime import UTC
from importlib.metadata import version

import numpy as np
from threadpoolctl import threadpool_limits

from salvage import __version__
from salvage.core.storage import Location, token
from salvage.core.tables import is_text
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.pipeline import describe_training
from salvage.pipeline.progress import report_progress
from salvage.store import registry
from salvage.store.attempt import Attempt, Request, Skipped
from salvage.store.keys import save_keys
from salvage.store.manifest import Manifest
from salvage.store.publishing import require_intact
from salvage.store.subsets import stored
from salvage.store.training_records import Decision, ImputerFit, Leaderboard, ModelCard, TrainingPlan, TrainingRequest
from salvage.training import candidates, model_files, promotion
from salvage.training.candidates import Fitted
from salvage.training.data import TrainingData, prepare
from salvage.training.filling import validate_imputer
from salvage.training.metrics import Trial

# Tasks run side by side, and the threads of OpenMP and BLAS spin while they wait for a core.
_one_thread = threadpool_limits.wrap(limits=1)
_LIBRARIES = ("scikit-learn", "skops", "numpy", "pyarrow")


def start(
    root: Location,
    run: str | None = None,
    force: bool = False,
    origin: dict[str, str] | None = None,
    **training: object,
) -> Attempt:
    """Begin training on this run, or else the newest. Its manifest gives the settings, but for those named here."""
    manifest = Manifest.of_run(root, run)
    dataset = Dataset.parse(manifest.settings)
    attempt = Attempt.start(root, "train", dataset.updated(training=dataset.training.updated(**training)), origin)
    attempt.save(TrainingRequest(run=manifest.key, force=force))
    return attempt


@_one_thread
def plan(attempt: Attempt) -> TrainingPlan | Skipped:
    with attempt.stage("plan"):
        material = _material(attempt)
        if material.manifest.task is None:
            return attempt.save(Skipped(reason=f"{attempt.dataset.name} has no target, so there is nothing to learn"))
        require_intact(attempt.root, material.manifest.files)
        return attempt.save(prepare(material))


@_one_thread
def fit_candidate(attempt: Attempt, name: str) -> None:
    """One mapped task's share. `compare` fits the candidates that no task has fitted."""
    if not _ending(attempt):
        _fit(_material(attempt), name)


@_one_thread
def compare(attempt: Attempt) -> Decision:
    """Choose a candidate, store it as a model, and propose it unless the model in service should stay."""
    if ending := _ending(attempt):
        return ending
    material, entries = _material(attempt), []
    with attempt.stage("fit"):
        for done, candidate in enumerate(material.plan.candidates):
            report_progress(done, len(material.plan.candidates))
            entries += (attempt.find(Fitted, candidate.name) or _fit(material, candidate.name)).entries
        if not any(entry.members for entry in entries if entry.name != "nan_native_boosting"):
            raise InputError(f"no candidate could be fitted; of {entries[1].name}, {entries[1].barred}")
    with attempt.stage("validate imputer"):
        fit = attempt.save(validate_imputer(material.fitted("imputer"), material.table, material.is_held_out))
    with attempt.stage("compare"):
        metric, target, blocks = material.fitted("metric"), material.array("held_target"), material.array("held_blocks")
        answers = {entry.name: material.array(entry.name) for entry in entries if entry.members}
        board = promotion.rank(entries, answers, *(Trial(metric, target, blocks, blocks % 2 == n) for n in (0, 1)))
        if board.chosen is None:
            attempt.save(board)
            return keep_current(attempt, board.reason)
        _store(material, board, board.chosen, fit)
        decision = _challenge(material, registry.ledger(attempt.root).last())
        return attempt.save(decision) if decision.outcome == "proposed" else _end(attempt, decision)


def summary(attempt: Attempt) -> list[str]:
    """What `compare` found."""
    board, fit, decision = attempt.load(Leaderboard), attempt.load(ImputerFit), attempt.load(Decision)
    return [
        *describe_training.leaderboard(board),
        *describe_training.imputation(fit),
        *describe_training.decided(decision, attempt.id),
    ]


def awaits_approval(attempt: Attempt) -> bool:
    decision = attempt.load(Decision)
    return attempt.dataset.training.approval and decision.outcome == "proposed" and not decision.approved_by


def approve(attempt: Attempt, user: str) -> None:
    attempt.save(attempt.load(Decision).model_copy(update={"approved_by": user}))


def promote(attempt: Attempt) -> Decision:
    """Put the proposed model in service. If another got there since the comparison, it is judged against that one."""
    if ending := _ending(attempt):
        return ending
    if awaits_approval(attempt):
        return keep_current(attempt, "it needs approval, and has none")
    decision, card = attempt.load(Decision), attempt.load(ModelCard)
    with attempt.stage("promote"):
        entries = registry.history(attempt.root)
        while all(entry.model != card.id for entry in entries):
            if (entries[-1].model if entries else None) != decision.current:
                again = _challenge(_material(attempt), len(entries))
                decision = again.model_copy(update={"approved_by": decision.approved_by})
                if decision.outcome == "kept":
                    return _end(attempt, decision)
            registry.add(attempt.root, card, decision, len(entries))
            entries = registry.history(attempt.root)
        return _end(attempt, decision.model_copy(update={"outcome": "promoted"}))


def keep_current(attempt: Attempt, reason: str) -> Decision:
    """End without a promotion."""
    proposal = attempt.find(Decision) or Decision(outcome="kept", reason=reason)
    return _ending(attempt) or _end(attempt, proposal.model_copy(update={"outcome": "kept", "reason": reason}))


def _material(attempt: Attempt) -> TrainingData:
    return TrainingData(attempt, Manifest.of_run(attempt.root, attempt.load(TrainingRequest).run))


def _ending(attempt: Attempt) -> Decision | None:
    decision = attempt.find(Decision)
    return decision if decision and decision.outcome != "proposed" else None


def _end(attempt: Attempt, decision: Decision) -> Decision:
    attempt.save(decision)
    (attempt.folder / "work").remove()
    return decision


def _fit(material: TrainingData, name: str) -> Fitted:
    candidate = next(candidate for candidate in material.plan.candidates if candidate.name == name)
    return material.attempt.save(candidates.fit(material, candidate), name)


def _store(material: TrainingData, board: Leaderboard, chosen: str, fit: ImputerFit) -> None:
    attempt, manifest, dataset = material.attempt, material.manifest, material.attempt.dataset
    model = promotion.assemble(material, chosen, fit)
    target, answers = material.array("held_target"), material.array(chosen)
    missing = np.isnan(material.array("held_raw"))[:, material.encoder.positions(model.features)]
    board.by_confidence, board.by_weighted_confidence = (
        promotion.bands(confidence, target, answers, model.metric) for confidence in model.confidences(missing)
    )
    (file := material.folder / f"model-{token()}.zip").replace(model_files.dump(model))
    prepared = Attempt(attempt.root, manifest.attempt)
    request = prepared.find(Request)  # a run may have been restored without its attempt
    until = dataset.until or (request and request.backfill_end) or prepared.started
    card = ModelCard(
        id=attempt.id,
        dataset=dataset.name,
        run=manifest.key,
        as_of=min(prepared.started, until.replace(tzinfo=until.tzinfo or UTC)),
        source_fingerprint=manifest.source.fingerprint,
        candidate=chosen,
        target=str(dataset.target),
        features={name: "category" if name in model.encoder.levels else "number" for name in model.features},
        text_columns=[name for name in material.encoder.levels if is_text(material.table.schema.field(name).type)],
        reliance=dict(zip(model.features, model.reliance, strict=True)),
        versions={"salvage": __version__} | {library: version(library) for library in _LIBRARIES},
        settings=dataset.model_dump(mode="json", exclude_defaults=True),
        plan=material.plan,
        leaderboard=attempt.save(board),
        file=stored(attempt.root, file, material.plan.training_rows),
        trained_on=save_keys(attempt.root, material.folder, material.array("trained_keys")),
    )
    attempt.save(card)


def _challenge(material: TrainingData, number: int) -> Decision:
    attempt = material.attempt
    if attempt.load(TrainingRequest).force and number:
        current = registry.ledger(attempt.root).read(number).model
        return Decision(outcome="proposed", reason="it was forced", current=current)
    try:
        return promotion.challenge(material, attempt.load(ModelCard), registry.in_service(attempt.root, number))
    except InputError as error:
        raise InputError(f"cannot compare with the model in service: {error}; or train with force") from None
