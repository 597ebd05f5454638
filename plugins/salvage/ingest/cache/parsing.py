"""From a source's files to parts, parsing only the contents that no earlier run has parsed."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from salvage.core.parts import BATCH_CELLS, open_parquet
from salvage.core.storage import Connections, Location
from salvage.core.tables import is_text, value_type
from salvage.errors import InputError
from salvage.ingest import read as files
from salvage.ingest.cache.bundles import batches
from salvage.ingest.cache.describe import describe, members
from salvage.ingest.cache.parts import BATCH, Cache, Part, Refusal, cores, each, requests, write_tables
from salvage.ingest.cache.schema import sensor_columns, text_columns, types_of
from salvage.ingest.discover.fingerprints import Survey, Version, survey
from salvage.ingest.discover.listing import Listed, printable, stamp_now
from salvage.ingest.results import Findings, SkippedFile
from salvage.ingest.transform.long_columns import layout_of
from salvage.settings.reading import Reading
from salvage.settings.source import Source

SHARED_SIZES = range(1 << 16, 1 << 22)
"""Bytes. Parsing a smaller file is mostly Python, which threads slow down; a larger one uses all cores itself."""
PIECE_FILES = 16
PARSING_RULES = ("missing", "keep", "text")
_CHANGED = "changed while it was read; run again once it is written"
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "")

Progress = Callable[[int, int], None]


class Hints(NamedTuple):
    """What a file's siblings show about it."""

    day_first: bool | None = None
    text: tuple[str, ...] = ()


NO_HINTS = Hints()


class Outcome(NamedTuple):
    version: Version
    found: Part | Refusal | None
    """None for content that was overwritten unparsed."""
    cached: bool
    hints: Hints

    @property
    def is_ambiguous(self) -> bool:
        return isinstance(self.found, Refusal) and self.found.ambiguous_dates

    @property
    def is_member(self) -> bool:
        return isinstance(self.found, Part) and self.found.first_row is not None


@dataclass(frozen=True)
class Parsed:
    version: Version
    part: Part
    cached: bool

    @property
    def name(self) -> str:
        return self.version.file.name

    @property
    def age(self) -> tuple[float, int]:
        """Sorts files from the oldest to the newest."""
        return self.version.arrived, self.version.rank


def unparsed(
    source: Source, root: Location, connections: Connections, settled_only: bool = False
) -> list[tuple[str, int]]:
    """The name and size of each file that `ingest` would have to parse."""
    if source.query:
        return []
    with survey(source, root, connections, source.settle, settled_only) as seen:
        parser = Parser(source, Cache(root), seen.listed)
        runs = parser.batches(_distinct(seen.versions))
        found = each(lambda batch: parser.cache.find(parser.key(batch)), runs, requests(root))
        waiting = (version for batch, outcome in zip(runs, found, strict=True) if not outcome for version in batch)
        return [(version.file.name, version.file.size) for version in waiting if version.on_disk]


def parse_files(source: Source, root: Location, connections: Connections, names: Sequence[str]) -> None:
    """Parse these files of the source into the cache. Reporting an unreadable one is left to `ingest`."""
    wanted = set(names)
    with survey(source, root, connections, source.settle, settled_only=False) as seen:
        parser = Parser(source, Cache(root), seen.listed)
        for batch in parser.batches(_distinct(seen.versions)):
            if any(version.file.name in wanted for version in batch):
                parser.read(batch)


def parse_all(
    source: Source, cache: Cache, seen: Survey, text: Collection[str], findings: Findings, progress: Progress | None
) -> list[Parsed]:
    """The readable files, each content once. The columns in `text` are read as text, whatever they look like."""
    parser, versions = Parser(source, cache, seen.listed), _distinct(seen.versions)
    outcomes: list[Outcome] = []
    for some in parser.read_all(versions):
        outcomes += some
        if progress:
            progress(len(outcomes), len(versions))
    proved = {outcome.found.day_first for outcome in outcomes if isinstance(outcome.found, Part)} - {None}
    if len(proved) == 1:
        order = Hints(day_first=True in proved)
        outcomes = parser.revise(outcomes, lambda outcome: order if outcome.is_ambiguous else None)
    else:  # a batch must not lend its files an order that others contradict, nor refuse them in another's name
        doubted = (outcome.is_ambiguous or (proved and outcome.is_member) for outcome in outcomes)
        outcomes = [parser.alone(o.version) if again else o for o, again in zip(outcomes, doubted, strict=True)]
    outcomes = parser.revise(outcomes, _as_categories(outcomes, text))
    parsed = []
    findings.skipped += seen.skipped
    for version, found, cached, _ in outcomes:
        if isinstance(found, Part):
            parsed.append(Parsed(version, found, cached))
        elif found:
            findings.skipped.append(SkippedFile(name=version.file.name, reason=found.reason))
    by_content = {file.version.content: file for file in parsed}
    for version in seen.versions:
        if (first := by_content.get(version.content)) and first.version is not version:
            findings.drop("repeated file", first.part.file.rows)
            findings.notes.append(f"{version.file.name} is a copy of {first.name}, and is read once")
    return parsed


