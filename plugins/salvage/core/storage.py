"""Files on any fsspec filesystem, with the atomic writes that publishing rests on."""

import errno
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

_SINGLE_CLIENT_PROTOCOLS = {"sftp", "ssh", "ftp", "smb"}
"""Their filesystems send every request through one client, which hangs or mixes up answers under threads."""
_OBJECT_STORE_REQUESTS = 16
"""Enough to hide an object store's latency."""
_CHECKSUM_BLOCK_BYTES = 1 << 22
_UNSUPPORTED = {errno.ENOSYS, errno.ENOTSUP, errno.EINVAL}
"""What filesystems such as gcsfuse and SMB shares answer to a call that they lack."""


def token() -> str:
    """Return a name that no other writer will pick."""
    return secrets.token_hex(6)


def digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


@dataclass(frozen=True)
class Location:
    """A file or folder on a disk or in a store."""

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
    def is_thread_safe(self) -> bool:
        """Whether several threads may use this filesystem at once."""
        protocols = [self.fs.protocol] if isinstance(self.fs.protocol, str) else self.fs.protocol
        return _SINGLE_CLIENT_PROTOCOLS.isdisjoint(protocols)

    @property
    def max_requests(self) -> int:
        """How many requests to have in flight. On a disk, threads cost more than the waits that they hide."""
        return _OBJECT_STORE_REQUESTS if self.is_thread_safe and not self.is_local else 1

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "Location":
        return Location(self.fs, str(PurePosixPath(self.path).parent))

    def relative_to(self, folder: "Location") -> str:
        return str(PurePosixPath(self.path).relative_to(folder.path))

    def read(self) -> bytes | None:
        """Return the file's bytes, or None if there is no such file. Any other fault is raised."""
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
        if self.is_local:  # fsspec's wrapper takes longer than reading a small file
            return open(self.path, "rb")
        self.fs.invalidate_cache()
        return self.fs.open(self.path, "rb")

    def checksum(self) -> str:
        """Return the XXH3-128 of the content, as `xxhsum -H2` prints it."""
        hasher = xxhash.xxh3_128()
        with self.open() as file:
            while block := file.read(_CHECKSUM_BLOCK_BYTES):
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
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
            finally:
                os.close(descriptor)

    def replace(self, content: bytes | memoryview) -> None:
        """Write the file so that a reader sees the old content or the new, never a part."""
        if not self.is_local:
            self.fs.pipe_file(self.path, bytes(content))
            return
        with self._draft(content) as draft:
            os.replace(draft, self.path)

    def create(self, content: bytes) -> bool:
        """Write the file whole unless it exists. Of several writers at once, exactly one gets True."""
        try:
            if self.is_local:
                self._create_on_disk(content)
            else:
                self.fs.pipe_file(self.path, content, mode="create")
        except OSError:
            # Stores differ in the error that a loser gets, so look at what is there.
            found = self.read()
            if found is None:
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

    def _create_on_disk(self, content: bytes) -> None:
        with self._draft(content) as draft:
            try:
                os.link(draft, self.path)  # unlike fsspec's check-then-write, this cannot race
            except OSError as error:
                # NFS repeats a request whose answer was lost, and then reports the link that it made itself.
                if os.path.exists(self.path) and os.path.samefile(draft, self.path):
                    return
                if error.errno not in _UNSUPPORTED | {errno.EPERM}:
                    raise
                self._create_without_link(content)

    def _create_without_link(self, content: bytes) -> None:
        """gcsfuse has no hard links, but it stores a new file whole, and refuses the second writer."""
        with open(self.path, "xb", buffering=0) as file:
            try:
                if file.write(content) < len(content):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
            except OSError:
                os.remove(self.path)
                raise
        self.sync()

    @contextmanager
    def _draft(self, content: bytes | memoryview) -> Iterator[str]:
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
        """Return a SQLAlchemy engine."""
        raise InputError(f"the connection {conn_id!r} can be opened only in Airflow")
