"""Files on any fsspec filesystem, with the atomic writes that publishing rests on."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from salvage.errors import InputError


def token() -> str:
    """A name that no other writer will pick."""
    return secrets.token_hex(6)


def digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


@dataclass(frozen=True)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str

    def __truediv__(self, relative: str) -> "Location":
        if relative.startswith("/") or ".." in PurePosixPath(relative).parts:
            raise InputError(f"{relative!r} leads outside {self}")
        return Location(self.fs, f"{self.path.rstrip('/')}/{relative}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "Location":
        return Location(self.fs, str(PurePosixPath(self.path).parent))

    def relative_to(self, folder: "Location") -> str:
        return str(PurePosixPath(self.path).relative_to(folder.path))

    def read(self) -> bytes | None:
        """The file's bytes, or None where there is no such file. Any other fault is raised, never taken for absence."""
        self.fs.invalidate_cache()  # object stores cache listings, which hides other workers' files
        try:
            return self.fs.cat_file(self.path)
        except FileNotFoundError:
            return None

    def children(self) -> list["Location"]:
        self.fs.invalidate_cache()
        try:
            listed = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
        except FileNotFoundError:
            return []
        # S3 lists the empty key that a console's "Create folder" writes among that folder's own children.
        return [Location(self.fs, path) for path in sorted(listed - {self.path.rstrip("/")})]

    def open(self) -> IO[bytes]:
        self.fs.invalidate_cache()
        return self.fs.open(self.path, "rb")

    def checksum(self) -> str:
        """XXH3-128 of the content, as `xxhsum -H2` prints it."""
        hasher = xxhash.xxh3_128()
        with self.open() as file:
            while block := file.read(1 << 22):
                hasher.update(block)
        return hasher.hexdigest()

    def make_parents(self) -> None:
        if self.is_local:  # object stores have no folders, and would make a bucket
            os.makedirs(self.parent.path, exist_ok=True)

    def sync(self) -> None:
        """Put a local file or folder on disk, so that a power cut cannot undo what a manifest then names."""
        if self.is_local:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def replace(self, content: bytes) -> None:
        """Write the file so that a reader sees the old content or the new, never a part."""
        if not self.is_local:
            self.fs.pipe_file(self.path, content)
            return
        with self._draft(content) as draft:
            os.replace(draft, self.path)

    def create(self, content: bytes) -> bool:
        """Write the file whole unless it exists. Of several writers at once, exactly one gets True."""
        try:
            if self.is_local:
                with self._draft(content) as draft:
                    os.link(draft, self.path)  # unlike fsspec's local check-then-write, this cannot race
            else:
                self.fs.pipe_file(self.path, content, mode="create")
        except OSError:
            # Stores differ in the error that a loser gets, so look at what is there.
            if (found := self.read()) is None:
                raise
            return found == content and not self.is_local
        return True

    def remove(self) -> None:
        """Delete the file, or the folder with all in it."""
        with suppress(FileNotFoundError):
            self.fs.invalidate_cache()
            # Records go before the data that they name, so that a kill leaves none that names nothing.
            for path in sorted(self.fs.find(self.path), key=lambda path: not path.endswith(".json")):
                self.fs.rm_file(path)
            if self.is_local:
                self.fs.rm(self.path, recursive=True)

    @contextmanager
    def _draft(self, content: bytes) -> Iterator[str]:
        self.make_parents()
        draft = self.parent / f".{token()}.draft"
        try:
            self.fs.pipe_file(draft.path, content)
            draft.sync()
            yield draft.path
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft.path)


Place = str | os.PathLike[str] | Location
"""A path or an address, or anything with a filesystem and a path, such as Airflow's ObjectStoragePath."""


class Connections:
    """Opens what a Dataset names. Airflow's subclass adds connection ids."""

    def locate(self, url: Place, conn_id: str | None = None) -> Location:
        if conn_id:
            raise InputError(f"the connection {conn_id!r} can be opened only in Airflow")
        if hasattr(url, "fs") and hasattr(url, "path"):
            return Location(url.fs, url.path)
        try:
            return Location(*fsspec.url_to_fs(str(url)))
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {url}: {error}") from None

    def database(self, conn_id: str) -> Any:
        """A SQLAlchemy engine."""
        raise InputError(f"the connection {conn_id!r} can be opened only in Airflow")
