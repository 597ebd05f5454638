"""Fitted objects as a zip of named arrays and JSON. A file names no module of ours, so the code is free to move.

A class takes part by declaring `stored_as`. Its fields are stored by name, so a renamed field needs a migration.
Opening a file runs none of its content.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from datetime import timedelta
from threading import Lock
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from salvage.core.storage import Location
from salvage.errors import InputError

_INDEX = "index.json"
_MICROSECOND = timedelta(microseconds=1)
# numpy parses each array's header with `ast`, which in Python 3.11 can fail when two threads do so at once.
parsing_arrays = Lock()


def dump(fitted: Any, dump_foreign: Callable[[Any], bytes]) -> bytes:
    """Return the content of a file. `dump_foreign` stores the objects of other libraries."""
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        index = _Writer(archive, dump_foreign).encode(fitted, "root")
        archive.writestr(_INDEX, json.dumps(index))
    return content.getvalue()


def load(file: Location, class_of: Callable[[str], Any], load_foreign: Callable[[bytes], Any]) -> Any:
    """Open a file. `class_of` gives the class for a `stored_as`. A field that the file lacks takes its default."""
    content = file.fs.cat_file(file.path)
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            reader = _Reader(archive, class_of, load_foreign)
            return reader.decode(json.loads(archive.read(_INDEX)))
    except (BadZipFile, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or a newer Salvage wrote it ({error!r}); restore it or upgrade") from None


@dataclass(frozen=True)
class _Writer:
    archive: ZipFile
    dump_foreign: Callable[[Any], bytes]

    def encode(self, value: Any, path: str) -> Any:
        """Return JSON in which each object has one key, which says what it stands for."""
        if isinstance(value, np.generic):
            return self.encode(value.item(), path)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, timedelta):
            return {"microseconds": value // _MICROSECOND}
        if isinstance(value, np.ndarray):
            with self.archive.open(f"{path}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"array": f"{path}.npy"}
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{path}.{position}") for position, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            # Keys need not be text, and a column's name must not become part of a file's name.
            return {"pairs": self.encode([list(pair) for pair in value.items()], path)}
        if hasattr(value, "stored_as"):
            names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
            state = {name: self.encode(getattr(value, name), f"{path}.{name}") for name in names}
            return {"object": [value.stored_as, state]}
        self.archive.writestr(f"{path}.bin", self.dump_foreign(value))
        return {"foreign": f"{path}.bin"}


@dataclass(frozen=True)
class _Reader:
    archive: ZipFile
    class_of: Callable[[str], Any]
    load_foreign: Callable[[bytes], Any]

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"microseconds": count}:
                return count * _MICROSECOND
            case {"array": name}:
                with parsing_arrays:
                    return np.load(io.BytesIO(self.archive.read(name)), allow_pickle=False)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"pairs": pairs}:
                return dict(self.decode(pairs))
            case {"object": [name, state]}:
                return restore(self.class_of(name), {key: self.decode(item) for key, item in state.items()})
            case {"foreign": name}:
                return self.load_foreign(self.archive.read(name))
        return node


def restore(kind: Any, state: dict[str, Any]) -> Any:
    """Make an object from its stored fields."""
    if is_dataclass(kind):
        return kind(**state)  # type: ignore[operator]
    restored = kind.__new__(kind)
    vars(restored).update(state)
    return restored
