"""A file's content as UTF-8 in blocks of whole lines, whatever it was packed and encoded with."""

import codecs
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, cast

from salvage.errors import InputError, unknown_name
from salvage.ingest.read import limits
from salvage.settings.reading import Reading

_USUAL = "cp1252"
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"),
]
_UNIT = re.compile(
    rb"(?<![A-Za-z\x80-\xff])(?:[A-Za-z]?[\x80-\xff][A-Za-z]?|[A-Za-z]+m[\xb2\xb3])(?![A-Za-z\x80-\xff])"
)
_ACCENTED_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*")
_NO_TEXT = "it holds zero bytes, so it is damaged or no table; export it again"


@dataclass
class Content:
    """What a file holds: its own bytes, or those of the one file packed in it."""

    open: Callable[[], IO[bytes]]
    options: Reading
    size: int
    packing: str = ""
    member: str = ""
    start: bytes = b""
    encoding: str | None = None
    """Known once some text has needed it."""

    def __post_init__(self) -> None:
        self.encoding = self.encoding or self.options.encoding
        with self.open() as stream:
            self.start = stream.read(4096)
            if self.start.startswith(b"\x1f\x8b"):
                self.packing = "gzip"
            elif self.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                with zipfile.ZipFile(stream) as archive:
                    if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # which mark a workbook
                        self.packing, self.member = "zip", _member(archive, self.options.sheet)
        if self.packing:
            self.start = next(self.chunks(4096), b"")

    @classmethod
    def of_bytes(cls, content: bytes, options: Reading, encoding: str | None = None) -> "Content":
        return cls(partial(io.BytesIO, content), options, len(content), encoding=encoding)

    def text(self) -> bytes:
        """All of a small file."""
        return b"".join(self.lines(1 << 20))

    @property
    def how(self) -> list[str]:
        return list(filter(None, [f"{self.member!r} in a zip" if self.member else self.packing, self.encoding]))

    def chunks(self, size: int) -> Iterator[bytes]:
        with ExitStack() as stack:
            stream = packed = stack.enter_context(self.open())
            if self.packing == "gzip":
                stream = cast(IO[bytes], stack.enter_context(gzip.open(packed)))
            elif self.packing == "zip":
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(packed)).open(self.member))
            while chunk := stream.read(size):
                if stream.tell() > max(limits.EXPANSION * packed.tell(), limits.FREE_EXPANSION_BYTES):
                    raise InputError(f"it unpacks to more than {limits.EXPANSION} times its size; unpack it first")
                yield chunk

    def lines(self, size: int) -> Iterator[bytes]:
        """Only the last block can lack a line end."""
        rest = b""
        for chunk in self._utf8(self.chunks(size)):
            if b"\0" in chunk:
                raise InputError(_NO_TEXT)
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
            if end:
                yield b"".join([rest, memoryview(chunk)[:end]])
                rest = b""
            rest += chunk[end:]
            if len(rest) > limits.LINE_BYTES:
                raise InputError(f"a line is longer than {limits.LINE_BYTES >> 20} MB; export fewer columns")
        if rest := rest.removesuffix(b"\x1a"):  # DOS programs end a file with this
            yield rest

    def _utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        decoder = None
        try:
            for number, chunk in enumerate(chunks):
                if decoder is None and (self.options.encoding or not chunk.isascii() or b"\0" in self.start):
                    self.encoding = self.encoding or _detect(chunk)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                if decoder and not (self.encoding == "utf-8" and chunk.isascii() and not decoder.getstate()[0]):
                    chunk = decoder.decode(chunk).encode()
                yield chunk.removeprefix(codecs.BOM_UTF8) if number == 0 else chunk
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError:
            raise InputError(f"it is not {self.encoding} text to its end; set encoding, or export it again") from None


def _detect(chunk: bytes) -> str:
    """A table has too few letters to be sure of a code page, so any but the usual one must be named."""
    import chardet

    if b"\0" not in chunk:  # numbers would drown the few words, and m³ passes for Polish
        lines = b" ".join([line for line in chunk.splitlines() if not line.isascii()][:200])
        chunk = b" ".join([b"", *_ACCENTED_WORD.findall(_UNIT.sub(b" ", lines)), b""])
    found = chardet.detect_all(chunk, True, include_encodings=_ENCODINGS)
    if found[0]["encoding"] is None:
        raise InputError(_NO_TEXT)
    likely = [codecs.lookup(str(f["encoding"])).name for f in found if f["confidence"] * 2 >= found[0]["confidence"]]
    if likely[0].startswith("utf") and chunk.strip():
        return likely[0]
    if chunk.decode(_USUAL, "replace") not in (chunk.decode(encoding, "replace") for encoding in likely):
        raise InputError(f"its text looks like {likely[0]}; set encoding to that, or to {_USUAL} if it is Western")
    return _USUAL


def _member(archive: zipfile.ZipFile, wanted: str | None) -> str:
    files = [
        name for name in archive.namelist() if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
    ]
    if len(files) > 1 and wanted is not None and wanted not in files:
        raise InputError(f"sheet: {unknown_name('file', wanted, files)}")
    if len(files) != 1 and wanted not in files:
        raise InputError(f"the zip holds {len(files)} files, not one; set sheet to one of {files[:10]}")
    return files[0] if len(files) == 1 else str(wanted)
