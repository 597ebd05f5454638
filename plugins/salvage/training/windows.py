"""Reading a table in pieces, each with the rows that came before it on the same machines."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, gather, windows
from salvage.core.tables import Column, Flags, named_columns
from salvage.training.series import Clock


@dataclass(frozen=True)
class Window:
    rows: Rows
    """The table's numbers of the wanted rows."""
    columns: dict[Hashable, Column]
    """Those rows, and some that lie just before them in the table."""
    own: Flags
    """Which rows of `columns` are wanted."""
    history: dict[Hashable, Column] | None
    """Earlier rows of the same machines that lie elsewhere in the table."""


def windows_with_history(
    table: IngestedTable,
    wanted: Flags,
    *,
    names: list[str],
    context: int,
    clock: Clock | None,
    history_rows: int,
    history_names: list[str],
) -> Iterator[Window]:
    """Yield the wanted rows with `context` rows of the table, and `history_rows` of their machine, before each."""
    series = None
    if clock and history_rows and set(clock.columns) <= set(table.schema.names):
        series = clock.sort([named_columns(table.read(list(dict.fromkeys(clock.columns))))])
    for numbers, window in windows(table, names, wanted, max(context, history_rows if series else 0)):
        own = numbers >= 0
        history = None
        if series:
            is_needed = np.zeros(table.rows, bool)
            is_needed[series.predecessors(numbers[own], history_rows)] = True
            is_needed[_all_numbers(numbers)] = False
            if is_needed.any():
                history = named_columns(gather(table, history_names, is_needed))
        yield Window(numbers[own], named_columns(window), own, history)


def _all_numbers(numbers: Rows) -> Rows:
    """Number a window's context rows too. They run without a hole up to the next wanted row."""
    positions = np.arange(len(numbers))
    own = np.flatnonzero(numbers >= 0)
    following = own[np.searchsorted(own, positions)]
    return numbers[following] - (following - positions)
