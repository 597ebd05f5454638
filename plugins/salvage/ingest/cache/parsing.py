"""From a source's files to parts, parsing only the contents that no earlier run has parsed."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

import pyarrow as pa

from salvage.core.collector import collector_paused
from salvage.core.storage import Connections, Location, digest
from salvage.ingest import read
from salvage.ingest.cache.feed_types import decide_feed
from salvage.ingest.cache.file_job import FileJob, parse_in_turn
from salvage.ingest.cache.parts import Cache, Part, Refusal, each
from salvage.ingest.discover.fingerprints import Survey, Version, survey
from salvage.ingest.discover.listing import Listed
from salvage.ingest.read.convert import threads
from salvage.ingest.read.evidence import Form, RulesByColumn
from salvage.ingest.results import Findings, SkippedFile
from salvage.settings.reading import Reading
from salvage.settings.source import Source

SMALL_BYTES = 1 << 16
"""Parsing a smaller file is mostly Python, which threads slow down."""
MEDIUM_BYTES = 1 << 22
"""Of larger files, only one for each core is in memory, however long a store takes to answer."""
LARGE_BYTES = 1 << 25
"""A larger file has several blocks, and so uses all cores itself."""
FILES_IN_TURN = 64
BYTES_IN_TURN = 1 << 18
"""These files are in memory together, where a packed one is far larger."""
MOST_NOTES = 10
PARSING_RULES = {"missing", "keep", "text", "empty"}
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "")

Progress = Callable[[int, int], None]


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
    """Return the name and size of each file that `ingest` would have to parse."""
    if source.query:
        return []
    with survey(source, root, connections, source.settle, settled_only) as seen:
        parser = Parser(source, Cache(root), seen.listed)
        jobs = [parser.job(version, {}) for version in _distinct(seen.versions) if version.on_disk]
        return [(job.version.file.name, job.version.file.size) for job, found in parser.look_up(jobs) if not found]


def parse_files(source: Source, root: Location, connections: Connections, names: Sequence[str]) -> None:
    """Parse these files of the source into the cache. Reporting an unreadable one is left to `ingest`."""
    wanted = set(names)
    with survey(source, root, connections, source.settle, settled_only=False) as seen:
        parser = Parser(source, Cache(root), seen.listed)
        parser.read([parser.job(version, {}) for version in _distinct(seen.versions) if version.file.name in wanted])


def parse_all(
    source: Source, cache: Cache, seen: Survey, text: Collection[str], findings: Findings, progress: Progress | None
) -> list[Parsed]:
    """Return the readable files, each content once. The columns in `text` are text, whatever they look like.

    Each file is first read by its own evidence. One that the whole feed's evidence reads otherwise is read again.
    """
    parser = Parser(source, cache, seen.listed)
    versions = _distinct(seen.versions)
    outcomes = parser.read([parser.job(version, {}) for version in versions], progress)
    readable = {place: outcome for place, outcome in enumerate(outcomes) if isinstance(outcome, Parsed)}
    verdicts, notes = decide_feed([file.part for file in readable.values()], source, parser.options, text)
    decided = dict(zip(readable, verdicts, strict=True))
    again = {place: parser.job(versions[place], verdict.fixed) for place, verdict in decided.items() if verdict.fixed}
    for place, outcome in zip(again, parser.read(list(again.values())), strict=True):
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


def _turns(jobs: Iterable[FileJob], most: int) -> list[list[FileJob]]:
    turns: list[list[FileJob]] = []
    room = 0
    for job in jobs:
        if job.version.file.size >= room or len(turns[-1]) == most:
            turns.append([])
            room = BYTES_IN_TURN
        turns[-1].append(job)
        room -= job.version.file.size
    return turns


def _is_still_there(version: Version) -> bool:
    return version.on_disk or version.file.location.checksum() == version.fingerprint


class Parser:
    def __init__(self, source: Source, cache: Cache, listed: Sequence[Listed]) -> None:
        self.source = source
        self.cache = cache
        self.options = _reading(source)
        self.rules = RulesByColumn(self.options)
        layout = source.long and source.long.model_dump(include={"tag", "value", "quality"}, exclude_none=True)
        self.settings = digest(repr((read.VERSION, self.options.model_dump_json(), layout or None)))
        spellings = defaultdict(set)
        for file in listed:
            for key, value in file.partition.items():
                spellings[key].add(value)
        self.partitions = {key: _typed(values) for key, values in spellings.items()}

    def job(self, version: Version, fixed: Mapping[str, Form]) -> FileJob:
        constants = {key: self.partitions[key][value] for key, value in version.file.partition.items()}
        key = self.cache.key(version.fingerprint, constants, self.settings, fixed)
        return FileJob(self.source, self.cache, self.rules, version, key, fixed, constants)

    def look_up(self, jobs: Sequence[FileJob]) -> Iterator[tuple[FileJob, Part | Refusal | None]]:
        """Yield each job with what the cache has for it. A refusal counts only under the name that it tells."""
        keys = [job.key for job in jobs]
        for job, found in zip(jobs, each(self.cache.find, keys, self.cache.root.max_requests), strict=True):
            yield job, None if isinstance(found, Refusal) and found.name != job.version.file.name else found

    def read(self, jobs: Sequence[FileJob], progress: Progress | None = None) -> list[Parsed | Refusal | None]:
        """Return the outcome of each job. It is None for content that was overwritten before it was parsed."""
        cached = {job.key: found for job, found in self.look_up(jobs) if found}
        new = [job for job in jobs if job.key not in cached and _is_still_there(job.version)]
        outcomes: dict[str, Part | Refusal | None] = dict(cached)
        for (workers, together), group in groupby(new, lambda job: self._sharing(job.version.file)):
            turns = _turns(group, together)
            with collector_paused() if together > 1 else nullcontext():
                for turn, parsed in zip(turns, each(parse_in_turn, turns, workers), strict=True):
                    outcomes.update(zip([job.key for job in turn], parsed, strict=True))
                    if progress:
                        progress(len(outcomes), len(jobs))
        found = [(job, outcomes.get(job.key)) for job in jobs]
        return [Parsed(job.version, one, job.key in cached) if isinstance(one, Part) else one for job, one in found]

    def _sharing(self, file: Listed) -> tuple[int, int]:
        """Return on how many threads such files are read, and how many in turn."""
        root = self.cache.root
        if file.size >= LARGE_BYTES or not (file.location.is_thread_safe and root.is_thread_safe):
            return 1, 1
        if file.size >= MEDIUM_BYTES:
            return threads(), 1
        workers = max(root.max_requests, file.location.max_requests, threads() if file.size >= SMALL_BYTES else 1)
        return workers, FILES_IN_TURN if workers == 1 else 1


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
