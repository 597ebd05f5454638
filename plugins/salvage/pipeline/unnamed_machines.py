"""Finding the rows behind scores of format 1, where nothing that is stored says which partition each came from."""

import numpy as np
import pyarrow as pa

from salvage.core.keys import Keys, RowKey, is_among, value_hashes
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows
from salvage.core.tables import Flags, Floats, numbers
from salvage.store.keys import positions
from salvage.store.training_records import ModelCard
from salvage.training import keys_format1


def scored_rows(table: IngestedTable, key: RowKey, card: ModelCard, scores: list[pa.Table]) -> Rows:
    """Return the row of each of this model's scores, or -1. A row in doubt is not returned, so it is scored again.

    Several machines may have a score's time and id. Its row is the one for which the model gives that answer.
    """
    from salvage.training.model_files import open_fitted

    stored = key.model_copy(update={"machine": [name for name in key.machine if name in scores[0].column_names]})
    roles = table.read(key.columns)
    row_keys = stored.hashes(roles)
    score_keys = keys_format1.todays_hashes(scores, table, stored, card.target)
    is_candidate = is_among(row_keys, score_keys)
    answers = np.zeros(table.rows)
    for rows, given in open_fitted(table.root, card).answer_rows(table, is_candidate, []):
        answers[rows] = given.values[:, -1]
    name = f"probability_{card.plan.classes[-1]}" if card.plan.classes else "prediction"
    stored_answers = np.concatenate([numbers(batch[name]) for batch in scores])
    found = _only_match(score_keys + _hashes(stored_answers), row_keys + _hashes(answers), is_candidate)

    # A fill may differ now that its row has other neighbours. Such a row counts if most of its machine's rows match.
    is_matched = np.isin(np.arange(table.rows), found)
    _, machines = np.unique(key.machine_hashes(roles), return_inverse=True)
    was_scored = 2 * np.bincount(machines, is_matched) > np.bincount(machines, is_candidate)
    rest = np.flatnonzero(found < 0)
    rows = _only_match(score_keys[rest], row_keys, was_scored[machines] & ~is_matched)
    # Of several scores with a row's time and id, the nearest is its own.
    nearest_first = np.argsort(np.abs(stored_answers[rest] - answers[rows]))
    own = nearest_first[np.unique(rows[nearest_first], return_index=True)[1]]
    found[rest[own]] = rows[own]
    return found


def _hashes(answers: Floats) -> Keys:
    """In single precision, since the last digits depend on the libraries' versions."""
    return value_hashes({"answer": pa.array(answers.astype(np.float32))}, len(answers))


def _only_match(wanted: Keys, keys: Keys, allowed: Flags) -> Rows:
    """Return, for each wanted key, the allowed row that has it, or -1 where none or several do."""
    distinct, first, counts = np.unique(keys[allowed], return_index=True, return_counts=True)
    rows = np.where(counts == 1, np.flatnonzero(allowed)[first], -1)
    return np.append(rows, -1)[positions(wanted, distinct)]
