"""Rows that several files hold. Each stays once, where it first stands, and no guess drops a value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.keys import Keys, key_text, mix, numbered, value_hashes
from salvage.core.tables import Column, Flags, is_number, is_text, observed_flags, value_type, with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import Rows, moments, starts
from salvage.ingest.transform.table import CachedTable, Cursor, fingerprint
from salvage.settings.source import Source

NOTED_PAIRS = 20
# Each holds a batch in memory while another part takes cells from it.
OPEN_FILES = 2
# A column with more values than this in one file is not suggested as the name of a machine.
MOST_MACHINES = 20


@dataclass(frozen=True)
class Repeat:
    """The `rows` of a later file repeat the `home_rows` of an earlier one."""

    file: int
    rows: Rows
    home_rows: Rows


@dataclass(frozen=True)
class Merge:
    """`table` has one part for each of `files`, in time order.

    With `by_values`, the key does not tell one row from another, so only rows with equal values are the same.
    """

    table: CachedTable
    files: Sequence[Parsed]
    source: Source
    by_values: bool

    def apply(self, findings: Findings) -> CachedTable:
        repeats: dict[int, list[Repeat]] = defaultdict(list)
        dropped: dict[int, list[Rows]] = defaultdict(list)
        notes = []
        for numbers in self._by_partition():
            for home, repeat in self._repeats(numbers):
                repeats[home].append(repeat)
                dropped[repeat.file].append(repeat.rows)
                findings.drop("in more than one file", len(repeat.rows))
                names = self.files[home].name, self.files[repeat.file].name
                notes.append(f"{names[0]} and {names[1]} share {len(repeat.rows):,} row(s)")
        findings.notes += notes[-NOTED_PAIRS:]
        if notes and self.by_values:
            findings.notes.append("no role names the rows, so only equal ones are merged; for corrections, set time")
        parts = []
        for number, part in enumerate(self.table.parts):
            if number not in repeats and number not in dropped:
                parts.append(part)
            elif sum(map(len, dropped[number])) < part.file.rows:
                parts.append(self._rewrite(number, repeats[number], dropped[number]))
        return self.table.with_parts(parts)

    def _compared(self, names: list[str]) -> list[str]:
        """Return those columns in which two files can disagree."""
        exempt = {*self.table.key.columns, *self.table.calendar, *self.source.ignore}
        return [name for name in names if name not in exempt]

    def _by_partition(self) -> list[list[int]]:
        """Group the files by machine, as far as folders name it. Files of different groups share no key."""
        named = [name for name in self.table.key.machine if all(name in f.version.file.partition for f in self.files)]
        groups = defaultdict(list)
        for number, file in enumerate(self.files):
            groups[tuple(file.version.file.partition[name] for name in named)].append(number)
        return [numbers for numbers in groups.values() if len(numbers) > 1]

    def _candidates(self, numbers: list[int]) -> Iterator[tuple[Rows, Rows, Keys]]:
        """Yield the file, the number within it, and the key of the rows that lie in another file's period."""
        key = self.table.key
        parts = [self.table.parts[number] for number in numbers]
        firsts = np.array([np.inf if part.start is None else part.start for part in parts])
        lasts = np.array([-np.inf if part.end is None else part.end for part in parts])
        before = np.r_[-np.inf, np.maximum.accumulate(lasts)[:-1]]
        after = np.r_[firsts[1:], np.inf]
        has_bare_ids = np.array([bool(key.id and (part.undated or not key.time)) for part in parts])
        places = np.flatnonzero((firsts <= before) | (lasts >= after) | has_bare_ids)
        offsets = np.cumsum([0, *(parts[place].file.rows for place in places)])
        contested = self.table.with_parts(parts[place] for place in places)
        for offset, batch in contested.open(names=self.table.identity).batches():
            rows = offset + np.arange(len(batch))
            nth = np.searchsorted(offsets, rows, "right") - 1
            times = moments(batch, key.time) if key.time else np.full(len(batch), np.nan)
            wanted = (times <= before[places[nth]]) | (times >= after[places[nth]])
            if key.id:
                wanted |= np.isnan(times) & observed_flags(batch[key.id])
            files = np.take(numbers, places[nth[wanted]])
            yield files, (rows - offsets[nth])[wanted], self.table.hashes(batch.filter(wanted))

    def _repeats(self, numbers: list[int]) -> Iterator[tuple[int, Repeat]]:
        """Yield what repeats the rows of each of these files, with that file's number."""
        found = list(self._candidates(numbers))
        if not found:
            return
        file, row, keys = map(np.concatenate, zip(*found, strict=True))
        first = _first_equal(keys)
        shared = np.isin(first, first[file != file[first]])
        file = file[shared]
        row = row[shared]
        home = _first_equal(self._identities(file, row, keys[shared]))
        later = np.flatnonzero(file != file[home])
        later = later[np.lexsort((row[home[later]], file[later], file[home[later]]))]
        for pair in _runs(later, file[home[later]], file[later]):
            yield int(file[home[pair[0]]]), Repeat(int(file[pair[0]]), row[pair], row[home[pair]])

    def _identities(self, file: Rows, row: Rows, keys: Keys) -> Keys:
        """Return numbers that are equal for the same row, also where a key repeats inside a file.

        Such rows are matched by their values if one file holds them all, and else by their order.
        """
        by_order = keys.copy()
        for own in _runs(np.arange(len(file)), file):
            by_order[own] = numbered(keys[own])
        compared = np.flatnonzero(np.isin(keys, keys[by_order != mix(keys)]) | self.by_values)
        if not len(compared):
            return by_order
        held = [set(self.table.columns_of(self.table.parts[number])) for number in np.unique(file[compared])]
        common = set.intersection(*held)
        names = self._compared([f.name for f in self.table.schema if f.name in common and not f.type.num_fields])
        by_value = keys.copy()
        for own in _runs(compared, file[compared]):
            pieces = Cursor(self.table.open(self.table.parts[file[own[0]]], names)).pieces(row[own]) if names else ()
            values = [value_hashes({name: piece[name] for name in names}, len(piece)) for piece in pieces]
            by_value[own] = numbered(keys[own] + (np.concatenate(values) if values else np.uint64(0)))
        group = np.unique(keys[compared], return_inverse=True)[1]
        rows_by_value, rows_by_order = (
            np.bincount(group[np.unique(ids[compared], return_index=True)[1]]) for ids in (by_value, by_order)
        )
        chosen = compared[(rows_by_value == rows_by_order)[group] | self.by_values]
        by_order[chosen] = by_value[chosen]
        return by_order

    def _rewrite(self, home: int, repeats: list[Repeat], dropped: list[Rows]) -> Part:
        table = self.table
        part = table.parts[home]
        # Older files fill gaps, the newest of them first. Then newer files are laid over them, the newest last.
        by_age = sorted(repeats, key=lambda repeat: self.files[repeat.file].age)
        older = sum(self.files[repeat.file].age < self.files[home].age for repeat in repeats)
        repeats = by_age[:older][::-1] + by_age[older:]
        donors = [table.parts[repeat.file] for repeat in repeats]
        fields = table.fields(name for each in [part, *donors] for name in table.columns_of(each))
        schema = pa.schema([field.with_type(value_type(field.type)) for field in fields])
        keep = np.ones(part.file.rows, bool)
        for rows in dropped:
            keep[rows] = False

        @lru_cache(OPEN_FILES)
        def cursor(place: int) -> Cursor:
            return Cursor(table.cache.table(schema, [donors[place]]))

        def batches() -> Iterator[pa.Table]:
            for offset, batch in table.cache.table(schema, [part]).batches():
                for place, repeat in enumerate(repeats):
                    here = slice(*np.searchsorted(repeat.home_rows, [offset, offset + len(batch)]))
                    rows = repeat.home_rows[here] - offset
                    if not len(rows):
                        continue
                    ours = batch.take(rows)
                    theirs = cursor(place).take(repeat.rows[here])
                    if self.source.overlap == "auto":
                        self._require_agreement(home, repeats, offset + rows, ours, theirs)
                    merged = _coalesce(ours, theirs) if place < older else _coalesce(theirs, ours)
                    order = np.arange(len(batch))
                    order[rows] = len(batch) + np.arange(len(rows))
                    batch = pa.concat_tables([batch, merged]).take(order)
                yield batch.filter(keep[offset : offset + len(batch)])

        edits = xxhash.xxh3_128(keep.data)
        for repeat, donor in zip(repeats, donors, strict=True):
            edits.update(donor.file.checksum.encode() + repeat.rows.tobytes() + repeat.home_rows.tobytes())
        rule = self.source.overlap, self.source.ignore, table.key.columns, older
        inputs = "merge", part.file.checksum, fingerprint(schema), edits.hexdigest(), rule
        return table.write(inputs, lambda: (schema, batches()))

    def _require_agreement(self, home: int, repeats: list[Repeat], rows: Rows, ours: pa.Table, new: pa.Table) -> None:
        for name in self._compared(ours.column_names):
            differs = np.flatnonzero(_differ(ours[name], new[name]))
            if not len(differs):
                continue
            # The cell in hand may itself have come from a third file, so look up each file's own.
            row = rows[differs[:1]]
            places = {home: row} | {repeat.file: repeat.rows[repeat.home_rows == row] for repeat in repeats}
            cells = {n: Cursor(self.table.open(self.table.parts[n], [name])).take(at)[0] for n, at in places.items()}
            cells = {number: cell for number, cell in cells.items() if observed_flags(cell).any()}
            first = next(iter(cells))
            second = next(number for number, cell in cells.items() if _differ(cells[first], cell).any())
            named = [column for column in self.table.identity if column in ours.column_names]
            where = ", ".join(f"{column} {ours[column][differs[0]]}" for column in named)
            raise InputError(
                f"{self.files[first].name} and {self.files[second].name} disagree at {where}: {name!r} is "
                f"{cells[first][0]} in one and {cells[second][0]} in the other. {self._ways_out(first, second)}"
            )

    def _ways_out(self, first: int, second: int) -> str:
        machine = "put each machine's files in a folder such as machine=A, or name its column with `group`"
        for field in self.table.schema if not self.source.group else ():
            if field.name not in self.table.key.columns and self._tells_apart(field, first, second):
                machine = f"add `group: {field.name}`"
                break
        advice = f"If the newer file corrects the older, add `overlap: replace`. If they are two machines, {machine}."
        if not self.table.key.time:
            advice += " If one id has several rows, name the `time` column."
        elif pa.types.is_timestamp(self.table.time_type) and not self.table.time_type.tz:
            advice += " If the clocks went back at that time, set `timezone`."
        return f"{advice} To keep every row of every file, add `overlap: keep`."

    def _tells_apart(self, field: pa.Field, *numbers: int) -> bool:
        if not (is_text(value_type(field.type)) or pa.types.is_integer(field.type)):
            return False
        columns = [key_text(self.table.open(self.table.parts[n], [field.name]).read()[0]) for n in numbers]
        ours, theirs = (set(column.unique()[: MOST_MACHINES + 1].to_pylist()) for column in columns)
        most = 1 if is_number(field.type) else MOST_MACHINES
        return ours.isdisjoint(theirs) and None not in ours | theirs and max(len(ours), len(theirs)) <= most


