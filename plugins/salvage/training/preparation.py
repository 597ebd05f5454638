"""The plan stage: choose the rows and folds, turn them into numbers, and list the candidates."""

from datetime import timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, gather, taken, windows
from salvage.core.tables import Flags, named_columns, observed_flags
from salvage.errors import InputError, require_columns
from salvage.impute import CONTEXT_ROWS, Imputer
from salvage.store.training_records import Candidate, TrainingPlan
from salvage.training import named_estimator
from salvage.training.alarms import make_metric
from salvage.training.cover import information_shares, most_informative
from salvage.training.data import TrainingData
from salvage.training.features import Encoder, Matrix, classes_of, encode_target, is_usable
from salvage.training.filling import fill, fit_imputer
from salvage.training.folds import Folds, make_folds
from salvage.training.series import Clock, Series
from salvage.training.split import validation_time
from salvage.training.trailing import WINDOWS, Derived, derive, hold_rows

MAX_CELLS = 25_000_000
"""Of the training sample, with its derived columns."""
BASELINES = ("row_deletion", "column_deletion", "impute_everything", "nan_native_boosting")
_SAMPLED_CLASS_ROWS = 20
_TRAILED_SENSORS = 24
_SMOOTHED_ROWS = 16
_READ_CELLS = 4_000_000
# A sensor is dead if it has no value in the newest rows, where its earlier rate would have given this many.
_DEAD_READINGS = 10
_NEWEST_ROWS = 20
_NEWEST_SHARE = 0.02


