"""Where the table lies among the titles, settings, units and totals around it.

The data is where the columns' types are steady. The names are the best row of words above it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest
from statistics import median_high

from salvage.core import grammar
from salvage.errors import InputError
from salvage.settings.reading import Reading

Row = list[str]

# A row's pattern has one of these letters for each cell.
BLANK = " "
MARKER = "m"
NUMERAL = "n"
TIME = "t"
WORD = "w"
SAMPLE_ROWS = 6

_UNIT = re.compile(
    rf"[\[(].*[\])]|.{{0,8}}[°%‰²³µ/^].{{0,8}}|{grammar.UNIT}|[CF]"
    r"|(?i:TS|RN|Smp|Avg|units?|-|(yy|dd|mm|hh)[-/.: ymdhs]+)"
)
_TIME_NAME = re.compile("time|date|zeit|datum|fecha|hora|heure", re.IGNORECASE)
_CAPTION = re.compile(r"serial|s/n|channel|range|scale|offset|gain|limit|address|sensor|\bid\b|:$", re.IGNORECASE)
_SUMMARY = re.compile(
    r"\$RT_COUNT\$|((grand|sub) ?)?(totals?|totale|sum|summe|somme|suma|gesamt|average|avg|mean|mittelwert|moyenne"
    r"|median|min|minimum|max|maximum|count|std|stdev|std\.? dev\.?|standard deviation):?",
    re.IGNORECASE,
)


@lru_cache(1 << 12)
def _letter(shape: str) -> str:
    found = grammar.traits(shape.strip())
    if found & (grammar.NUMBER | grammar.BOOLEAN):
        return NUMERAL
    if found & (grammar.DATE | grammar.CLOCK):
        return TIME
    if found & grammar.BLANK:
        return BLANK
    return MARKER if found & grammar.MARKER else WORD


def _pattern(shapes: Row) -> str:
    return "".join(map(_letter, shapes))


def pattern_of(row: Row) -> str:
    return _pattern(grammar.row_shapes(row))


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def _cells(row: Row, letters: str) -> list[str]:
    return [cell.strip() for cell, letter in zip(row, pattern_of(row), strict=True) if letter in letters]


def _filled(pattern: str) -> int:
    return len(pattern) - pattern.count(BLANK)


@lru_cache(1024)
def _under(pattern: str, columns: str, letters: str) -> str:
    return "".join(cell for cell, column in zip(pattern, columns, strict=False) if column in letters)


@lru_cache(1024)
def _commonest(letters: tuple[str, ...]) -> str:
    letter = max((TIME, NUMERAL, WORD), key=letters.count)
    if letter in letters:
        return letter
    return NUMERAL if MARKER in letters else BLANK


@dataclass(frozen=True)
class Body:
    """What the rows of data look like."""

    columns: str
    """The pattern of a typical row."""
    sample: list[Row]
    shapes: list[Row]
    """Of the cells of the sample."""
    declared: frozenset[str]
    """The words that the settings list as missing."""

    @classmethod
    def of(cls, rows: list[Row], declared: frozenset[str] = frozenset()) -> "Body":
        rows = [row for row in rows if not is_blank(row)]
        # Titles and units lie in the first half, if the table has any length.
        late = rows[len(rows) // 2 :]
        late = [row for row in late if not row[0].startswith("#")] or late
        sample = late[:: 1 + len(late) // SAMPLE_ROWS]
        shapes = list(map(grammar.row_shapes, sample))
        patterns = list(map(cls("", [], [], declared).pattern, sample) if declared else map(_pattern, shapes))
        patterns = [pattern for pattern in patterns if NUMERAL in pattern or TIME in pattern] or patterns
        return cls("".join(map(_commonest, zip_longest(*patterns, fillvalue=BLANK))), sample, shapes, declared)

    def pattern(self, row: Row) -> str:
        return pattern_of(["NA" if cell in self.declared else cell for cell in row] if self.declared else row)

    def under(self, pattern: str, letters: str) -> str:
        """Return a row's letters in the columns that typically hold one of `letters`."""
        return _under(pattern, self.columns, letters)

    def is_spanned_by(self, pattern: str) -> bool:
        """Tell whether a row is as wide as the table, which a title is not."""
        return _filled(pattern) * 2 > _filled(self.columns) or len(pattern.rstrip()) >= len(self.columns.rstrip()) > 0

    def is_labels(self, pattern: str) -> bool:
        """Tell whether a row has words where the data has values."""
        return WORD in self.under(pattern, NUMERAL + TIME) and TIME not in self.under(pattern, TIME)

    def is_mostly_numbers(self, pattern: str) -> bool:
        numbers = self.under(pattern, NUMERAL)
        return NUMERAL in numbers and numbers.count(NUMERAL) >= numbers.count(WORD)

    def is_captioned(self, pattern: str) -> bool:
        """Tell whether a row starts with a word where the data does not, as a setting does."""
        return pattern[:1] == WORD and self.columns[:1] != WORD and TIME not in self.under(pattern, TIME)

    def is_data(self, pattern: str) -> bool:
        if TIME in self.columns:
            return TIME in self.under(pattern, TIME)
        values = self.under(pattern, NUMERAL)
        return (NUMERAL in values or TIME in values) and WORD not in values

    def is_names(self, row: Row) -> bool:
        """Tell whether a row holds nothing but different words where the data has values."""
        values = self.under(self.pattern(row), NUMERAL + TIME).replace(BLANK, "")
        words = _cells(row, WORD)
        return len(values) > 1 and set(values) == {WORD} and len(set(words)) == len(words)

    def _could_be_level(self, row: Row, word: str) -> bool:
        """Tell whether Min or Max stands in a text column whose few values repeat, as a mode's do."""
        place = [cell.strip() for cell in row].index(word)
        if self.columns[place : place + 1] != WORD or not word.lower().startswith(("min", "max")):
            return False
        cells = [other[place] for other in self.sample if place < len(other)]
        return len(set(cells)) < len(cells)

    def is_footer(self, row: Row, apart: bool, is_category: Callable[[str], bool]) -> bool:
        """Tell whether a last row is a total or a remark. `apart` says that an empty line is above it."""
        pattern = self.pattern(row)
        first = next(cell.strip() for cell in row if cell.strip())
        if TIME in self.under(pattern, TIME) or pattern.lstrip()[0] != WORD:
            return False
        if _SUMMARY.fullmatch(first) or first == "```":
            return not is_category(first) and (apart or not self._could_be_level(row, first))
        no_values = NUMERAL not in self.under(pattern, NUMERAL) or _filled(pattern) * 2 <= _filled(self.columns)
        misplaced = pattern[0] == WORD and self.columns[:1] in (NUMERAL, TIME) and not first[0].isdigit()
        alone = _filled(pattern) == 1 and _filled(self.columns) > 1
        remark = apart or self.columns[:1] == TIME or (alone and " " in first)
        return no_values and remark and (misplaced or (alone and apart)) and not is_category(first)


