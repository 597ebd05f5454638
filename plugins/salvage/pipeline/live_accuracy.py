"""Joining labels to the scores that stood when they arrived, and storing what that says about each model."""

import logging
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from salvage.core.grammar import parse_numbers
from salvage.core.keys import Keys, RowKey, is_among, key_text, value_hashes
from salvage.core.storage import Location
from salvage.core.tables import Column, numbers, observed_flags
from salvage.errors import InputError
from salvage.pipeline.new_rows import KeyedTable
from salvage.store import registry, score_log
from salvage.store.keys import positions
from salvage.store.scoring_records import Batch, LiveAccuracy
from salvage.store.training_records import Label, ModelCard

log = logging.getLogger(__name__)

_LABELLED = "scores/labelled.parquet"
_SCHEMA = pa.schema(
    {
        "key": pa.uint64(),
        "label": pa.uint64(),  # its hash, to notice a correction
        "batch": pa.int64(),
        "model": pa.string(),
        "time": pa.int64(),
        "target": pa.float64(),  # null where the score does not count
        "predicted": pa.float64(),
        "answers": pa.list_(pa.float64()),
        "is_inside": pa.bool_(),
    }
)
# Times outside the years 1900 to 2200 are slips, and the time of scoring stands in for them.
_EARLIEST = -2.2e15
_LATEST = 7.3e15


def update(rows: KeyedTable) -> None:
    """Take in the table's new and corrected labels. Call it before the table's rows are scored again.

    A label keeps the score that it first met, so no later score of its row can change the accuracy.
    Two runs at once may drop each other's labels; the next run that reads them adds them again.
    """
    try:
        _update(rows)
    except InputError as error:
        # A damaged old batch must not stop new rows and models. `salvage verify` reports it.
        log.warning("Live accuracy is not updated: %s", error)


def _update(rows: KeyedTable) -> None:
    root = rows.root
    target = rows.dataset.target
    if target is None or target not in rows.table.schema.names or not score_log.ledger(root).last():
        return
    labels = rows.table.read([target])[0]
    is_labelled = observed_flags(labels)
    scored = score_log.load_watermark(root) if is_labelled.any() else None
    if scored is None:
        return
    labels = labels.filter(is_labelled)
    keys = rows.keys[is_labelled]
    stored = _load(root)
    earlier = positions(keys, stored["key"])
    # With a 0 at the end, a position of -1 gives no batch and no label.
    batches = np.append(np.asarray(scored.entries["batch"]), 0)[positions(keys, scored.entries["key"])]
    batches = np.where(earlier < 0, batches, np.append(np.asarray(stored["batch"]), 0)[earlier])
    hashes = value_hashes({"label": labels}, len(labels))
    is_new = (batches > 0) & (hashes != np.append(np.asarray(stored["label"]), np.uint64(0))[earlier])
    if not is_new.any():
        return

    wanted = [score_log.ledger(root).read(number) for number in np.unique(batches[is_new]).tolist()]
    cards = {model: _card(root, model) for model in {batch.model for batch in wanted}}
    # These labels say nothing about a model of another target.
    cards = {model: card for model, card in cards.items() if card.target == target}
    wanted = [batch for batch in wanted if batch.model in cards]
    if not wanted:
        return
    joined = []
    for batch, scores in zip(wanted, score_log.read_batches(root, wanted), strict=True):
        own = np.flatnonzero(is_new & (batches == batch.number))
        found = _join(batch, scores, keys[own], labels.take(own), cards[batch.model], rows.key)
        joined.append(pa.table(found | {"label": hashes[own]}).select(_SCHEMA.names).cast(_SCHEMA))
    added = pa.concat_tables(joined)
    labelled = pa.concat_tables([stored.filter(~is_among(np.asarray(stored["key"]), np.asarray(added["key"]))), added])
    # The figures go first: after a kill between the two, the labels still count as new.
    _save_figures(root, labelled, added, cards)
    sink = pa.BufferOutputStream()
    pq.write_table(labelled, sink)
    (root / _LABELLED).replace(sink.getvalue().to_pybytes())


def _load(root: Location) -> pa.Table:
    content = (root / _LABELLED).read()
    return pq.ParquetFile(pa.BufferReader(content)).read().cast(_SCHEMA) if content else _SCHEMA.empty_table()


def _card(root: Location, model: str) -> ModelCard:
    return ModelCard.load(registry.card_file(root, model))


def _join(
    batch: Batch, scores: pa.Table, keys: Keys, labels: Column, card: ModelCard, key: RowKey
) -> dict[str, Column | np.ndarray]:
    places = positions(keys, np.asarray(scores[score_log.KEY]).view(np.uint64))
    scores = scores.take(places.clip(min=0))
    classes = card.plan.classes
    target = _encoded(labels, classes)
    names = [f"probability_{label}" for label in classes] or ["prediction"]
    answers = np.column_stack([numbers(scores[name]) for name in names])
    is_unseen = ~np.asarray(scores[score_log.TRAINED_ON].fill_null(False))
    counts = (places >= 0) & is_unseen & np.isfinite(target)
    is_inside = pa.nulls(len(keys), pa.bool_())
    if "prediction_low" in scores.column_names:
        is_inside = pc.and_(
            pc.less_equal(scores["prediction_low"], target), pc.less_equal(target, scores["prediction_high"])
        )
    times = np.full(len(keys), batch.published.timestamp() * 1e6)
    if key.time and pa.types.is_timestamp(scores[0].type):
        own_times = numbers(scores[0].cast(pa.timestamp("us"), safe=False).cast(pa.int64()))
        times = np.where((own_times > _EARLIEST) & (own_times < _LATEST), own_times, times)
    return {
        "key": keys,
        "batch": np.full(len(keys), batch.number),
        "model": pa.repeat(batch.model, len(keys)),
        "time": times.astype(np.int64),
        "target": pa.array(target, mask=~counts),
        "predicted": _encoded(scores["prediction"], classes),
        "answers": pa.FixedSizeListArray.from_arrays(pa.array(answers.ravel()), len(names)),
        "is_inside": is_inside,
    }


def _encoded(labels: Column, classes: list[Label]) -> np.ndarray:
    """Return a quantity as it is, or each label's position in `classes`. What is neither, such as `pending`, is NaN."""
    if not classes:
        return numbers(parse_numbers(labels))
    return numbers(pc.index_in(key_text(labels), key_text(pa.array(classes))))


def _save_figures(root: Location, labelled: pa.Table, added: pa.Table, cards: dict[str, ModelCard]) -> None:
    from salvage.scoring.accuracy import measure, measure_pooled  # it loads SciPy

    labelled = labelled.filter(labelled["target"].is_valid())
    stored = LiveAccuracy.of(root)
    by_model = {accuracy.model: accuracy for accuracy in stored.models}
    for model, card in cards.items():
        own = labelled.filter(pc.equal(labelled["model"], model))
        before = by_model.pop(model, None)
        if len(own):
            by_model[model] = measure(card, own, before, np.asarray(added["time"]))
    models = [by_model[model] for model in sorted(by_model)]
    pooled = None
    if models:
        newest = cards.get(models[-1].model) or _card(root, models[-1].model)
        alike = [newest.id, *(accuracy.model for accuracy in models if accuracy.predicts == newest.predicts)]
        together = labelled.filter(pc.is_in(labelled["model"], pa.array(alike)))
        pooled = measure_pooled(newest, together, models) if len(together) else None
    LiveAccuracy(updated=datetime.now(UTC), models=models, pooled=pooled).save(LiveAccuracy.location(root))
