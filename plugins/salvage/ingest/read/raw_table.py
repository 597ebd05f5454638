"""What each format hands on: named columns in blocks, as text unless the format has types."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from salvage.errors import InputError
from salvage.ingest.read.streams import Content

MAX_COLUMNS = 50_000
RESERVED_NAMES = ("_row", "_confidence")
NO_THOUSANDS = "0e0"
"""Ends a respelled number such as 1.243, lest its mark be read as one between thousands."""

# What a format tells about all its columns. These bits continue the traits of `core.grammar`.
TYPED = 1 << 16  # the file has types, so text that is no number is meant as text
RESPELLED = 1 << 17  # Salvage spelled the numbers, so their points prove nothing about cells that were text
SEMICOLONS = 1 << 18  # where points between thousands are common
NO_COMMAS = 1 << 19  # where they are possible


class PlainColumns(NamedTuple):
    """Columns that the CSV reader may parse itself, which is three times as fast."""

    floats: frozenset[str] = frozenset()
    times: frozenset[str] = frozenset()
    """In ISO 8601, without a zone."""
    decimal: str = "."
    gap: str = ""
    """The one spelling of a missing cell. A block that has any other is read as text."""


Block = Callable[[PlainColumns], pa.Table]
"""Splits some rows into columns. Blocks may run on several threads."""


@dataclass
class RawTable:
    blocks: Callable[[], Iterable[Block]]
    """Starts from the top at each call, and gives at least one block."""
    how: list[str]
    traits: int = 0
    renamed: dict[str, str] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)
    """Columns that are left out unless they hold something."""
    sample: dict[str, set[str]] = field(default_factory=dict)
    """By column, the shapes of a few cells."""
    notes: list[str] = field(default_factory=list)
    """What was left out, for the run's report."""
    content: Content | None = None
    """It knows how the file was packed and encoded, once it has been read."""


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"it has more than {MAX_COLUMNS:,} columns; export fewer")


def tidy_name(name: str) -> str:
    """Return a name without spaces around it or line breaks in it."""
    if name.isascii() and name.isprintable():
        return name.strip()
    return unicodedata.normalize("NFC", " ".join(line.strip() for line in name.strip().splitlines()))


def distinct_names(given: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the names to use, and the old name of each that had to change. An empty one becomes `column_<place>`."""
    taken = {"", *given, *RESERVED_NAMES}
    if len(taken) == 1 + len(given) + len(RESERVED_NAMES):
        return list(given), {}
    names = []
    uses = Counter(RESERVED_NAMES)
    for place, old in enumerate(given, 1):
        stem = old or f"column_{place}"
        name = stem
        if uses[stem] or not old:
            while name in taken:
                uses[stem] = max(uses[stem], 1) + 1
                name = f"{stem}_{uses[stem]}"
        uses[stem] = max(uses[stem], 1)
        taken.add(name)
        names.append(name)
    return names, {name: old for name, old in zip(names, given, strict=True) if old and name != old}