@dataclass(frozen=True)
class TablePosition:
    header: int | None
    start: int
    """The first row of data."""
    names: Row
    body: Body


def find_table(rows: list[Row], options: Reading, header: int | None) -> TablePosition:
    """Find the table in the first rows of a file. `header` is the row of the names, where the settings give it."""
    declared = frozenset(options.missing).union(*(rules.missing for rules in options.columns.values()))
    body = Body.of(rows if header is None else rows[header + 1 :], declared)
    if header is None and options.header is None:
        header = _find_header(rows, body)
    if header is None:
        names = []
        start = _first_data(rows, body, options)
    else:
        names = rows[header]
        below = range(header + 1, len(rows))
        start = next((n for n in below if not is_blank(rows[n]) and not _describes(rows[n], body)), header + 1)
    # Rows may end in a spare delimiter. Values beyond the last name are refused later, as the names may be shifted.
    first_rows = rows[start : start + 30]
    width = max(len(names), median_high([len(row) for row in first_rows if row] or [0]))
    if names and width > len(names) and not all(is_blank(row[len(names) : width]) for row in first_rows):
        width = len(names)
    return TablePosition(header, start, names + [""] * (width - len(names)), body)


def _find_header(rows: list[Row], body: Body) -> int | None:
    labels: list[int] = []
    plain: list[int] = []  # rows without values that would be labels, had the data any numbers or times
    last_setting = -1
    below_settings = set()
    for number, row in enumerate(rows):
        pattern = body.pattern(row)
        if not body.is_spanned_by(pattern) or row[0].startswith("```"):
            continue
        if labels and body.is_captioned(pattern) and body.is_mostly_numbers(pattern):
            last_setting = number
        elif body.is_data(pattern) or (labels and body.is_mostly_numbers(pattern) and not body.under(pattern, TIME)):
            if not labels and not plain and _are_numeric_names(row, rows[number + 1 : number + 4]):
                return number
            break
        elif body.is_labels(pattern):
            labels.append(number)
            if last_setting >= 0 and body.is_names(row) and (TIME not in body.columns or _names_time(row, body)):
                below_settings.add(number)
        elif NUMERAL not in pattern and TIME not in pattern:
            plain.append(number)
    if len(labels) + len(plain) == 1 or not labels:
        return next(iter(labels + plain), None)
    gap = max((number for number in range(labels[-1]) if is_blank(rows[number])), default=-1)
    nearest = [number for number in plain + labels if gap < number <= labels[-1] and not _is_units(rows[number])]
    return max(nearest or labels, key=lambda number: _merit(rows[number], number, number in below_settings, body))


