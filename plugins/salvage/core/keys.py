"""What a row is known by, wherever it stands."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from salvage.core.parts import IngestedTable
from salvage.core.rows import taken
from salvage.core.tables import Column, Flags, is_number, observed_flags
from salvage.core.time import timeline
from salvage.settings.roles import Roles

Keys = NDArray[np.uint64]


def identity_columns(dataset: Roles) -> list[str]:
    return list(dict.fromkeys(filter(None, [*dataset.time, dataset.id, dataset.group])))


def row_keys(table: IngestedTable, dataset: Roles) -> Keys:
    """What a row is known by wherever it stands: its time, id and group, or with neither time nor id its values.

    Rows that agree in these are told apart by their order.
    """
    names = identity_columns(dataset)
    roles = table.read(names) if names else pa.table({})
    named = {"time": timeline(roles, dataset.time)} if dataset.time else {}
    named |= {"id": roles[dataset.id]} if dataset.id else {}
    keys, nameless = np.zeros(table.rows, np.uint64), np.ones(table.rows, bool)
    for role, column in named.items():
        keys += _cell_hashes(role, column, as_text=role == "id")
        nameless &= ~observed_flags(column)
    if dataset.group:
        keys += _cell_hashes("group", roles[dataset.group], as_text=True)
    # The target may come later than its row.
    values = [field.name for field in table.schema if field.name != dataset.target and not field.type.num_fields]
    for rows, batch in taken(table, values, nameless):
        keys[rows] = sum(map(_cell_hashes, batch.column_names, batch.columns))
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    keys[order] = mix(ordered) + (np.arange(len(keys)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    return keys


def _cell_hashes(name: str, column: Column, as_text: bool = False) -> Keys:
    """0 for a missing cell. A later file may add columns, or widen their types, and the sum stays the same."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        cells = hashes(column.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64()))
    elif is_number(kind) and not as_text:
        cells = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).view(np.uint64)
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        cells = hashes(pc.binary_length(column))
    else:
        cells = hashes(column.cast(pa.large_string()))
    return mix(cells ^ np.uint64(xxhash.xxh3_64_intdigest(name.encode()))) * observed_flags(column)


def is_among(keys: Keys, known: Keys) -> Flags:
    if not len(known):
        return np.zeros(len(keys), bool)
    # Both sorted, the search walks memory in order.
    order, known, found = np.argsort(keys), np.sort(known), np.empty(len(keys), bool)
    found[order] = known.take(np.searchsorted(known, keys[order]), mode="clip") == keys[order]
    return found


def hashes(column: Column) -> NDArray[np.uint64]:
    if pa.types.is_integer(column.type):
        return mix(column.fill_null(0).to_numpy().astype(np.uint64))
    words = pc.dictionary_encode(column.cast(pa.large_string()).fill_null(""))
    words = words.combine_chunks() if isinstance(words, pa.ChunkedArray) else words
    distinct = words.dictionary.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, distinct), np.uint64, len(distinct))[words.indices.to_numpy()]


def mix(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 step."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
