"""What is learnt of a column, block by block."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from salvage.ingest.read.markers import ANYWHERE
from salvage.ingest.read.shapes import ANYTHING, DECIMAL_MARKS, NUMBER, Trait
from salvage.settings.reading import ColumnRules, Reading

MOST_WORDS = 10
_NO_RULES = ColumnRules.model_construct(missing=[], keep=[])


class Rules(NamedTuple):
    """The settings that bear on one column."""

    declared: list[str]
    keep: list[str]
    as_text: bool
    time_format: str | None
    marks: int
    """The decimal marks that are allowed."""

    @classmethod
    def of(cls, name: str, options: Reading) -> "Rules":
        own = options.columns.get(name, _NO_RULES)
        declared = [marker.strip() for marker in [*options.missing, *own.missing] if marker not in own.keep]
        return cls(
            declared=[marker for marker in declared if marker],
            keep=own.keep,
            as_text=(own.text or name in (options.id, options.group)) and name not in options.time,
            time_format=options.time_format if name in options.time[:1] else None,
            marks=DECIMAL_MARKS[options.decimal],
        )


class Evidence(NamedTuple):
    every: int = ANYTHING
    """The traits that all values have."""
    some: int = 0
    gaps: frozenset[str] = frozenset()
    """How missing cells are spelled."""
    example: str = ""
    """The cell to quote in a refusal."""

    @property
    def filled(self) -> bool:
        return self.every != ANYTHING or any(self.gaps)

    @property
    def text_form(self) -> "Form":
        return WORDS_AMONG_NUMBERS if self.some & NUMBER and self.gaps - {"", *ANYWHERE} else TEXT

    def join(self, other: "Evidence") -> "Evidence":
        if self.every == other.every and self.some == other.some and other.gaps <= self.gaps:
            return self
        every = self.every & other.every
        example = (self.example or other.example) if every == self.every else other.example
        return Evidence(every, self.some | other.some, self.gaps | other.gaps, example)


class Form(NamedTuple):
    """How a column is read: its type, and the trait that gives the decimal mark or the order of day and month."""

    type: pa.DataType
    way: int = 0


TEXT = Form(pa.string())
WORDS_AMONG_NUMBERS = Form(pa.string(), Trait.MARKER)
"""Text from which status words are taken."""


@dataclass
class Tally:
    markers: Counter[str] = field(default_factory=Counter)
    words: Counter[str] = field(default_factory=Counter)
    """In a text column, the first few cells that are no number or date."""
    word_cells: int = 0
    value_cells: int = 0

    def add(self, other: "Tally") -> None:
        self.markers.update(other.markers)
        self.word_cells += other.word_cells
        self.value_cells += other.value_cells
        for word, count in other.words.items():
            if word in self.words or len(self.words) <= MOST_WORDS:
                self.words[word] += count

    def unlisted(self) -> dict[str, int]:
        """The words of a column that would hold values without them: the words are few, or the values are many."""
        enough = self.word_cells if len(self.words) > MOST_WORDS else 1
        return dict(self.words.most_common(MOST_WORDS)) if self.value_cells >= enough else {}
