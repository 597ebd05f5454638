"""Where the table lies among the titles, units and totals around it."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest
from statistics import median_high

from salvage.errors import InputError
from salvage.ingest.read.shapes import DATE, NUMBER, Trait, row_shapes, traits
from salvage.settings.reading import Reading

Row = list[str]

# A row's pattern has one of these letters for each cell.
BLANK, MARKER, NUMERAL, TIME, WORD = " ", "m", "n", "t", "w"

_UNIT = re.compile(
    r"[\[(].*[\])]|.{0,8}[°%‰²³µ/^].{0,8}|[mkMGc]?([mslLgtVAWJNKCFh]|Pa|Wh|Hz|VA|var|bar[ag]?|m[23])"
    r"|(?i:deg ?[CF]?|psi[ag]?|pp[mb]|rpm|mph|gpm|sec|min|NTU|TS|RN|Smp|Avg|units?|-|(yy|dd|mm|hh)[-/.: ymdhs]+)"
)
_TIME_NAME = re.compile("time|date|zeit|datum|fecha|hora|heure", re.IGNORECASE)
_SUMMARY = re.compile(
    r"\$RT_COUNT\$|((grand|sub) ?)?(totals?|totale|sum|summe|somme|suma|gesamt|average|avg|mean|mittelwert|moyenne"
    r"|median|min|minimum|max|maximum|count|std|stdev|std\.? dev\.?|standard deviation):?",
    re.IGNORECASE,
)


@lru_cache(1 << 12)
def _letter(shape: str) -> str:
    found = traits(shape.strip())
    if found & (NUMBER | Trait.BOOLEAN):
        return NUMERAL
    if found & (DATE | Trait.CLOCK):
        return TIME
    return BLANK if found & Trait.BLANK else MARKER if found & Trait.MARKER else WORD


def pattern_of(row: Row) -> str:
    return "".join(map(_letter, row_shapes(row)))


def _cells(row: Row, letters: str) -> list[str]:
    return [cell.strip() for cell, letter in zip(row, pattern_of(row), strict=True) if letter in letters]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def _filled(pattern: str) -> int:
    return len(pattern) - pattern.count(BLANK)


@dataclass(frozen=True)
class Body:
    """What the rows of data look like."""

    columns: str
    """The pattern of a typical row."""
    has_dashes: bool
    declared: frozenset[str]

    @classmethod
    def of(cls, rows: list[Row], declared: frozenset[str]) -> "Body":
        rows = [row for row in rows if not is_blank(row)]
        # Titles and units lie in the first half, if the table has any length; a total lies in the last row.
        late = rows[len(rows) // 2 :]
        late = late[:: max(1, len(late) // 12)]
        patterns = [cls("", False, declared).pattern(row) for row in late]
        patterns = [pattern for pattern in patterns if NUMERAL in pattern or TIME in pattern] or patterns
        typical = "".join(_typical("".join(cells)) for cells in zip_longest(*patterns, fillvalue=BLANK))
        return cls(typical, any("-" in row for row in late), declared)

    def pattern(self, row: Row) -> str:
        return pattern_of(["NA" if cell in self.declared else cell for cell in row] if self.declared else row)

    def under(self, pattern: str, letters: str) -> str:
        """A row's letters in the columns that typically hold one of `letters`."""
        return "".join(cell for cell, column in zip(pattern, self.columns, strict=False) if column in letters)

    def is_spanned_by(self, pattern: str) -> bool:
        """Whether a row is as wide as the table, which a title is not."""
        return _filled(pattern) * 2 > _filled(self.columns) or len(pattern.rstrip()) >= len(self.columns.rstrip()) > 0

    def is_mostly_numbers(self, pattern: str) -> bool:
        numbers = self.under(pattern, NUMERAL)
        return 0 < numbers.count(NUMERAL) >= numbers.count(WORD) and WORD not in self.under(pattern, TIME)

    def is_labels(self, pattern: str) -> bool:
        """Whether a row has words where the data has values."""
        return WORD in self.under(pattern, NUMERAL + TIME) and TIME not in self.under(pattern, TIME)

    def is_data(self, pattern: str) -> bool:
        values = self.under(pattern, NUMERAL + TIME)
        if TIME in self.columns and TIME not in self.under(pattern, TIME):
            return False
        return (NUMERAL in values or TIME in values) and not self.is_labels(pattern)

    def is_footer(self, row: Row, apart: bool, seen: set[str]) -> bool:
        """Whether a last row is a total or a remark. `seen` has the data's words; `apart` says a gap is above."""
        pattern = self.pattern(row)
        first = next(cell.strip() for cell in row if cell.strip())
        if TIME in self.under(pattern, TIME) or first in seen or pattern_of([first]) != WORD:
            return False
        if _SUMMARY.fullmatch(first) or first == "```":
            return True
        no_values = NUMERAL not in self.under(pattern, NUMERAL) or _filled(pattern) * 2 <= _filled(self.columns)
        misplaced = pattern[0] == WORD and self.columns[:1] in (NUMERAL, TIME) and not first[0].isdigit()
        alone = _filled(pattern) == 1 < _filled(self.columns)
        remark = apart or self.columns[:1] == TIME or (alone and " " in first)
        return no_values and remark and (misplaced or (alone and apart))


@lru_cache(1024)
def _typical(letters: str) -> str:
    counts = {letter: letters.count(letter) for letter in (TIME, NUMERAL, WORD)}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    return NUMERAL if MARKER in letters else BLANK