def _names_time(row: Row, body: Body) -> bool:
    return any(_TIME_NAME.search(cell) for cell, kind in zip(row, body.columns, strict=False) if kind == TIME)


def _merit(row: Row, number: int, is_below_settings: bool, body: Body) -> tuple[int, ...]:
    """Rank a row as the names. Group names repeat, units are short, and remarks start with #."""
    width = len(body.columns.rstrip())
    words = min(len(set(_cells(row, WORD + MARKER))), width)
    fits = len(row) >= width and is_blank(row[len(body.columns) :])
    has_time = WORD in body.under(body.pattern(row), TIME)
    # Of two rows that tie, the lower describes the upper; but with two cells, the upper may be a key and its value.
    place = (_names_time(row, body), number) if width == 2 and TIME in body.columns else (-number,)
    return not _is_units(row), not row[0].startswith("#"), has_time, is_below_settings, words, fits, *place


def _are_numeric_names(row: Row, below: list[Row]) -> bool:
    """Tell whether a row's numbers are names: whole, rising, and either evenly so or above decimals."""
    steps = _steps(row)
    if not steps or min(steps) <= 0 or (len(steps) == 1 and steps != [1]):
        return False
    if len(steps) > 1 and len(set(steps)) == 1 and not any(len(set(_steps(other))) == 1 for other in below[:1]):
        return True
    cells = [cell for other in below for cell in _cells(other, NUMERAL)]
    return bool(cells) and not any(cell.strip("-").isdigit() for cell in cells)


def _steps(row: Row) -> list[int]:
    numbers = _cells(row, NUMERAL + TIME + MARKER)
    are_whole = all(re.fullmatch("[0-9]{1,9}", cell) for cell in numbers)
    return [int(after) - int(before) for before, after in pairwise(numbers)] if are_whole else []


def _is_units(row: Row) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return sum(bool(_UNIT.fullmatch(cell)) for cell in cells) * 2 > len(cells)


def _describes(row: Row, body: Body) -> bool:
    """Tell whether a row below the names holds units, descriptions, limits or serial numbers."""
    pattern = body.pattern(row)
    if body.is_data(pattern) and not body.is_captioned(pattern):
        return False
    if {cell.strip() for cell in row} <= {"", "-"}:  # no unit, unless it is a row without readings
        return TIME in body.columns or not any("-" in other for other in body.sample)
    caption = next(cell.strip() for cell in row if cell.strip())
    has_caption = caption[0].isalpha() and (body.is_captioned(pattern) or WORD in body.under(pattern, TIME))
    if has_caption and (TIME in body.columns or _SUMMARY.fullmatch(caption) or _CAPTION.search(caption)):
        return True
    if TIME in body.columns and not body.is_data(pattern) and _are_serial_numbers(row, body):
        return True
    numbers = body.under(pattern, NUMERAL)
    unit_numbers = numbers.count(WORD) if "1" in row else 0  # 1 is the unit of a ratio
    if not body.is_labels(pattern) or numbers.count(NUMERAL) > unit_numbers:
        return False
    return TIME in body.columns or _is_units(row) or (len(set(row)) > 2 and numbers.count(WORD) >= 2)


def _are_serial_numbers(row: Row, body: Body) -> bool:
    """Tell whether a row has several long whole numbers, each above a column of decimals."""
    places = [place for place, cell in enumerate(row) if cell.strip()]
    below = [other[place] for other in body.sample for place in places if other != row and place < len(other)]
    are_long = all(re.fullmatch("[0-9]{4,}", row[place].strip()) for place in places)
    return are_long and len(places) > 1 and bool(below) and not any(cell.strip().isdigit() for cell in below)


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
