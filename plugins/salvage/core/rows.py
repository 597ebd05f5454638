"""Reading chosen rows of a table that does not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.parts import IngestedTable
from salvage.core.tables import Flags

Rows = NDArray[np.intp]
_WINDOW_CELLS = 4_000_000
# Each window costs time for every column, and memory for every row.
_MIN_WINDOW_ROWS = 512
_MAX_WINDOW_ROWS = 1 << 18


def taken(table: IngestedTable, columns: Sequence[str], wanted: Flags) -> Iterator[tuple[Rows, pa.Table]]:
    """Yield the wanted rows in batches, with their numbers. Row groups that hold none are not read."""
    spans = table.spans(window_rows(table)) if wanted.any() else []
    for is_wanted, run in groupby(spans, lambda span: wanted[span.offset : span.offset + span.rows].any()):
        if not is_wanted:
            continue
        for offset, batch in table.batches(columns, list(run)):
            keep = wanted[offset : offset + len(batch)]
            if keep.any():
                yield offset + np.flatnonzero(keep), batch if keep.all() else batch.filter(keep)


def gather(table: IngestedTable, columns: Sequence[str], wanted: Flags) -> pa.Table:
    """Return the wanted rows as one table."""
    empty = pa.schema([table.schema.field(name) for name in columns]).empty_table()
    return pa.concat_tables([batch for _, batch in taken(table, columns, wanted)] or [empty])


def window_rows(table: IngestedTable) -> int:
    return int(np.clip(_WINDOW_CELLS // len(table.schema), _MIN_WINDOW_ROWS, _MAX_WINDOW_ROWS))


def windows(
    table: IngestedTable, columns: Iterable[Any], wanted: Flags, context: int, allowed: Flags | None = None
) -> Iterator[tuple[Rows, pa.Table]]:
    """Yield the wanted rows, each with up to `context` allowed rows before it, from which an imputer can borrow.

    Each window comes with its rows' numbers, which are -1 for those that are only context.
    Windows are cut at fixed row numbers, so the fills are the same however the table is shared among tasks.
    """
    size = window_rows(table)
    context = min(context, size // 2)
    plans = list(_plan_windows(wanted, size, context, allowed))
    needed = np.zeros(table.rows, bool)
    for rows, _ in plans:
        needed[rows] = True
    present = set(table.schema.names)
    source = taken(table, [name for name in dict.fromkeys(columns) if name in present], needed)
    numbers = np.empty(0, np.intp)
    held: list[pa.Table] = []
    for rows, is_own in plans:
        while not len(numbers) or numbers[-1] < rows[-1]:
            more_numbers, batch = next(source)
            numbers = np.concatenate([numbers, more_numbers])
            held.append(batch)
        whole = pa.concat_tables(held)
        yield np.where(is_own, rows, -1), whole.take(np.searchsorted(numbers, rows))
        first = np.searchsorted(numbers, rows[-1] - context)
        numbers = numbers[first:]
        held = [whole.slice(first)]


def _plan_windows(wanted: Flags, size: int, context: int, allowed: Flags | None) -> Iterator[tuple[Rows, Flags]]:
    """Yield each window's rows, and which of them are its own."""
    for start in range(0, len(wanted), size):
        own = start + np.flatnonzero(wanted[start : start + size])
        if not len(own):
            continue
        rows = np.arange(max(0, own[0] - context), own[-1] + 1)
        rows = rows[own[np.searchsorted(own, rows)] - rows <= context]
        if allowed is not None:
            rows = rows[allowed[rows]]
        yield rows, wanted[rows] & (rows >= start)
