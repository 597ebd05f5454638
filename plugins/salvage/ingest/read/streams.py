"""A file's content as UTF-8 in blocks of whole lines, whatever it was packed and encoded with."""

import codecs
import gzip
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any, cast

from salvage.errors import InputError, unknown_name
from salvage.settings.reading import Reading

MAX_LINE_BYTES = 32 << 20
MAX_EXPANSION = 300
"""How many times its own size a gzip or zip file may unpack to, once it is past FREE_EXPANSION_BYTES."""
FREE_EXPANSION_BYTES = 64 << 20
START_BYTES = 1 << 16
"""A smaller file is opened only once."""
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1251", "cp1252", "cp1253"]
_ENCODINGS += ["cp932", "cp949", "gb18030", "big5hkscs"]


@dataclass
class Content:
    """What a file holds: its own bytes, or those of the one file packed in it."""

    open: Callable[[], IO[bytes]]
    options: Reading
    packing: str = ""
    member: str = ""
    start: bytes = b""
    encoding: str | None = None
    """None while all the text has been ASCII."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.encoding = self.options.encoding
        with self.open() as stream:
            self.start = stream.read(START_BYTES)
            if self.start.startswith(b"\x1f\x8b"):
                self.packing = "gzip"
            elif self.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                with zipfile.ZipFile(stream) as archive:
                    is_workbook = {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
                    if not is_workbook:
                        self.packing = "zip"
                        self.member = _member(archive, self.options.sheet)
        if self.packing:
            self.start = next(self.chunks(START_BYTES), b"")

    @property
    def how(self) -> list[str]:
        return list(filter(None, [f"{self.member!r} in a zip" if self.member else self.packing, self.encoding]))

    def chunks(self, size: int) -> Iterator[bytes]:
        if not self.packing and len(self.start) < min(size, START_BYTES):
            yield self.start
            return
        with ExitStack() as stack:
            packed = stack.enter_context(self.open())
            stream = packed
            if self.packing == "gzip":
                stream = cast(IO[bytes], stack.enter_context(gzip.open(packed)))
            elif self.packing == "zip":
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(packed)).open(self.member))
            while chunk := stream.read(size):
                if self.packing and stream.tell() > max(MAX_EXPANSION * packed.tell(), FREE_EXPANSION_BYTES):
                    raise InputError(f"it unpacks to more than {MAX_EXPANSION} times its size; unpack it first")
                yield chunk

    def lines(self, size: int) -> Iterator[bytes]:
        """Yield blocks of about `size` bytes. Only the last can lack a line end."""
        rest = b""
        for chunk in self._utf8(size):
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
            if end:
                yield self._without_zeros(b"".join([rest, memoryview(chunk)[:end]]))
                rest = b""
            rest += chunk[end:]
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(f"a line is longer than {MAX_LINE_BYTES >> 20} MB; export fewer columns")
        rest = self._without_zeros(rest.removesuffix(b"\x1a"))  # DOS programs end a file with this byte
        if rest:
            yield rest

    def _without_zeros(self, block: bytes) -> bytes:
        """A power cut leaves zero bytes between a logger's rows, and fixed-width exports pad cells with them."""
        if b"\0" not in block:
            return block
        block = re.sub(rb'(?<![^\r\n])\0++|(?<!\0)\0++(?=[\t;|,"\r\n])', b"", block)
        if b"\0" in block:
            raise InputError("it holds zero bytes within a line, so it is damaged or no table; export it again")
        self.notes[:] = ["zero bytes are left out; if a power cut left them, rows may be missing there"]
        return block

    def _utf8(self, size: int) -> Iterator[bytes]:
        decoder = None
        try:
            for number, chunk in enumerate(self.chunks(size)):
                if decoder is None and (self.options.encoding or not chunk.isascii() or b"\0" in self.start[:2]):
                    self.encoding = self.encoding or _detect(chunk)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                if decoder:
                    chunk = unicodedata.normalize("NFC", decoder.decode(chunk)).encode()  # macOS splits accents off
                yield chunk.removeprefix(codecs.BOM_UTF8) if number == 0 else chunk
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError:
            raise InputError(f"it is not {self.encoding} text to its end; set encoding, or export it again") from None


def _detect(chunk: bytes) -> str:
    import chardet

    # Rows of digits would drown a table's few words, and chardet wants to see each accent often.
    is_wide = b"\0" in chunk[:4]
    words = chunk if is_wide else b"".join([line for line in chunk.splitlines(True) if not line.isascii()][:100]) * 20
    choices: dict[str, Any] = {} if chardet.__version__.startswith("6.") else {"include_encodings": _ENCODINGS}
    return codecs.lookup(chardet.detect(words, **choices)["encoding"] or "cp1252").name


def _member(archive: zipfile.ZipFile, wanted: str | None) -> str:
    files = [name for name in archive.namelist() if name[-1:] != "/" and not PurePosixPath(name).name.startswith(".")]
    if len(files) == 1:
        return files[0]
    if wanted is None or not files:
        raise InputError(f"the zip holds {len(files)} files, not one; set sheet to one of {files[:10]}")
    if wanted not in files:
        raise InputError(f"sheet: {unknown_name('file', wanted, files)}")
    return wanted
