"""From a source's files to parts, parsing only the contents that no earlier run has parsed."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from salvage.core.storage import Connections, Location, digest
from salvage.errors import InputError
from salvage.ingest import read as files
from salvage.ingest.cache.describe import describe, describe_held
from salvage.ingest.cache.feed_types import decide_feed
from salvage.ingest.cache.parts import Cache, Part, Refusal, cores, each, write_tables
from salvage.ingest.discover.fingerprints import Survey, Version, survey
from salvage.ingest.discover.listing import Listed, printable, stamp_now
from salvage.ingest.discover.table_formats import save_snapshot
from salvage.ingest.read.evidence import Form, RulesByColumn
from salvage.ingest.read.infer_types import FLOAT
from salvage.ingest.read.steps import Steps, in_turns
from salvage.ingest.results import Findings, SkippedFile
from salvage.ingest.transform.long_columns import layout_of
from salvage.settings.reading import Reading
from salvage.settings.source import Source

SHARED_SIZES = range(1 << 16, 1 << 22)
"""Bytes. Parsing a smaller file is mostly Python, which threads slow down; a larger one uses all cores itself."""
HELD_BYTES = 1 << 16
"""A smaller table is kept within its record, since a Parquet file of its own would cost more than parsing it."""
BATCH_BYTES = 1 << 17
"""Of the files that are read in turns, and so are in memory together."""
MOST_NOTES = 10
PARSING_RULES = {"missing", "keep", "text", "empty"}
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "")

Progress = Callable[[int, int], None]
Job = tuple[Version, Mapping[str, Form]]
"""A file to read, and the forms that override its own."""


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


Outcome = Parsed | Refusal | None
"""None for content that was overwritten before it was parsed."""


def unparsed(
    source: Source, root: Location, connections: Connections, settled_only: bool = False
) -> list[tuple[str, int]]:
    """Return the name and size of each file that `ingest` would have to parse."""
    if source.query:
        return []
    with survey(source, root, connections, source.settle, settled_only) as seen:
        parser = Parser(source, Cache(root), seen.listed)
        versions = [version for version in _distinct(seen.versions) if version.on_disk]
        found = each(lambda version: parser.cache.find(parser.key(version, {})), versions, root.max_requests)
        return [
            (version.file.name, version.file.size) for version, part in zip(versions, found, strict=True) if not part
        ]


def parse_files(source: Source, root: Location, connections: Connections, names: Sequence[str]) -> None:
    """Parse these files of the source into the cache. Reporting an unreadable one is left to `ingest`."""
    wanted = set(names)
    with survey(source, root, connections, source.settle, settled_only=False) as seen:
        jobs: list[Job] = [(version, {}) for version in _distinct(seen.versions) if version.file.name in wanted]
        list(Parser(source, Cache(root), seen.listed).read_all(jobs))


def parse_all(
    source: Source, cache: Cache, seen: Survey, text: Collection[str], findings: Findings, progress: Progress | None
) -> list[Parsed]:
    """Return the readable files, each content once. The columns in `text` are text, whatever they look like.

    Each file is first read by its own evidence. One that the whole feed's evidence reads otherwise is read again.
    """
    parser = Parser(source, cache, seen.listed)
    versions = _distinct(seen.versions)
    outcomes = []
    for outcome in parser.read_all([(version, {}) for version in versions]):
        outcomes.append(outcome)
        if progress:
            progress(len(outcomes), len(versions))
    readable = {place: outcome for place, outcome in enumerate(outcomes) if isinstance(outcome, Parsed)}
    verdicts, notes = decide_feed([file.part for file in readable.values()], source, parser.options, text)
    decided = dict(zip(readable, verdicts, strict=True))
    again = {place: (versions[place], verdict.fixed) for place, verdict in decided.items() if verdict.fixed}
    for place, outcome in zip(again, parser.read_all(list(again.values())), strict=True):
        outcomes[place] = outcome or outcomes[place]

    parsed = []
    findings.skipped += seen.skipped
    for place, outcome in enumerate(outcomes):
        name = versions[place].file.name
        if isinstance(outcome, Refusal):
            findings.skipped.append(SkippedFile(name=name, reason=outcome.reason))
        elif outcome and decided[place].doubt:
            findings.skipped.append(SkippedFile(name=name, reason=f"{name}: {decided[place].doubt}"))
        elif outcome:
            outcome.part.words = decided[place].words
            parsed.append(outcome)
    findings.notes += notes + _file_notes(parsed)
    by_content = {file.version.content: file for file in parsed}
    for version in seen.versions if len(seen.versions) > len(versions) else ():
        first = by_content.get(version.content)
        if first and first.version is not version:
            findings.drop("repeated file", first.part.file.rows)
            findings.notes.append(f"{version.file.name} is a copy of {first.name}, and is read once")
    return parsed


def _file_notes(parsed: list[Parsed]) -> list[str]:
    notes = [f"{file.name}: {note}" for file in parsed for note in file.part.notes]
    more = [f"{len(notes) - MOST_NOTES:,} earlier notes on single files are in the log"] * (len(notes) > MOST_NOTES)
    return notes[-MOST_NOTES:] + more


def _distinct(versions: Sequence[Version]) -> list[Version]:
    firsts: dict[str, Version] = {}
    for version in versions:
        firsts.setdefault(version.content, version)
    return list(firsts.values())


def _batches(jobs: Iterable[Job], most_bytes: int) -> list[list[Job]]:
    batches: list[list[Job]] = []
    room = 0
    for job in jobs:
        size = job[0].file.size
        if size >= room:
            batches.append([])
            room = most_bytes
        batches[-1].append(job)
        room -= size
    return batches


class Parser:
    def __init__(self, source: Source, cache: Cache, listed: Sequence[Listed]) -> None:
        self.source = source
        self.cache = cache
        self.options = _reading(source)
        self.rules = RulesByColumn(self.options)
        layout = source.long and source.long.model_dump(include={"tag", "value", "quality"}, exclude_none=True)
        self.settings = digest(repr((files.VERSION, self.options.model_dump_json(), layout or None)))
        self._layout = lru_cache(partial(layout_of, source))
        spellings = defaultdict(set)
        for file in listed:
            for key, value in file.partition.items():
                spellings[key].add(value)
        self.partitions = {key: _typed(values) for key, values in spellings.items()}

    def key(self, version: Version, fixed: Mapping[str, Form]) -> str:
        return self.cache.key(version.fingerprint, self._constants(version), self.settings, fixed)

    def read_all(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        for threads, alike in groupby(jobs, lambda job: self._threads(job[0].file)):
            batches = _batches(alike, BATCH_BYTES if threads == 1 else 0)
            for outcomes in each(lambda batch: in_turns([self._read(*job) for job in batch]), batches, threads):
                yield from outcomes

    def _threads(self, file: Listed) -> int:
        root = self.cache.root
        if file.size >= SHARED_SIZES.stop or not (file.location.is_thread_safe and root.is_thread_safe):
            return 1
        return max(root.max_requests, file.location.max_requests, cores() if file.size in SHARED_SIZES else 1)

    def _read(self, version: Version, fixed: Mapping[str, Form]) -> Steps[Outcome]:
        key = self.key(version, fixed)
        file = version.file
        found = self.cache.find(key)
        if isinstance(found, Part):
            return Parsed(version, found, cached=True)
        if found and found.name == file.name:
            return found
        if not version.on_disk and file.location.checksum() != version.fingerprint:
            return None
        try:
            with self.cache.draft(key) as target:
                yield None
                reading = yield from self._parse_unchanged(version, fixed, target)
                yield None
                part = self._describe(version, reading, target)
                yield None
            return Parsed(version, self.cache.add(key, part), cached=False)
        except InputError as error:
            reason = printable(str(error).removeprefix(f"{file.location}: "))
            refusal = Refusal(name=file.name, reason=f"{file.name}: {reason}")
            # A broken transfer can look like a damaged file, and a missing extra can be installed.
            if file.location.is_local and self.cache.root.is_local and not file.table_format:
                self.cache.keep(key, refusal)
            return refusal

    def _describe(self, version: Version, reading: files.FileReading, target: Location) -> Part:
        if not reading.rows:
            raise InputError("it has columns but no rows; export it again")
        layout = self._layout(tuple(reading.columns))
        time = layout.time if layout else self.source.time
        if reading.table is not None and not layout:
            part = describe_held(reading.table, time)
        else:
            if reading.table is not None:
                write_tables(target, reading.table.schema, [reading.table])
            is_copy = reading.copied and not version.file.table_format
            part = describe(self.cache, target, time, layout, version.fingerprint if is_copy else None)
        if layout and not part.tags:
            raise InputError("it holds no readings; export it again")
        forms = {name: form for name, form in reading.forms.items() if form != FLOAT}
        found = {name: getattr(reading, name) for name in ("notes", "markers", "renamed", "evidence", "doubts")}
        return part.model_copy(update={**found, "forms": forms, "how": printable(reading.how)})

    def _parse_unchanged(
        self, version: Version, fixed: Mapping[str, Form], target: Location
    ) -> Steps[files.FileReading]:
        file = version.file
        parse = partial(files.parse_in_steps, fixed=fixed, constants=self._constants(version), held_bytes=HELD_BYTES)
        if file.table_format:
            with tempfile.TemporaryDirectory() as scratch:
                return (yield from parse(save_snapshot(file, Connections().locate(scratch)), target, self.rules))
        try:
            return (yield from parse(file.location, target, self.rules))
        finally:
            # This also replaces a refusal, which would otherwise be kept against content that did not cause it.
            if stamp_now(file.location) != file.stamp or not (
                file.stamp or file.location.checksum() == version.fingerprint
            ):
                raise OSError(f"{file.name} changed while it was read; run again once it is written")

    def _constants(self, version: Version) -> dict[str, pa.Scalar]:
        return {key: self.partitions[key][value] for key, value in version.file.partition.items()}


def _reading(source: Source) -> Reading:
    """Return the settings that parsing depends on. Changing any other parses nothing again."""
    unused = {"columns"} if source.empty is not None else {"columns", "target", "ignore"}
    given = source.model_dump(include=set(Reading.model_fields) - unused, exclude_defaults=True)
    columns: dict[str, dict[str, Any]] = {}
    for name, rules in source.columns.items():
        columns |= dict.fromkeys([name, *rules.aliases], rules.model_dump(include=PARSING_RULES, exclude_defaults=True))
    for name in filter(None, [source.long.tag, source.long.quality] if source.long else []):
        columns[name] = columns.get(name, {}) | {"text": True}
    return Reading.parse(given | {"columns": {name: rules for name, rules in columns.items() if rules}})


def _typed(spellings: set[str]) -> dict[str, pa.Scalar]:
    """Return the cell for each folder of one partition key: integers or dates if all are spelled as such, else text."""
    values = spellings.difference(_NO_PARTITION)
    cells: dict[str, Any] = {value: value for value in values}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        cells = {value: int(value) for value in values}
    elif all(re.fullmatch(r"\d{4}-\d\d-\d\d", value) for value in values):
        with suppress(ValueError):
            cells = {value: date.fromisoformat(value) for value in values}
    kind = pa.array(list(cells.values()) or [""]).type
    return {spelling: pa.scalar(cells.get(spelling), kind) for spelling in spellings}
