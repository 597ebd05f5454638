"""From a published run to a promoted model."""

from datetime import UTC
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from salvage import __version__
from salvage.core.keys import row_keys
from salvage.core.storage import Location, token
from salvage.core.tables import is_text, observed_flags
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.pipeline import describe_training
from salvage.pipeline.progress import report_progress
from salvage.pipeline.promoting import approve, awaits_approval, decide, end, ending, keep_current, promote
from salvage.scoring.fitting import fit_safeguards
from salvage.store import registry
from salvage.store.attempt import Attempt, Request, Skipped
from salvage.store.keys import save_keys
from salvage.store.manifest import Manifest
from salvage.store.publishing import require_intact
from salvage.store.subsets import stored
from salvage.store.training_records import (
    Decision,
    Entry,
    ImputerFit,
    Leaderboard,
    ModelCard,
    TrainingPlan,
    TrainingRequest,
)
from salvage.training import candidates, model_files
from salvage.training.assembly import fold_models
from salvage.training.candidates import Fitted
from salvage.training.data import TrainingData
from salvage.training.filling import validate_imputer
from salvage.training.leaderboard import SERVED, make_leaderboard
from salvage.training.members import Fitter
from salvage.training.model import FittedModel
from salvage.training.preparation import prepare

__all__ = [
    "approve",
    "awaits_approval",
    "compare",
    "fit_candidate",
    "keep_current",
    "plan",
    "promote",
    "start",
    "summary",
]

# Tasks run side by side, and the threads of OpenMP and BLAS spin while they wait for a core.
_one_thread = threadpool_limits.wrap(limits=1)
_LIBRARIES = ("scikit-learn", "lightgbm", "skops", "numpy", "pyarrow")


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
    """Choose the rows and the folds, and fit and check the imputer."""
    data = TrainingData.of(attempt)
    with attempt.stage("plan"):
        if data.manifest.task is None:
            return attempt.save(Skipped(reason=f"{attempt.dataset.name} has no target, so there is nothing to learn"))
        require_intact(attempt.root, data.manifest.files)
        planned = attempt.save(prepare(data))
    with attempt.stage("validate imputer"):
        attempt.save(validate_imputer(data.fitted("imputer"), data.table, data.is_held_out))
    return planned


@_one_thread
def fit_candidate(attempt: Attempt, name: str) -> None:
    """Do one mapped task's share. `compare` fits the candidates that no task has fitted."""
    if not ending(attempt):
        _fit(Fitter(TrainingData.of(attempt)), name)


@_one_thread
def compare(attempt: Attempt) -> Decision:
    """Score the candidates, store the ensemble as a model, and propose it if it should serve."""
    ended = ending(attempt)
    if ended:
        return ended
    # Each step opens the data anew, so that the matrices of the one before it are freed.
    with attempt.stage("fit"):
        entries = _fit_all(TrainingData.of(attempt))
    with attempt.stage("compare"):
        data = TrainingData.of(attempt)
        model = data.fitted("model")
        _store(data, model, attempt.save(make_leaderboard(TrainingData.of(attempt), entries, model)))
        decision = decide(attempt, registry.ledger(attempt.root).last())
        return attempt.save(decision) if decision.outcome == "proposed" else end(attempt, decision)


def summary(attempt: Attempt) -> list[str]:
    """Describe what `compare` found. A proposal that waits for nobody is left to the promotion to tell."""
    decision = attempt.load(Decision)
    is_told = decision.outcome != "proposed" or awaits_approval(attempt)
    return [
        *describe_training.leaderboard(attempt.load(Leaderboard)),
        *describe_training.imputation(attempt.load(ImputerFit)),
        *(describe_training.decided(decision, attempt.id) if is_told else []),
    ]


def _fit(fitter: Fitter, name: str) -> Fitted:
    candidate = next(candidate for candidate in fitter.data.plan.candidates if candidate.name == name)
    return fitter.data.attempt.save(candidates.fit(fitter, candidate), name)


def _fit_all(data: TrainingData) -> list[Entry]:
    fitter = Fitter(data)
    entries = []
    for done, candidate in enumerate(data.plan.candidates):
        report_progress(done, len(data.plan.candidates))
        entries += (data.attempt.find(Fitted, candidate.name) or _fit(fitter, candidate.name)).entries
        if candidate.name == SERVED and entries[-1].barred:
            raise InputError(f"no model could be fitted: {entries[-1].barred}")
    return entries


def _store(data: TrainingData, model: FittedModel, board: Leaderboard) -> None:
    attempt = data.attempt
    dataset = attempt.dataset
    file = data.folder / f"model-{token()}.zip"
    file.replace(model_files.dump(model))
    prepared = Attempt(attempt.root, data.manifest.attempt)
    request = prepared.find(Request)  # a run may have been restored without its attempt
    until = dataset.until or (request and request.backfill_end) or prepared.started
    is_labelled = observed_flags(data.table.read([str(dataset.target)])[0])
    card = ModelCard(
        id=attempt.id,
        dataset=dataset.name,
        run=data.manifest.key,
        as_of=min(prepared.started, until.replace(tzinfo=until.tzinfo or UTC)),
        is_narrowed=bool(request and request.is_narrowed),
        source_fingerprint=data.manifest.source.fingerprint,
        candidate=SERVED,
        target=str(dataset.target),
        features={name: "category" if name in model.encoder.levels else "number" for name in model.features},
        text_columns=[name for name in data.encoder.levels if is_text(data.table.schema.field(name).type)],
        reliance=dict(zip(model.features, model.reliance, strict=True)),
        versions={"salvage": __version__} | {library: version(library) for library in _LIBRARIES},
        settings=dataset.model_dump(mode="json", exclude_defaults=True),
        plan=data.plan,
        leaderboard=board,
        safeguards=fit_safeguards(model, data.table, dataset, data.row_key, fold_models(data, model)),
        file=stored(attempt.root, file, data.plan.training_rows),
        trained_on=save_keys(
            attempt.root, data.folder, row_keys(data.table, data.row_key, dataset.target)[is_labelled]
        ),
    )
    attempt.save(card)
