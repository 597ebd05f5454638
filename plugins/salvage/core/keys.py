"""The key of a row: its machine, its id and its time, in a form that does not depend on a file's types."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray
from pydantic import Field

from salvage.core.parts import IngestedTable
from salvage.core.records import Record
from salvage.core.rows import taken
from salvage.core.tables import Column, Flags, is_number, observed_flags, plain, with_nulls
from salvage.core.time import timeline
from salvage.settings.roles import Roles

Keys = NDArray[np.uint64]

# Floats from here on do not fit a 64-bit integer.
_LARGEST_INTEGER = 2.0**63


class RowKey(Record):
    """The columns that name a row. Merging, pivoting, joins, labels, folds and scores all go by them.

    >>> key = RowKey(id="batch")
    >>> key.cells(pa.table({"batch": [1002.0]})).to_pydict()
    {'batch': ['1002']}
    """

    machine: list[str] = Field(default=[])
    """The partition keys, and then `group`."""
    id: str | None = None
    time: list[str] = Field(default=[])
    """One column, or a date column and a time-of-day column."""

    @classmethod
    def of(cls, roles: Roles, partitions: Sequence[str] = ()) -> Self:
        """Return the key that these roles declare, for a source with these partition keys."""
        machine = [name for name in partitions if name not in (roles.id, roles.group, roles.target, *roles.time)]
        if roles.group:
            machine.append(roles.group)
        return cls(machine=machine, id=roles.id, time=roles.time)

    @property
    def series(self) -> list[str]:
        """The machine and id columns: all of the key but its time."""
        return [name for name in dict.fromkeys([*self.machine, self.id]) if name and name not in self.time]

    @property
    def columns(self) -> list[str]:
        """The columns to read for `cells` and `hashes`."""
        return [*self.time, *self.series]

    def cells(self, rows: pa.Table) -> pa.Table:
        """Return the key's columns in fixed types: the time as `key_time` gives it, and then the others as text.

        A date and a time of day become one column, under the date's name.
        """
        cells = {self.time[0]: key_time(rows, self.time)} if self.time else {}
        return pa.table(cells | {name: key_text(rows[name]) for name in self.series})

    def hashes(self, rows: pa.Table) -> Keys:
        """Return a number for each row that is equal where the keys are. Repeated keys are not told apart."""
        keys = self.machine_hashes(rows)
        if self.id:
            keys += _salted("id", key_text(rows[self.id]))
        if self.time:
            keys += _salted("time", key_time(rows, self.time))
        return keys

    def machine_hashes(self, rows: pa.Table) -> Keys:
        """Return a number for each row that is equal where the machines are, and 0 where none is named."""
        keys = np.zeros(len(rows), np.uint64)
        for name in self.machine:
            keys += _salted(f"machine {name}", key_text(rows[name]))
        return keys


def key_text(column: Column) -> Column:
    """Return ids or machine names as text, so that 1002, 1002.0 and "1002" are equal. "007" stays "007"."""
    column = with_nulls(column)
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), _LARGEST_INTEGER))
        return pc.if_else(is_whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        text = _instants(column).cast(pa.string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.000000", "")
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    if not pc.any(pc.ends_with(text, "0")).as_py():
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def key_time(rows: pa.Table, time: Sequence[str]) -> Column:
    """Return each row's time in microseconds, in UTC if it has a zone. A date is its midnight; numbers are floats."""
    column = timeline(rows, list(time))
    if pa.types.is_timestamp(column.type):
        return _instants(column)
    return with_nulls(column.cast(pa.float64(), safe=False))


def _instants(column: Column) -> Column:
    zone = "UTC" if getattr(column.type, "tz", None) else None
    return column.cast(pa.timestamp("us", zone), safe=False)


def row_keys(table: IngestedTable, key: RowKey, target: str | None = None) -> Keys:
    """Return a distinct number for each row, which stays the same as the table grows.

    A row with neither time nor id is known by its values, but for `target`, which may come later than its row.
    Rows with equal keys are told apart by their order.
    """
    keys = np.zeros(table.rows, np.uint64)
    unnamed = np.ones(table.rows, bool)
    for offset, batch in table.batches(key.columns) if key.time or key.id else ():
        rows = slice(offset, offset + len(batch))
        keys[rows] = key.hashes(batch)
        if key.time:
            unnamed[rows] &= ~observed_flags(timeline(batch, key.time))
        if key.id:
            unnamed[rows] &= ~observed_flags(batch[key.id])
    values = [field.name for field in table.schema if field.name != target and not field.type.num_fields]
    for numbers, batch in taken(table, values, unnamed):
        keys[numbers] = value_hashes(dict(zip(batch.column_names, batch.columns, strict=True)), len(batch))
    return numbered(keys)


def value_hashes(columns: Mapping[str, Column], rows: int) -> Keys:
    """Return a number for each row's values. It ignores missing cells, the order of columns and their widths."""
    keys = np.zeros(rows, np.uint64)
    for name, column in columns.items():
        keys += _salted(name, column)
    return keys


def numbered(keys: Keys) -> Keys:
    """Make equal keys distinct, by their order. The first of each does not depend on those that follow."""
    # Keys seldom repeat, and sorting values is several times as fast as sorting their positions.
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return mix(keys)
    order = np.argsort(keys, kind="stable")
    turn = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    distinct = np.empty_like(keys)
    distinct[order] = mix(ordered) + turn.astype(np.uint64)
    return distinct


def _salted(name: str, column: Column) -> Keys:
    """Hash cells with their column's name. A missing cell gives 0, so a new column changes no earlier sum."""
    column = plain(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        cells = hashes(_instants(column).cast(pa.int64()))
    elif is_number(column.type) or pa.types.is_boolean(column.type):
        # Adding zero turns -0.0 into 0.0.
        cells = (column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0).view(np.uint64)
    else:
        cells = hashes(column)
    return mix(cells ^ np.uint64(xxhash.xxh3_64_intdigest(name.encode()))) * observed_flags(column)


def is_among(keys: Keys, known: Keys) -> Flags:
    """Return which of `keys` are in `known`."""
    found = np.zeros(len(keys), bool)
    if len(known):
        # With both sorted, the search walks memory in order.
        order = np.argsort(keys)
        known = np.sort(known)
        found[order] = known.take(np.searchsorted(known, keys[order]), mode="clip") == keys[order]
    return found


def hashes(column: Column) -> Keys:
    """Hash each cell as it is typed. Pass ids through `key_text` first."""
    if pa.types.is_integer(column.type):
        return mix(column.fill_null(0).to_numpy().astype(np.uint64))
    if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
        column = column.cast(pa.large_string())
    words = pc.dictionary_encode(column.cast(pa.large_binary()).fill_null(b""))
    if isinstance(words, pa.ChunkedArray):
        words = words.combine_chunks()
    distinct = words.dictionary.to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, distinct), np.uint64, len(distinct))[words.indices.to_numpy()]


def mix(keys: Keys) -> Keys:
    """Scramble numbers with the SplitMix64 step."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