@dataclass(frozen=True)
class Layout:
    header: int | None
    start: int
    """The first row of data."""
    names: Row
    body: Body


def find_layout(rows: list[Row], options: Reading, header: int | None) -> Layout:
    """Read the first rows of a file. `header` is the row of the names, where the settings give it."""
    declared = frozenset(options.missing).union(*(rules.missing for rules in options.columns.values()))
    body = Body.of(rows if header is None else rows[header + 1 :], declared)
    if header is None and options.header is None:
        header = _find_header(rows, body)
    if header is None:
        start = _first_data(rows, body, options)
    else:
        start = header + 1
        while start < len(rows) and (is_blank(rows[start]) or _describes(rows[start], body)):
            start += 1
        if start == len(rows):  # nothing but words: they are the data
            start = header + 1
    names = [] if header is None else rows[header]
    # Rows may end in a spare delimiter. Values beyond the last name are refused later, as the names may be shifted.
    lengths = [len(row) for row in rows[start : start + 30] if not is_blank(row)]
    width = max(len(names), median_high(lengths or [0]))
    if names and not all(is_blank(row[len(names) : width]) for row in rows[start : start + 30]):
        width = len(names)
    return Layout(header, start, names + [""] * (width - len(names)), body)


def _find_header(rows: list[Row], body: Body) -> int | None:
    labels: list[int] = []
    plain: list[int] = []  # rows without values that would be labels, had the data any numbers or times
    for number, row in enumerate(rows):
        pattern = body.pattern(row)
        if not body.is_spanned_by(pattern) or row[0].startswith("```"):
            continue
        if body.is_data(pattern) or (labels and body.is_mostly_numbers(pattern)):
            if not labels and not plain and _are_numeric_names(row, rows[number + 1 : number + 4]):
                return number
            break
        if body.is_labels(pattern):
            labels.append(number)
        elif NUMERAL not in pattern and TIME not in pattern:
            plain.append(number)
    if not labels:
        return plain[0] if plain else None
    gap = max((number for number in range(labels[-1]) if is_blank(rows[number])), default=-1)
    nearest = [number for number in plain + labels if gap < number <= labels[-1] and not _is_units(rows[number])]
    return max(nearest or labels, key=lambda number: _merit(rows[number], number, body))


def _merit(row: Row, number: int, body: Body) -> tuple[int, ...]:
    """The names are the row with the most different words. Group names repeat, and units are short."""
    width = len(body.columns.rstrip())
    names = set(_cells(row, WORD + MARKER))
    fits = len(row) >= width and is_blank(row[len(body.columns) :])
    names_time = any(_TIME_NAME.search(cell) for cell, kind in zip(row, body.columns, strict=False) if kind == TIME)
    # Of two rows that tie, the lower describes the upper; but with two cells, the upper may be a key and its value.
    place = (names_time, number) if width == 2 and TIME in body.columns else (-number,)
    return not _is_units(row), min(len(names), width), fits, *place


def _are_numeric_names(row: Row, below: list[Row]) -> bool:
    """Whether a row's numbers are names: whole, rising, and either evenly so or above decimals."""
    steps = _steps(row)
    if not steps or min(steps) <= 0 or (len(steps) == 1 and steps != [1]):
        return False
    if len(steps) > 1 and len(set(steps)) == 1 and not any(len(set(_steps(other))) == 1 for other in below[:1]):
        return True
    cells = [cell for other in below for cell in _cells(other, NUMERAL)]
    return bool(cells) and not any(cell.strip("-").isdigit() for cell in cells)


def _steps(row: Row) -> list[int]:
    numbers = _cells(row, NUMERAL + TIME + MARKER)
    whole = all(re.fullmatch("[0-9]{1,9}", cell) for cell in numbers)
    return [int(after) - int(before) for before, after in pairwise(numbers)] if whole else []


def _is_units(row: Row) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return sum(bool(_UNIT.fullmatch(cell)) for cell in cells) * 2 > len(cells)


def _describes(row: Row, body: Body) -> bool:
    """Whether a row below the names holds units, descriptions or limits."""
    pattern = body.pattern(row)
    numbers = body.under(pattern, NUMERAL)
    if {cell.strip() for cell in row} <= {"", "-"}:  # no unit, unless it is a row without readings
        return TIME in body.columns or not body.has_dashes
    if body.columns[:1] == TIME and _SUMMARY.fullmatch(row[0].strip()):
        return True
    if not body.is_labels(pattern) or numbers.count(NUMERAL) > numbers.count(WORD) * ("1" in row):  # 1 is a unit too
        return False
    return TIME in body.columns or _is_units(row) or len(set(row)) > 2 <= numbers.count(WORD)


def _first_data(rows: list[Row], body: Body, options: Reading) -> int:
    filled = [number for number, row in enumerate(rows) if not is_blank(row)]
    wide = (number for number in filled if len(rows[number]) * 2 > len(body.columns))
    start = next((number for number in wide if not body.is_labels(body.pattern(rows[number]))), filled[0])
    if options.header is None and start - 1 in filled and not rows[start - 1][0].startswith("#"):
        raise InputError(
            f"{' '.join(rows[start - 1])[:60].strip()!r} could be a title or the column names; set header to "
            "the line of the names or to false, and set delimiter if the columns were split wrongly"
        )
    return start
