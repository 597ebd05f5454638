"""What the search decided, before anything is written."""

from typing import Literal

from salvage.core.records import Record
from salvage.store.manifest import HeldOut, PlannedSubset, Subset


class Repair(Record):
    """What the first sub-set would gain if these columns had no gaps."""

    columns: list[str]
    rows_gained: int
    cells_gained: int
    is_shared_outage: bool = False
    """Whether this stands for the rows in which no feature has a value. The gain is then of those rows alone."""


class Plan(Record):
    stored_as = "plan"

    token: str
    """New with every search, so that files written for one plan are never taken for another's."""
    features: list[str]
    set_aside: dict[str, list[str]]
    task: Literal["classification", "regression"] | None
    labelled_rows: int | None
    held_out: HeldOut | None
    classes: dict[str, int] | None
    """Rows of each target class in the source, without the held-out rows."""
    rows: list[int]
    """The frontier: the most rows found for 1, 2, ... columns."""
    bound: list[int]
    greedy_rows: list[int]
    greedy_order: list[str]
    subsets: list[PlannedSubset]
    repairs: list[Repair]


class FrontierColumns(Record):
    """The columns of every width of the frontier, as the changes from one width to the next.

    Lists hold the changes that lead to k columns at [k - 1], as positions in `Plan.features`. A width without rows
    changes nothing.
    """

    stored_as = "frontier_columns"

    added: list[list[int]]
    removed: list[list[int]]

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()  # indented, a wide table's would be several times as large

    def columns(self, width: int) -> list[int]:
        """Return the positions of the best columns of this width."""
        columns: set[int] = set()
        for added, removed in zip(self.added[:width], self.removed[:width], strict=True):
            columns.update(added)
            columns.difference_update(removed)
        return sorted(columns)


class Written(Record):
    stored_as = "written"

    subsets: list[Subset]
