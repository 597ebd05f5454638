"""What the search decided, before anything is written."""

from typing import Literal

from salvage.core.records import Record
from salvage.store.manifest import HeldOut, PlannedSubset, Subset


class Repair(Record):
    """What the first sub-set would gain if these columns had no gaps."""

    columns: list[str]
    rows_gained: int
    cells_gained: int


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


class Written(Record):
    stored_as = "written"

    subsets: list[Subset]
