"""What each format hands on: its cells in blocks, as text unless the format has types."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa


class Decimals(NamedTuple):
    """A plain spelling of readings, which a block can parse by itself at twice the speed."""

    mark: str = "."
    gap: str = ""
    """What stands in a missing cell."""


class Rows(NamedTuple):
    table: pa.Table
    decimals: Decimals | None = None
    """How the float columns were spelled, where the block has parsed any from text."""
    unmarked: frozenset[str] = frozenset()
    """The float columns that were spelled as whole numbers."""


Permit = Callable[[set[str], Decimals], set[str]]
"""Of the columns in which a block has seen only such numbers, names those that it may parse."""
Block = Callable[[Permit], Rows]


@dataclass
class Source:
    blocks: Callable[[], Iterable[Block]]
    """Starts from the top at each call, and gives at least one block."""
    how: list[str]
    renamed: dict[str, str] = field(default_factory=dict)
    delimiter: str | None = None
    unnamed: set[str] = field(default_factory=set)
    """Columns that are left out unless they hold something."""
    typed: bool = False
    """Whether the columns come with types, so that text which is no number is meant as text."""
    spelled: bool = False
    """Whether Salvage has spelled the numbers, so that their points prove nothing about cells that were text."""
    large: bool = False


def block_of(table: pa.Table) -> Block:
    return lambda _: Rows(table)
