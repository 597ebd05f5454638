"""Small delimited files with one header, typed as one table. Any sign that one would read otherwise alone refuses all.

Every line must give a row and, as the caller checks, every row a time. That rules out stray units, totals and tables.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from salvage.errors import InputError
from salvage.ingest.read import delimited, zones
from salvage.ingest.read.convert import Converter
from salvage.ingest.read.shapes import DATE, NUMBER, SHOWN_BY, Trait, row_shapes, shape_of, traits
from salvage.ingest.read.splitting import Splitter
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

MOST_BYTES = 32 << 20
"""Unpacked, of all the files."""
_VALUE = NUMBER | DATE | Trait.CLOCK | Trait.BOOLEAN


def convert(first: Content, others: Iterable[bytes], options: Reading) -> tuple[pa.Table, Converter, list[int]]:
    """The table, how it was made, and the rows of each file."""
    data, source = delimited.find(first.lines, options)
    text, unnoted = first.text(), replace(data, splitter=replace(data.splitter, how=[]))
    has_footer = data.without_footer(text[data.skip :]) != text[data.skip :]
    titles, names, below = text[: data.skip].partition(data.header or b"\0")
    _require(names)
    # Equal names prove an equal encoding, unless they are plain ASCII.
    encoding = first.encoding if b"\0" in first.start or not names.isascii() else options.encoding
    bodies, room = [], MOST_BYTES
    for content in chain([first], (Content.of_bytes(other, options, encoding) for other in others)):
        room -= len(text := content.text())
        _require(room > 0 and text.startswith(names + below, len(titles)))
        _require(not titles or shape_of(text[: len(titles)].decode(errors="replace")) == shape_of(titles.decode()))
        body = text[data.skip :]
        if has_footer or not body.endswith((b"\n", b"\r")):
            body = unnoted.without_footer(body)
        _require(body.strip())
        bodies.append(body.rstrip(b"\r\n"))
    block = b"\n".join([*bodies, b""])
    _require(not data.ends_in_quotes(block))
    splitter = replace(data.splitter, loose=data.splitter.loose or f'{source.delimiter} "'.encode() in block)
    converter = Converter(replace(source, blocks=lambda: [partial(splitter.split, block)]), options)
    [table], rows = converter.tables(), [len(body.splitlines()) for body in bodies]
    _require(converter.settled and len(table) == sum(rows) and _has_steady_types(converter))
    _require(not options.timezone or not zones.any_repeated(table, options.timezone))  # told by each file's own order
    has_commas = any(seen.some & Trait.HAS_COMMA for seen in converter.evidence.values())
    if options.decimal is None and (has_commas or source.delimiter != ","):
        _require(all(_shows_its_mark(body, splitter) for body in bodies))
    return table, converter, rows


def _require(condition: object) -> None:
    if not condition:
        raise InputError("the files differ")


def _has_steady_types(converter: Converter) -> bool:
    """Whether no file can have made another's values text, or have lent it another mark or order than it shows."""
    proved, columns = converter.conventions.proved, converter.evidence.values()
    mixed = (s.some & Trait.CODE or (s.some & _VALUE and not s.every & _VALUE) for s in columns)
    return proved & NUMBER != NUMBER and proved & DATE != DATE and not any(mixed)


def _shows_its_mark(body: bytes, splitter: Splitter) -> bool:
    """Whether a file proves its decimal mark by itself, or has no number that needs it."""
    needed = False
    for row in splitter.rows(body):
        for found in map(traits, set(row_shapes(row))):
            if found & SHOWN_BY.get(found & NUMBER, 0):
                return True
            needed = needed or bool(found & NUMBER and found & (Trait.HAS_POINT | Trait.HAS_COMMA))
    return not needed
