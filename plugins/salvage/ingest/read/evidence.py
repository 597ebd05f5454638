"""What the cells of a column show. Evidence adds up over blocks and files, however the rows were cut."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Literal, NamedTuple

from salvage.core.dates import DAY_FIRST
from salvage.core.grammar import NUMBER, marker_value
from salvage.settings.reading import ColumnRules, Reading

ANYTHING = -1
MOST_WORDS = 10

# These bits continue the traits of `core.grammar` and `raw_table`.
STORED = 1 << 20  # cells that came as numbers or times, not as text
ORDER_MATTERS = 1 << 21  # a date that reads differently day first and month first
END_OF_DAY = 1 << 22  # 24:00, which only its date can take up
STATUS = 1 << 23  # a marker that would be a value in a text column, such as Bad
LIMIT = 1 << 24  # a word that tells of a value, such as <0.5 or Err 12
STORED_ZONE = 1 << 25  # timestamps that came with a zone

Kind = Literal["float", "int", "bool", "date", "timestamp", "instant", "clock", "text", "mixed", "stored", "omitted"]
"""An instant has a zone. `mixed` is text from which status words are taken. `stored` keeps the file's own type."""
Span = tuple[int, int]
NO_SPAN = (-(2**62), 2**62)
"""Stands for an order in which some date is impossible. It outlasts any join."""


class Evidence(NamedTuple):
    every: int = ANYTHING
    """The traits that all values have. Gaps and words are no values."""
    some: int = 0
    """The traits that any cell has."""
    values: int = 0
    low: float | None = None
    high: float | None = None
    """The range of the numbers, without `codes`."""
    codes: tuple[tuple[float, int], ...] = ()
    """The round numbers at the ends of the range, and their cells."""
    words: tuple[tuple[str, int], ...] = ()
    """The first few words, and their cells."""
    word_cells: int = 0
    units: tuple[str, ...] = ()
    """What follows the numbers, unless all are bare."""
    spans: tuple[tuple[str, Span], ...] = ()
    """The first and last time under each reading of dates such as 01/02/03: `/dmy`, `.mdy` and so on."""
    example: str = ""
    """The cell to quote in a refusal."""


def join(pieces: Sequence[Evidence]) -> Evidence:
    """Return the evidence of all these cells together."""
    if len(pieces) == 1:
        return pieces[0]
    every, some, values, lows, highs, codes, words, word_cells, units, spans, examples = zip(*pieces, strict=True)
    by_reading: dict[str, list[int]] = defaultdict(list)
    for pairs in filter(None, spans):
        for reading, span in pairs:
            by_reading[reading] += span
    return Evidence(
        every=reduce(and_, set(every)),
        some=reduce(or_, set(some)),
        values=sum(values),
        low=min((low for low in lows if low is not None), default=None),
        high=max((high for high in highs if high is not None), default=None),
        codes=tuple(_add_counts(codes).items()) if any(codes) else (),
        words=tuple(_add_counts(words).most_common(MOST_WORDS + 1)) if any(words) else (),
        word_cells=sum(word_cells),
        units=_join_units(pieces) if any(units) else (),
        spans=tuple((reading, (min(ends), max(ends))) for reading, ends in by_reading.items()),
        # The piece that fits the fewest types has the cell that is at fault.
        example=examples[every.index(min(set(every), key=lambda fits: (fits == ANYTHING, fits.bit_count())))],
    )


def join_columns(tables: Iterable[Mapping[str, Evidence]]) -> dict[str, Evidence]:
    pieces = defaultdict(list)
    for columns in tables:
        for name, seen in columns.items():
            pieces[name].append(seen)
    return {name: join(seen) for name, seen in pieces.items()}


def _join_units(pieces: Sequence[Evidence]) -> tuple[str, ...]:
    """Beside numbers with a unit, bare numbers have the unit ""."""
    numbers = (seen for seen in pieces if seen.values and seen.every & NUMBER)
    return tuple(sorted({unit for seen in numbers for unit in seen.units or [""]}))


def _add_counts(counts: Iterable[tuple[tuple[object, int], ...]]) -> Counter:
    total: Counter = Counter()
    for pairs in filter(None, counts):
        total.update(dict(pairs))
    return total


class Form(NamedTuple):
    """How a column is read."""

    kind: Kind = "float"
    decimal: str = "."
    orders: tuple[str, str] = (DAY_FIRST, DAY_FIRST)
    """Of dates with slashes or dashes, and of dates with dots."""
    codes: tuple[float, ...] = ()
    """Numbers that stand for a gap."""
    tick: float = 0
    """For numbers that count time, the microseconds in one."""


class Rules(NamedTuple):
    """The settings that bear on the cells of one column."""

    missing: tuple[str, ...]
    numbers: dict[float, str]
    """Those of `missing` that are numbers, by their value."""
    keep: tuple[str, ...]
    as_text: bool
    time_format: str | None
    empty: float | str | None
    empty_number: float | None
    """Stands in for `empty` if the column holds numbers."""


class RulesByColumn(dict[str, Rules]):
    """Makes each column's rules when they are first asked for."""

    def __init__(self, options: Reading) -> None:
        self.options = options
        ruled = [name for name, own in options.columns.items() if own.text or own.keep]
        self.as_text = {options.id, options.group, *ruled}
        """The columns that the CSV reader must not parse."""
        self.usual = self._make("")
        self.special = {*options.columns, *options.role_columns, *options.time}

    def __missing__(self, name: str) -> Rules:
        self[name] = self._make(name) if name in self.special else self.usual
        return self[name]

    def _make(self, name: str) -> Rules:
        options = self.options
        own = options.columns.get(name) or ColumnRules.model_construct(missing=[], keep=[], aggregate=[], aliases=[])
        missing = [marker.strip() for marker in [*options.missing, *own.missing] if marker not in own.keep]
        values = {marker_value(marker): marker for marker in missing}
        return Rules(
            missing=tuple(filter(None, missing)),
            numbers={value: marker for value, marker in values.items() if value is not None},
            keep=tuple(own.keep),
            as_text=(own.text or name in (options.id, options.group)) and name not in options.time,
            time_format=options.time_format if name in options.time[:1] else None,
            empty=own.empty,
            empty_number=None if name in options.role_columns else options.empty,
        )
