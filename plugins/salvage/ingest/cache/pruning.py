"""Removing cached files that are known to be unneeded. In any doubt, a file stays."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from salvage.core.storage import Location
from salvage.ingest.cache.parts import FOLDER, Cache, InUse, recall
from salvage.ingest.discover.listing import modified_at

# The first release wrote .json entries, and keys that start with "batch".
_KEY = "(?:batch)?[0-9a-f]{32}"
_TOKEN = "[0-9a-f]{12}"
_PART = re.compile(rf"{FOLDER}/({_KEY})-{_TOKEN}\.parquet")
_ENTRY = re.compile(rf"{FOLDER}/({_KEY})\.(?:entry|json)")
_IN_USE = re.compile(rf"{FOLDER}/used/{_KEY}\.json")
_DRAFT = re.compile(rf"{FOLDER}/(?:used/|seen/)?(?:{_KEY}\.json\.{_TOKEN}|\.{_TOKEN}\.draft)")

log = logging.getLogger(__name__)


def prune_parts(root: Location, keep: set[str], older_than: datetime) -> list[str]:
    """Remove the old parts that neither `keep` names nor the next run would use, and return their paths."""
    root.fs.invalidate_cache()
    listed = root.fs.find((root / FOLDER).path, detail=True)
    ages = {path.removeprefix(root.path.rstrip("/") + "/"): modified_at(info) for path, info in listed.items()}
    old = {path for path, age in ages.items() if 0 < age < older_than.timestamp()}
    runs = sorted(filter(_IN_USE.fullmatch, ages), key=ages.__getitem__)
    unneeded = set(filter(_DRAFT.fullmatch, ages))
    needed = set(keep)
    keys = set()
    for path in runs:
        in_use = recall(InUse, root / path)
        if in_use is None:
            log.warning("No part is removed, since %s cannot be read; delete it to resume", root / path)
            return []
        if path == runs[-1] or path not in old or keep.issuperset(in_use.table):
            needed.update(in_use.table)
            keys.update(in_use.keys)
        else:
            unneeded.add(path)
    attempts = defaultdict(set)
    for path in ages:
        match = _PART.fullmatch(path) or _ENTRY.fullmatch(path)
        if match and match[1] not in keys:
            unneeded.add(path)
        elif match and path.endswith(".parquet"):
            attempts[match[1]].add(path)
    for key, paths in attempts.items():
        entry = Cache(root).entry(key) if len(paths) > 1 else None
        if entry and entry.part:  # the others were left by killed or concurrent writers
            unneeded |= paths - {entry.part.file.path}
    removed = sorted(unneeded & old - needed)
    for path in removed:
        with suppress(FileNotFoundError):
            root.fs.rm_file((root / path).path)
    return [path for path in removed if path.endswith(".parquet")]