def _as_categories(outcomes: list[Outcome], text: Collection[str]) -> Callable[[Outcome], Hints | None]:
    """A day of nothing but Shutdown, or Bad, looks like a dead sensor. Other files may show that it is a category."""
    parts = [outcome.found for outcome in outcomes if isinstance(outcome.found, Part)]
    categories = text_columns(parts) - sensor_columns(parts)

    def hints(outcome: Outcome) -> Hints | None:
        names = list(text)
        if isinstance(part := outcome.found, Part):
            types = types_of(part)
            names = [*text, *(name for name in part.empty if name in categories and name in part.markers)]
            names = [name for name in names if name in types and not is_text(value_type(types[name]))]
        return outcome.hints._replace(text=tuple(sorted(set(names)))) if names else None

    return hints


def _distinct(versions: Sequence[Version]) -> list[Version]:
    firsts: dict[str, Version] = {}
    for version in versions:
        firsts.setdefault(version.content, version)
    return list(firsts.values())


class Parser:
    def __init__(self, source: Source, cache: Cache, listed: Sequence[Listed]) -> None:
        self.source, self.cache, self.options = source, cache, _reading(source)
        layout = source.long and source.long.model_dump(include={"tag", "value", "quality"}, exclude_none=True)
        self.settings = (files.VERSION, self.options.model_dump_json(), layout or None)
        spellings = defaultdict(set)
        for file in listed:
            for key, value in file.partition.items():
                spellings[key].add(value)
        self.partitions = {key: _typed(values) for key, values in spellings.items()}

    def key(self, batch: Sequence[Version], hints: Hints = NO_HINTS) -> str:
        contents = [(version.fingerprint, self._keys(version)) for version in batch]
        return self.cache.key(contents, self.settings, hints, prefix=BATCH * (len(batch) > 1))

    def batches(self, versions: list[Version]) -> list[list[Version]]:
        return [[version] for version in versions] if self.source.long else batches(versions)

    def read_all(self, versions: list[Version], hints: Hints = NO_HINTS) -> Iterator[list[Outcome]]:
        for threads, alike in groupby(self.batches(versions), self._threads):
            yield from each(lambda batch: self.read(batch, hints), list(alike), threads)

    def revise(self, outcomes: list[Outcome], hints_of: Callable[[Outcome], Hints | None]) -> list[Outcome]:
        """Read those files again for which there are hints."""
        wanted = defaultdict(list)
        for outcome in outcomes:
            if hints := hints_of(outcome):
                wanted[hints].append(outcome.version)
        read = (some for hints, versions in wanted.items() for some in self.read_all(versions, hints))
        revised = {outcome.version.rank: outcome for some in read for outcome in some if outcome.found}
        return [revised.get(outcome.version.rank, outcome) for outcome in outcomes]

    def read(self, batch: list[Version], hints: Hints = NO_HINTS) -> list[Outcome]:
        """A batch that is refused is read in pieces, and in the end file by file."""
        if len(batch) == 1:
            return [self.alone(batch[0], hints)]
        key = self.key(batch, hints)
        found = known = self.cache.find(key)
        if not known:
            found = self._make(key, batch[0].file, partial(self._parse_together, batch, hints), lasting=True)
        if isinstance(found, Part):
            return [Outcome(v, part, bool(known), hints) for v, part in zip(batch, found.split(), strict=True)]
        if found and found.ambiguous_dates:
            return [Outcome(version, found, bool(known), hints) for version in batch]
        size = PIECE_FILES if len(batch) > PIECE_FILES else 1
        return [outcome for n in range(0, len(batch), size) for outcome in self.read(batch[n : n + size], hints)]

    def alone(self, version: Version, hints: Hints = NO_HINTS) -> Outcome:
        key, file = self.key([version], hints), version.file
        found = self.cache.find(key)
        if isinstance(found, Part) or (found and found.name == file.name):
            return Outcome(version, found, True, hints)
        if not version.on_disk and file.location.checksum() != version.fingerprint:
            return Outcome(version, self.cache.member(key), True, hints)
        # A broken transfer can look like a damaged file, and must not be held against it for good.
        lasting = file.location.is_local and self.cache.root.is_local
        return Outcome(version, self._make(key, file, partial(self._parse, version, hints), lasting), False, hints)

    def _threads(self, batch: list[Version]) -> int:
        if (size := batch[0].file.size) >= SHARED_SIZES.stop:
            return 1
        return max(requests(self.cache.root), requests(batch[0].file.location), cores() if size in SHARED_SIZES else 1)

    def _make(self, key: str, file: Listed, write: Callable[[Location], Part], lasting: bool) -> Part | Refusal:
        try:
            return self.cache.make(key, write)
        except InputError as error:
            reason = f"{file.name}: {printable(str(error).removeprefix(f'{file.location}: '))}"
            refusal = Refusal(name=file.name, reason=reason, ambiguous_dates=isinstance(error, files.AmbiguousDates))
            if refusal.ambiguous_dates or lasting:
                self.cache.keep(key, refusal)
            return refusal

    def _parse_together(self, batch: list[Version], hints: Hints, target: Location) -> Part:
        table, reading, rows = files.parse_together(
            batch[0].file.name, map(_content, batch), _reading(self.source, hints)
        )
        write_tables(target, table.schema, [table])
        part = _with_reading(describe(self.cache, target, self.source.time), reading, hints)
        if part.undated or layout_of(self.source, reading.columns):
            raise InputError("not every row is one time's readings")
        part.members = members(part, table, rows, [self.key([version], hints) for version in batch])
        return part

    def _parse(self, version: Version, hints: Hints, target: Location) -> Part:
        options = self.options if hints == NO_HINTS else _reading(self.source, hints)
        if keys := self._keys(version):
            with tempfile.TemporaryDirectory() as scratch:
                plain = Connections().locate(scratch) / "part.parquet"
                reading = _parse_unchanged(version, plain, options)
                keys = {key: cell for key, cell in keys.items() if key not in reading.columns}
                self._add_columns(plain, target, keys)
            reading.copied = False
        else:
            reading = _parse_unchanged(version, target, options)
        layout = layout_of(self.source, [*reading.columns, *keys])
        time = layout.time if layout else self.source.time
        part = describe(self.cache, target, time, layout, version.fingerprint if reading.copied else None)
        if layout and not part.tags:
            raise InputError("it holds no readings; export it again")
        return _with_reading(part, reading, hints)

    def _keys(self, version: Version) -> dict[str, pa.Scalar]:
        return {key: self.partitions[key][value] for key, value in version.file.partition.items()}

    def _add_columns(self, plain: Location, target: Location, cells: dict[str, pa.Scalar]) -> None:
        with open_parquet(plain) as parquet:
            schema = pa.schema([*parquet.schema_arrow, *(pa.field(key, cell.type) for key, cell in cells.items())])
            batches = parquet.iter_batches(max(1024, BATCH_CELLS // len(schema)))
            columns = ([*batch.columns, *(pa.repeat(cell, len(batch)) for cell in cells.values())] for batch in batches)
            write_tables(target, schema, (pa.table(batch, schema=schema) for batch in columns))


def _with_reading(part: Part, reading: files.FileReading, hints: Hints) -> Part:
    how = printable(reading.how) + ("" if hints.day_first is None else ", in the date order of the other files")
    return part.model_copy(
        update=reading.model_dump(include={"day_first", "markers", "words", "renamed"}) | {"how": how}
    )


def _content(version: Version) -> bytes:
    content = version.file.location.read() or b""
    if xxhash.xxh3_128_hexdigest(content) == version.fingerprint:
        return content
    if version.on_disk:
        raise OSError(f"{version.file.name} {_CHANGED}")
    raise InputError("it is being overwritten")


def _parse_unchanged(version: Version, target: Location, options: Reading) -> files.FileReading:
    file = version.file
    try:
        reading = files.parse(file.location, target, options)
    finally:
        # This also replaces a refusal, which would otherwise be kept against content that did not cause it.
        if file.stamp != stamp_now(file.location) or (
            not file.stamp and file.location.checksum() != version.fingerprint
        ):
            raise OSError(f"{file.name} {_CHANGED}")
    if not reading.rows:
        raise InputError("it has columns but no rows; export it again")
    return reading


def _reading(source: Source, hints: Hints = NO_HINTS) -> Reading:
    """The settings that parsing depends on. Changing any other parses nothing again."""
    given = source.model_dump(include=set(Reading.model_fields) - {"target", "ignore"}, exclude_defaults=True)
    columns = given.pop("columns", {})
    if hints.day_first is not None:
        given["day_first"] = hints.day_first
    for name in filter(None, [*hints.text, source.long and source.long.tag, source.long and source.long.quality]):
        columns[name] = columns.get(name, {}) | {"text": True}
    columns = {name: {k: v for k, v in rules.items() if k in PARSING_RULES} for name, rules in columns.items()}
    return Reading.parse(given | {"columns": {name: rules for name, rules in columns.items() if rules}})


def _typed(spellings: set[str]) -> dict[str, pa.Scalar]:
    """The cell for each folder of one partition key: integers or dates if all are spelled as such, else text."""
    values = spellings.difference(_NO_PARTITION)
    cells: dict[str, Any] = {value: value for value in values}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        cells = {value: int(value) for value in values}
    elif all(re.fullmatch(r"\d{4}-\d\d-\d\d", value) for value in values):
        with suppress(ValueError):
            cells = {value: date.fromisoformat(value) for value in values}
    kind = pa.array(list(cells.values()) or [""]).type
    return {spelling: pa.scalar(cells.get(spelling), kind) for spelling in spellings}
