"""Which files a source names."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from glob import has_magic
from typing import Any
from urllib.parse import unquote

from fsspec.utils import glob_translate

from salvage.core.storage import Location
from salvage.errors import InputError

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

    @property
    def partition(self) -> dict[str, str]:
        """The key=value folders above the file."""
        folders = (folder.partition("=") for folder in self.name.split("/")[:-1])
        return {unquote(key): unquote(value) for key, equals, value in folders if key and equals}


def printable(text: str) -> str:
    """A file name may hold bytes that are not UTF-8, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def modified_at(info: Mapping[str, Any]) -> float:
    """Seconds since the epoch, under whichever name this store has for them; 0 where it has none."""
    for key in ("mtime", "LastModified", "last_modified", "created"):
        if isinstance(moment := info.get(key), datetime):
            return moment.timestamp()
        if isinstance(moment, int | float):
            return moment
    return 0


def stamp_of(info: Mapping[str, Any]) -> str:
    """Text that changes whenever the file does, or nothing where the store cannot tell."""
    if tag := info.get("ETag") or info.get("etag"):
        return str(tag)
    # A local file's "created" is its ctime, which also moves when a copy restores the old mtime.
    changed = info["created"] if "ino" in info else ""
    return f"{info['size']} {modified_at(info)} {changed}" if modified_at(info) else ""


def stamp_now(file: Location) -> str:
    file.fs.invalidate_cache()
    return stamp_of(file.fs.info(file.path))


def list_files(source: Location, output: Location) -> list[Listed]:
    """The files of a file, folder or glob, in the natural order of their names. A name that exists is no pattern."""
    fs = source.fs
    fs.invalidate_cache()
    if fs.isfile(source.path):
        return [_listed(source.name, source, fs.info(source.path))]
    folder, pattern = source, list[str]()
    while has_magic(folder.path) and not fs.isdir(folder.path) and "/" in folder.path:
        above, _, last = folder.path.rpartition("/")
        folder, pattern = Location(fs, above or "/"), [last, *pattern]
    home, out = _real(folder), _real(output)
    if home.startswith(out):
        raise InputError(f"{source} lies in the output folder, which is never read; write the output somewhere else")
    matches = re.compile(glob_translate("/".join(pattern) or "**")).match
    files = []
    for name, info in _walk(folder, "", out, pattern):
        steps = name.split("/")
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
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name))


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
    here, depth = folder / below, below.count("/")
    enter = pattern[depth] if depth < len(pattern) and "**" not in pattern[: depth + 1] else "*"
    if not os.path.isdir(here.path) or _real(here) == out:
        return
    for entry in list(os.scandir(here.path)):
        name = below + entry.name
        if entry.is_file():
            with suppress(FileNotFoundError):  # a temporary file that has just got its name
                yield name, {**folder.fs.info(entry.path), "islink": entry.is_symlink()}
        elif entry.is_dir() and (entry.name == enter or re.match(glob_translate(enter), entry.name)):
            if entry.is_symlink():
                yield name, {"size": 0, "islink": True, "type": "directory"}
            elif entry.name != "lost+found" and not entry.name.startswith("."):
                yield from _walk(folder, f"{name}/", out, pattern)
