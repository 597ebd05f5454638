"""Finding scored rows whose answer has changed because a row before them was corrected, or came late."""

import logging
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from salvage.core.keys import key_time
from salvage.core.rows import Rows, gather
from salvage.core.tables import Flags, Floats, named_columns, numbers
from salvage.core.time import in_microseconds
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.pipeline.new_rows import KeyedTable
from salvage.store import registry, score_log
from salvage.store.keys import positions
from salvage.store.training_records import ModelCard
from salvage.store.watermark import Watermark
from salvage.training.filling import fills_gaps

if TYPE_CHECKING:
    from salvage.scoring.model import Model

log = logging.getLogger(__name__)

_TOLERANCE = 1e-9
"""Of an answer's size. Rounding differs with the number of rows that are answered together."""


def with_changed_history(rows: KeyedTable, scored: Watermark, is_new: Flags) -> Flags:
    """Flag the scored rows to which their model gives another answer, now that these rows come before them."""
    changed = np.zeros(rows.table.rows, bool)
    if not rows.key.time or is_new.all():
        return changed
    times = numbers(in_microseconds(key_time(rows.table.read(rows.key.time), rows.key.time)))
    is_recent = times >= np.fmin.reduce(times[is_new])
    later = np.flatnonzero(is_recent & ~is_new)
    if not len(later):
        return changed
    from salvage.scoring.model import open_model  # rows that come in time order need not wait for it

    entries = scored.entries.take(positions(rows.keys[later], scored.entries["key"]))
    for model_id in pc.unique(entries["model"]).to_pylist():
        card = ModelCard.load(registry.card_file(rows.root, model_id))
        if not _may_read_history(card):
            continue
        try:
            model = open_model(rows.root, card)
            is_near = _followers(model, rows, is_recent, is_new)[later]
            is_near &= np.asarray(pc.equal(entries["model"], model_id))
            if is_near.any():
                changed[later[is_near]] = _differs(model, rows, later[is_near], np.asarray(entries["batch"])[is_near])
        except InputError as error:
            # An old model or batch that no longer opens must not stop new rows.
            log.warning("Rows that model %s scored keep their scores, though earlier rows changed: %s", model_id, error)
    return changed


def _may_read_history(card: ModelCard) -> bool:
    """Tell from the card, so that other models are not opened. One of format 1 has no record of its series."""
    board = card.leaderboard
    return card.format > 1 and bool(board.trailing or board.corrected or fills_gaps(Dataset.parse(card.settings)))


def _followers(model: "Model", rows: KeyedTable, is_recent: Flags, is_new: Flags) -> Flags:
    """Flag the recent rows that have a new row among the earlier ones that the model reads."""
    clock = model.fitted.clock
    reach = model.fitted.history_rows
    if not (clock and reach and set(clock.columns) <= set(rows.table.schema.names)):
        return np.zeros(rows.table.rows, bool)
    series = clock.sort([named_columns(gather(rows.table, list(dict.fromkeys(clock.columns)), is_recent))])
    recent = np.flatnonzero(is_recent)[series.rows]
    places = np.arange(len(recent))
    since_new = places - np.maximum.accumulate(np.where(is_new[recent], places, -np.inf))
    return rows.flags(recent[since_new <= np.minimum(series.depth, reach)])


def _differs(model: "Model", rows: KeyedTable, near: Rows, batches: Rows) -> Flags:
    """Compare the model's answers for these rows with their standing scores, which lie in these batches."""
    names = [f"probability_{label}" for label in model.classes] or ["prediction"]
    with threadpool_limits(1):
        windows = model.windows(rows.table, rows.flags(near))
        now = np.vstack([model.answer_columns(window.columns, window.own, window.history) for window in windows])
    before = np.full(now.shape, np.nan)
    wanted = [score_log.ledger(rows.root).read(number) for number in np.unique(batches).tolist()]
    for batch, scores in zip(wanted, score_log.read_batches(rows.root, wanted), strict=True):
        own = np.flatnonzero(batches == batch.number)
        before[own] = _stored_answers(scores, names, rows.keys[near[own]])
    return ~np.isclose(now, before, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(now).max()).all(axis=1)


def _stored_answers(scores: pa.Table, names: list[str], keys: np.ndarray) -> Floats:
    places = positions(keys, np.asarray(scores[score_log.KEY]).view(np.uint64))
    return np.column_stack([numbers(scores[name].take(places)) for name in names])