def prepare(data: TrainingData) -> TrainingPlan:
    """Save all that the candidates share in the attempt's work folder, and return the plan."""
    dataset = data.attempt.dataset
    settings = dataset.training
    table = data.table
    key = data.row_key.model_copy(update={"time": validation_time(table, data.row_key.time)})
    roles = table.read(list(dict.fromkeys([*key.columns, str(dataset.target)])))
    labelled = observed_flags(roles[dataset.target])
    classes = classes_of(roles[dataset.target].filter(labelled)) if data.manifest.task == "classification" else []
    target = encode_target(roles[dataset.target], classes)
    if len(np.unique(target[labelled])) < 2 or labelled.sum() < 4:
        raise InputError(f"the target {dataset.target!r} has too few different values to learn from; label more rows")
    metric = make_metric(settings, classes, target[labelled])
    if settings.estimator:
        named_estimator.make(settings.estimator, settings.parameters, bool(classes))
    require_columns(settings.accept, table.schema.names, "training.accept")

    clock = Clock.fit(key, roles) if key.time else None
    series = clock.sort([named_columns(roles)]) if clock else None
    times = series.times[series.places] if series else None
    has_time_role = bool(data.row_key.time)
    if settings.label_delay is not None and not (has_time_role and clock and clock.is_calendar):
        raise InputError("training.label_delay needs `time`, a column of timestamps")

    names = _features(data)
    width = len(names) + has_time_role * min(len(names), _TRAILED_SENSORS) * sum(map(len, WINDOWS.values()))
    chosen = sample(labelled, target, bool(classes), min(settings.max_rows, MAX_CELLS // width))
    rows = np.flatnonzero(chosen)
    # A result that is stamped some time after its row cannot have been known sooner.
    lag = dataset.labels.lag if dataset.labels else timedelta(0)
    delay = (lag if settings.label_delay is None else settings.label_delay) / timedelta(microseconds=1)
    folds = make_folds(roles.take(rows), key, target[rows], None if times is None else times[rows], delay)
    order = np.lexsort((folds.start, folds.blocks))
    folds = _reordered(folds, order)
    rows = rows[order]

    encoder, values = _encode(gather(table, names, chosen).take(order))
    dead = _dead(table, encoder.names, times) if has_time_role and times is not None else []
    if len(dead) == len(encoder.names):  # the whole plant stands still, which says nothing about any one sensor
        dead = []
    derived: list[Derived] = []
    if has_time_role and clock and series and folds.is_forward:
        first = folds.learns[0]
        sensors = _trailed_sensors(encoder, dead, values[first], target[rows][first])
        derived, extra = _derive(table, encoder, sensors, clock, series, rows)
        values = np.hstack([values, extra])
        places = series.places[rows]
        data.save_arrays(places=places, depth=series.depth[places])
    always_observed = [
        name for name, column in zip(encoder.names, values.T, strict=False) if not np.isnan(column).any()
    ]
    data.save_arrays(inputs=values, target=target[rows], rows=rows)
    del values

    # With forward folds, the imputer too must not have seen what comes later.
    known = ~data.is_held_out
    if times is not None and folds.is_forward:
        known = ~(times >= folds.start[folds.fold >= 0].min())
    imputer = fit_imputer(dataset, table, encoder.names, known, causal=True)
    data.save_arrays(filled=_filled(table, encoder, imputer, chosen, dead)[order])
    data.save_fitted(encoder=encoder, imputer=imputer, metric=metric, folds=folds, derived=derived)
    data.save_fitted(clock=clock if has_time_role else None)
    return TrainingPlan(
        run=data.manifest.key,
        task="classification" if classes else "regression",
        metric=metric.name,
        estimator=settings.estimator or "boosting, extra trees, and linear and kernel models",
        classes=classes,
        class_shares=metric.shares.tolist(),
        candidates=_candidates(data, encoder, dead, always_observed),
        split=folds.method,
        folds=len(folds.learns),
        labelled_rows=labelled.sum(),
        training_rows=len(rows),
        reporting_rows=(folds.fold >= 0).sum(),
        dead=dead,
        left_out=[name for name in data.manifest.features if name not in encoder.position],
    )


def sample(rows: Flags, target: Matrix, has_classes: bool, limit: int) -> Flags:
    """Flag at most about `limit` of these rows, drawn evenly but for a few more of any class that would be lost."""
    if rows.sum() <= limit:
        return rows
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(rows))
    chosen = np.zeros(len(rows), bool)
    chosen[shuffled[:limit]] = True
    labels = target[shuffled]
    for label in np.unique(labels) if has_classes else ():
        chosen[shuffled[labels == label][:_SAMPLED_CLASS_ROWS]] = True
    return chosen


def _features(data: TrainingData) -> list[str]:
    names = [name for name in data.manifest.features if is_usable(data.table.schema.field(name).type)]
    if not names:
        raise InputError(f"the run {data.manifest.key} has no number, boolean or text feature to learn from")
    return names


def _reordered(folds: Folds, order: Rows) -> Folds:
    return Folds(**{name: value[..., order] if np.ndim(value) else value for name, value in vars(folds).items()})


def _encode(rows: pa.Table) -> tuple[Encoder, Matrix]:
    names = [name for name, column in named_columns(rows).items() if observed_flags(column).any()]
    if not names:
        raise InputError("no feature has a value in the labelled rows; check how labels are joined to rows")
    encoder = Encoder.fit(rows.select(names))
    return encoder, encoder.encode(named_columns(rows))


def _dead(table: IngestedTable, names: list[str], times: Matrix) -> list[str]:
    is_newest = np.zeros(table.rows, bool)
    is_newest[np.argsort(-times, kind="stable")[: max(_NEWEST_ROWS, int(table.rows * _NEWEST_SHARE))]] = True
    silent = names
    for _, batch in taken(table, names, is_newest):
        silent = [name for name in silent if not observed_flags(batch[name]).any()]
    readings = dict.fromkeys(silent, 0)
    for _, batch in table.batches(silent) if silent else ():
        for name in silent:
            readings[name] += observed_flags(batch[name]).sum()
    return [name for name in silent if readings[name] * is_newest.mean() >= _DEAD_READINGS]


def _trailed_sensors(encoder: Encoder, dead: list[str], values: Matrix, target: Matrix) -> list[str]:
    """Return the sensors that say most about the target, now or by their recent level. The rows are in time order."""
    columns = encoder.positions([name for name in encoder.names if name not in encoder.levels and name not in dead])
    if len(columns) > _TRAILED_SENSORS:
        sums = np.nan_to_num(values).cumsum(axis=0)
        counts = (~np.isnan(values)).cumsum(axis=0, dtype=np.int32)
        sums[_SMOOTHED_ROWS:] -= sums[:-_SMOOTHED_ROWS]
        counts[_SMOOTHED_ROWS:] -= counts[:-_SMOOTHED_ROWS]
        smoothed = np.where(counts, sums / np.maximum(counts, 1), np.nan)
        information = information_shares(values, target) + information_shares(smoothed, target)
        columns = most_informative(columns, information, _TRAILED_SENSORS)
    return [encoder.names[at] for at in columns]


def _derive(
    table: IngestedTable, encoder: Encoder, sensors: list[str], clock: Clock, series: Series, rows: Rows
) -> tuple[list[Derived], Matrix]:
    """Return every derived column that these rows could learn from. Validation decides which are kept."""

    # Each read opens every part, so several sensors share one, as far as memory allows.
    at_once = max(1, _READ_CELLS // table.rows)

    @lru_cache(1)
    def read_group(first: int) -> Matrix:
        group = sensors[first : first + at_once]
        return encoder.encode(named_columns(table.read(group)), group)

    def read(sensor: str) -> Matrix:
        at = sensors.index(sensor)
        return read_group(at - at % at_once)[:, at % at_once]

    # A window is of use only if most rows have that many before them.
    usual_depth = np.median(series.depth[series.places[rows]])
    spans = [(lag, length) for windows in WINDOWS.values() for lag, length in windows if lag + length <= usual_depth]
    derived = [Derived("mean", sensor, lag, length) for lag, length in spans for sensor in sensors]
    for sensor in sensors:
        length = hold_rows(read(sensor)[series.rows], series.depth)
        if length:
            derived.append(Derived("latest", sensor, length=length))
    if clock.is_calendar:
        days = np.ptp(clock.local_days(series.times[~np.isnan(series.times)]))
        step = clock.step / (timedelta(days=1) / timedelta(microseconds=1))
        # A cycle can be told from a drift once it has come round many times.
        if days >= 14 and step <= 0.25:
            derived += [Derived(kind, length=cycles) for kind in ("sine", "cosine") for cycles in (1, 2)]
        if days >= 70 and step <= 1:
            derived.append(Derived("weekday"))
    return derived, derive(derived, read, clock, series, rows)


def _filled(table: IngestedTable, encoder: Encoder, imputer: Imputer, rows: Flags, dead: list[str]) -> Matrix:
    """Return the rows filled, in the table's order. A thin sample gets less context, or all rows would be filled."""
    filled = np.empty((rows.sum(), len(encoder.names)))
    context = int(np.clip(4 * MAX_CELLS // filled.size, 4, CONTEXT_ROWS)) if imputer.time else 0
    done = 0
    for numbers, window in windows(table, imputer.columns_, rows, context):
        columns = named_columns(window) | {name: pa.nulls(len(window)) for name in dead}
        own = numbers >= 0
        filled[done : done + own.sum()] = encoder.encode(fill(imputer, columns))[own]
        done += own.sum()
    return filled


def _candidates(data: TrainingData, encoder: Encoder, dead: list[str], always_observed: list[str]) -> list[Candidate]:
    live = [name for name in encoder.names if name not in dead]
    candidates = [Candidate(name="ensemble", kind="ensemble", columns=live)]
    for subset in data.manifest.subsets:
        columns = [name for name in subset.columns if name in encoder.position]
        is_informative = subset.label == "informative"
        candidates.append(
            Candidate(name=f"subset_{subset.rank}", kind="subset", columns=columns, chosen_by_labels=is_informative)
        )
    for name in BASELINES:
        columns = [name for name in always_observed if name not in dead] if name == "column_deletion" else live
        candidates.append(Candidate(name=name, kind="baseline", columns=columns))
    return candidates