def _first_equal(keys: Keys) -> Rows:
    """Return, for each key, the place of its first occurrence."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first[group]


def _runs(items: Rows, *by: Rows) -> list[Rows]:
    """Split the items wherever one of `by` changes."""
    return np.split(items, np.flatnonzero(starts(*by))[1:]) if len(items) else []


def _differ(ours: Column, theirs: Column) -> Flags:
    """Return where both have a value, and not the same."""
    both = observed_flags(ours) & observed_flags(theirs)
    if not both.any() or ours.equals(theirs):
        return np.zeros(len(ours), bool)
    if pa.types.is_nested(ours.type):
        return both & np.array([a != b for a, b in zip(ours.to_pylist(), theirs.to_pylist(), strict=True)])
    if is_text(ours.type):  # a column of numbers in one file and words in another has both 20 and 20.0
        ours = key_text(ours)
        theirs = key_text(theirs)
    return both & np.asarray(pc.not_equal(ours, theirs).fill_null(False))


def _coalesce(first: pa.Table, second: pa.Table) -> pa.Table:
    """Fill the gaps of the first table from the second."""
    pairs = zip(first.columns, second.columns, strict=True)
    columns = [a if a.equals(b) else pc.coalesce(with_nulls(a), b) for a, b in pairs]
    return pa.table(columns, schema=first.schema)
