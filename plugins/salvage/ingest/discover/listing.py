"""Which files a source names."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from glob import has_magic
from typing import Any
from urllib.parse import unquote

from fsspec.utils import glob_translate

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.discover.table_formats import METADATA_FOLDERS, find_tables

_NEVER_INPUT = re.compile(
    r"[.~].*|_[^.]*|.*(~|\.(part|partial|filepart|tmp|temp|crdownload|crc|swp|lock|_copying_))|thumbs\.db|desktop\.ini",
    re.I,
)


@dataclass(frozen=True)
class Listed:
    name: str
    """Relative to the source's folder."""
    location: Location
    size: int
    modified: float
    stamp: str
    outside: bool = False
    """A link that leads out of the source's folder."""
    table_format: str = ""
    """`delta` or `iceberg`, if this is a table. `location` is then its newest metadata file."""

    @cached_property
    def partition(self) -> dict[str, str]:
        """The key=value folders above the file."""
        folders = (folder.partition("=") for folder in self.name.split("/")[:-1])
        return {unquote(key): unquote(value) for key, equals, value in folders if key and equals}


def printable(text: str) -> str:
    """A file name may hold bytes that are not UTF-8, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def modified_at(info: Mapping[str, Any]) -> float:
    """Return seconds since the epoch, under whichever name this store has for them; 0 where it has none."""
    for key in ("mtime", "LastModified", "last_modified", "created"):
        moment = info.get(key)
        if isinstance(moment, datetime):
            return moment.timestamp()
        if isinstance(moment, int | float):
            return moment
    return 0


def stamp_of(info: Mapping[str, Any]) -> str:
    """Return text that changes whenever the file does, or nothing where the store cannot tell."""
    tag = info.get("ETag") or info.get("etag")
    if tag:
        return str(tag).strip('"')  # some stores quote it only outside listings
    # A local file's "created" is its ctime, which also moves when a copy restores the old mtime.
    changed = info["created"] if "ino" in info else ""
    return f"{info['size']} {modified_at(info)} {changed}" if modified_at(info) else ""


def stamp_now(file: Location) -> str:
    file.fs.invalidate_cache()
    return stamp_of(file.fs.info(file.path))


def list_files(source: Location, output: Location) -> list[Listed]:
    """Return the files of a file, folder or glob, in natural order. A name that exists is no pattern."""
    fs = source.fs
    fs.invalidate_cache()
    if fs.isfile(source.path):
        listed = _listed(source.name, source, fs.info(source.path))
        return [replace(listed, table_format="iceberg") if source.name.endswith(".metadata.json") else listed]
    folder = source
    pattern: list[str] = []
    while has_magic(folder.path) and not fs.isdir(folder.path) and "/" in folder.path:
        above, _, last = folder.path.rpartition("/")
        folder = Location(fs, above or "/")
        pattern.insert(0, last)
    _refuse_part_of_table(folder, is_pattern=bool(pattern))
    home = _real(folder)
    out = _real(output)
    if home.startswith(out):
        raise InputError(f"{source} lies in the output folder, which is never read; write the output somewhere else")
    matches = re.compile(glob_translate("/".join(pattern) or "**")).match
    found = dict(_walk(folder, "", out, pattern))
    tables = find_tables(found)
    files = []
    for name, info in found.items():
        steps = name.split("/")
        table = next((root for root in tables if name.startswith(root)), None)
        if table is not None:
            # Any file that the pattern matches brings in the whole table.
            is_wanted = any(matches("/".join(steps[: n + 1])) for n in range(len(steps)))
            kind, newest = tables[table]
            if is_wanted:
                listed = _listed(table.rstrip("/") or folder.name, folder / newest, found[newest])
                files.append(replace(listed, table_format=kind))
            continue
        if any(_NEVER_INPUT.fullmatch(step) and "=" not in step[1:] for step in steps[:-1]):
            continue
        # A pattern that matches a folder, such as year=202?, stands for the files in it.
        matched = any(matches("/".join(steps[: n + 1])) for n in range(len(steps)))
        file = folder / name
        real = _real(file) if info.get("islink") else home + name
        outside = not real.startswith(home)
        if info["type"] == "directory":  # a link: what it leads to is either listed under its own name, or reported
            matched = outside and (matched or len(steps) < len(pattern))
        if matched and not _NEVER_INPUT.fullmatch(steps[-1]) and not real.startswith(out):
            files.append(_listed(name, file, info, outside))
    return sorted(
        set(files), key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name)
    )


def _refuse_part_of_table(folder: Location, is_pattern: bool) -> None:
    """Refuse a pattern or a partition within a table's folder, which would read its deleted rows."""
    root = folder
    while "=" in root.name or (root.name == "data" and "=" not in root.parent.name):
        root = root.parent
    for name in METADATA_FOLDERS if is_pattern or root != folder else ():
        with suppress(OSError):  # permissions may end at the source's folder
            if find_tables(f"{name}/{file.name}" for file in (root / name).children()):
                raise InputError(f"{folder} belongs to a table that keeps its deleted rows; set source to {root}")


def _listed(name: str, file: Location, info: Mapping[str, Any], outside: bool = False) -> Listed:
    return Listed(printable(name), file, info["size"] or 0, modified_at(info), stamp_of(info), outside)


def _real(place: Location) -> str:
    return (os.path.realpath(place.path) if place.is_local else str(place)).rstrip("/") + "/"


def _walk(folder: Location, below: str, out: str, pattern: list[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if not folder.is_local:
        for path, info in folder.fs.find(folder.path, detail=True).items():
            name = path.removeprefix(folder.path).lstrip("/")
            if not {"", ".."} & set(name.split("/")):  # an object's key can be any text
                yield name, info
        return
    # On a disk, folders that cannot hold input are not entered: the output may be large, and others unreadable.
    here = folder / below
    depth = below.count("/")
    enter = pattern[depth] if depth < len(pattern) and "**" not in pattern[: depth + 1] else "*"
    if not os.path.isdir(here.path) or _real(here) == out:
        return
    for entry in list(os.scandir(here.path)):
        name = below + entry.name
        if entry.is_file():
            with suppress(FileNotFoundError):  # a temporary file that has just got its name
                yield name, {**folder.fs.info(entry.path), "islink": entry.is_symlink()}
        elif entry.is_dir() and (
            entry.name in (enter, *METADATA_FOLDERS) or re.match(glob_translate(enter), entry.name)
        ):
            if entry.is_symlink():
                yield name, {"size": 0, "islink": True, "type": "directory"}
            elif entry.name == ".hoodie" or not (entry.name == "lost+found" or entry.name.startswith(".")):
                yield from _walk(folder, f"{name}/", out, pattern)
