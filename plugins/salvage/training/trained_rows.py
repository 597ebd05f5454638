"""Which rows of a table a model has learnt from."""

from salvage.core.keys import Keys, RowKey, is_among, row_keys
from salvage.core.parts import IngestedTable
from salvage.core.storage import Location
from salvage.core.tables import Flags
from salvage.dataset import Dataset
from salvage.store.keys import load_keys
from salvage.store.manifest import Manifest
from salvage.store.training_records import ModelCard
from salvage.training import keys_format1


def trained_flags(
    root: Location, card: ModelCard, table: IngestedTable, key: RowKey, keys: Keys | None = None
) -> Flags | None:
    """Flag the rows that the card's model has learnt from, for a card of any format.

    The model knows its rows by the roles that it was trained with. Without those columns, the result is None.
    `key` is the table's own, and `keys` spares computing its rows' keys again.
    """
    roles = Dataset.parse(card.settings)
    run = Manifest.find(Manifest.location(root, card.run))
    then = (run and run.row_key) or RowKey.of(roles, key.machine if card.format == 1 else ())
    if not set(then.columns) <= set(table.schema.names):
        return None
    if keys is None or then != key:
        keys = row_keys(table, then, card.target)
    trained = load_keys(root, [card.trained_on])
    if card.format > 1:
        return is_among(keys, trained)
    if run is None:
        return is_among(keys_format1.old_keys(table, roles), trained)
    old = IngestedTable(root, run.table)
    names = keys_format1.identifying_columns(table, then, card.target)
    rows = keys_format1.stored_rows(old, names, is_among(keys_format1.old_keys(old, roles), trained))
    return None if rows is None else is_among(keys, keys_format1.todays_keys([rows], table, then, card.target, keys))
