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


def taken(table: IngestedTable, columns: Sequence[str], wanted: Flags) -> Iterator[tuple[Rows, pa.Table]]:
    """The wanted rows in batches, with their numbers. Row groups that hold none are not read."""
    spans = table.spans(window_rows(table)) if wanted.any() else []
    for is_wanted, run in groupby(spans, lambda span: wanted[span.offset : span.offset + span.rows].any()):
        for offset, batch in table.batches(columns, list(run)) if is_wanted else ():
            if (keep := wanted[offset : offset + len(batch)]).any():
                yield offset + np.flatnonzero(keep), batch if keep.all() else batch.filter(keep)


def gather(table: IngestedTable, columns: Sequence[str], wanted: Flags) -> pa.Table:
    empty = pa.schema([table.schema.field(name) for name in columns]).empty_table()
    return pa.concat_tables([batch for _, batch in taken(table, columns, wanted)] or [empty])


def window_rows(table: IngestedTable) -> int:
    return int(np.clip(_WINDOW_CELLS // len(table.schema), 512, 1 << 18))


def windows(
    table: IngestedTable, columns: Iterable[Any], wanted: Flags, context: int, allowed: Flags | None = None
) -> Iterator[tuple[Rows, pa.Table]]:
    """The wanted rows, each with up to `context` allowed rows before it, from which an imputer can borrow.

    Each window comes with its rows' numbers, which are -1 for those that are only context.
    Windows are cut at fixed row numbers, so the fills are the same however the table is shared among tasks.
    """
    size, plans, needed = window_rows(table), [], np.zeros(table.rows, bool)
    context = min(context, size // 2)
    for start in range(0, table.rows, size):
        if len(own := start + np.flatnonzero(wanted[start : start + size])):
            rows = np.arange(max(0, own[0] - context), own[-1] + 1)
            rows = rows[own[np.searchsorted(own, rows)] - rows <= context]
            rows = rows if allowed is None else rows[allowed[rows]]
            plans.append((rows, wanted[rows] & (rows >= start)))
            needed[rows] = True
    present = set(table.schema.names)
    source = taken(table, [name for name in dict.fromkeys(columns) if name in present], needed)
    numbers, held = np.empty(0, np.intp), list[pa.Table]()
    for rows, is_own in plans:
        while not len(numbers) or numbers[-1] < rows[-1]:
            more_numbers, batch = next(source)
            numbers, held = np.concatenate([numbers, more_numbers]), [*held, batch]
        whole = pa.concat_tables(held)
        yield np.where(is_own, rows, -1), whole.take(np.searchsorted(numbers, rows))
        first = np.searchsorted(numbers, rows[-1] - context)
        numbers, held = numbers[first:], [whole.slice(first)]
