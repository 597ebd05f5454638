"""Finding today's rows among those that a watermark or a model of format 1 knows.

Format 1 keyed a row without its partition, and by cells as the reader of that time typed them. So its keys are never
computed from today's table if the rows that they were made from are still stored. Those rows get today's keys instead.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.grammar import parse_numbers
from salvage.core.keys import Keys, RowKey, is_among, key_time, numbered, value_hashes
from salvage.core.parts import IngestedTable
from salvage.core.rows import gather, taken
from salvage.core.tables import Column, Flags, is_number, is_text, numbers, observed_flags, plain
from salvage.core.time import timeline
from salvage.settings.roles import Roles

# The numbers that are read as times today, by their unit in microseconds and their value on 1 January 1970.
_CLOCKS = ((1_000_000, 0), (1_000, 0), (86_400_000_000, 25_569))


def old_keys(table: IngestedTable, roles: Roles) -> Keys:
    """Return the keys of format 1: of the time, id and group, or with neither time nor id of the values."""
    names = list(dict.fromkeys(filter(None, [*roles.time, roles.id, roles.group])))
    cells = table.read(names) if names else pa.table({})
    named = {"time": timeline(cells, roles.time)} if roles.time else {}
    if roles.id:
        named["id"] = cells[roles.id]
    keys = np.zeros(table.rows, np.uint64)
    unnamed = np.ones(table.rows, bool)
    for role, column in named.items():
        keys += _cell_hashes(role, column, as_text=role == "id")
        unnamed &= ~observed_flags(column)
    if roles.group:
        keys += _cell_hashes("group", cells[roles.group], as_text=True)
    values = [field.name for field in table.schema if field.name != roles.target and not field.type.num_fields]
    for rows, batch in taken(table, values, unnamed):
        keys[rows] = sum(map(_cell_hashes, batch.column_names, batch.columns))
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    keys[order] = _mix(ordered) + (np.arange(len(keys)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    return keys


def _cell_hashes(name: str, column: Column, as_text: bool = False) -> Keys:
    kind = column.type
    if pa.types.is_timestamp(kind):
        cells = _integer_hashes(column.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64()))
    elif is_number(kind) and not as_text:
        cells = numbers(column).view(np.uint64)
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        cells = _integer_hashes(pc.binary_length(column))
    else:
        words = column.cast(pa.large_string()).fill_null("").cast(pa.large_binary()).to_pylist()
        cells = np.fromiter(map(xxhash.xxh3_64_intdigest, words), np.uint64, len(words))
    return _mix(cells ^ np.uint64(xxhash.xxh3_64_intdigest(name.encode()))) * observed_flags(column)


def _integer_hashes(column: Column) -> Keys:
    return _mix(column.fill_null(0).to_numpy().astype(np.uint64))


def _mix(keys: Keys) -> Keys:
    """The SplitMix64 step. It is a copy, so that today's keys are free to change."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def identifying_columns(table: IngestedTable, key: RowKey, target: str | None) -> list[str]:
    """Return the columns by which today's table knows its rows."""
    if key.time or key.id:
        return key.columns
    return [field.name for field in table.schema if field.name != target and not field.type.num_fields]


def stored_rows(old: IngestedTable, names: list[str], rows: Flags) -> pa.Table | None:
    """Return these rows of an earlier table in those of the columns that it has, or None if it has been removed."""
    stored = set(old.schema.names)
    present = [name for name in names if name in stored]
    try:
        return gather(old, present, rows) if present else None
    except FileNotFoundError:
        return None


def todays_hashes(pieces: list[pa.Table], table: IngestedTable, key: RowKey, target: str | None) -> Keys:
    """Hash rows that format 1 read as today's `table` would. Repeated keys are not told apart."""
    columns = {}
    for name in identifying_columns(table, key, target):
        today = plain(table.read([name])[0])
        chunks = [_as_read_today(name, piece, today, is_key=name in key.columns) for piece in pieces]
        columns[name] = pa.chunked_array(chunks)
    rows = sum(map(len, pieces))
    return key.hashes(pa.table(columns)) if key.time or key.id else value_hashes(columns, rows)


def todays_keys(pieces: list[pa.Table], table: IngestedTable, key: RowKey, target: str | None, keys: Keys) -> Keys:
    """Return today's keys for rows as format 1 read them. `keys` are those of `table`."""
    hashes = todays_hashes(pieces, table, key, target)
    # A row that stood twice then, and stands once today, gets the same key twice.
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    found = numbered(hashes)
    firsts = found[first][inverse]
    return np.where(~is_among(found, keys) & is_among(firsts, keys), firsts, found)


def _as_read_today(name: str, piece: pa.Table, today: Column, is_key: bool) -> pa.Array:
    """Return the old cells in today's type. A reading that today's column lacks has become a gap, such as -9999."""
    kind = pa.float64() if is_number(today.type) and not is_key else today.type
    if name not in piece.column_names:
        return pa.nulls(len(piece), kind)
    column = plain(piece[name]).combine_chunks()
    if is_number(column.type) and pa.types.is_timestamp(kind):
        return _as_times(numbers(column), today)
    if is_text(column.type) and pa.types.is_floating(kind):
        column = parse_numbers(column)
    try:
        column = column.cast(kind, safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(len(piece), kind)
    if is_key or pa.types.is_null(kind):
        return column
    return pc.if_else(pc.is_in(column, today.cast(kind, safe=False)), column, None)


def _as_times(counts: np.ndarray, today: Column) -> pa.Array:
    """Return the reading of the numbers that agrees best with today's times, to the millisecond."""
    known = np.unique(numbers(key_time(pa.table({"time": today}), ["time"]).cast(pa.int64())))
    best = np.full(len(counts), np.nan)
    for unit, epoch in _CLOCKS:
        times = (counts - epoch) * unit
        nearest = known[np.searchsorted(known, times - 1_000).clip(max=len(known) - 1)]
        matched = np.where(np.abs(nearest - times) <= 1_000, nearest, np.nan)
        best = max(best, matched, key=lambda found: np.isfinite(found).sum())
    micros = pa.array(best, from_pandas=True).cast(pa.int64())
    return micros.cast(pa.timestamp("us", today.type.tz)).cast(today.type)
