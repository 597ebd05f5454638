"""Splitting the rows of many small files without starting the CSV reader for each."""

import codecs
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa

from salvage.ingest.read.delimited import MAX_CELL_BYTES, TextBlock, without_blank_rows
from salvage.ingest.read.raw_table import Block, PlainColumns


def split_together(jobs: Sequence[tuple[Block, PlainColumns]]) -> dict[int, pa.Table]:
    """Split small blocks of one layout in one call, since Arrow's reader starts a thread each time.

    Return their tables by place. Blocks are left out unless each of their lines is one row that fits `plain`.
    """
    alike: dict[tuple[object, PlainColumns], dict[int, TextBlock]] = defaultdict(dict)
    for place, (block, plain) in enumerate(jobs):
        if isinstance(block, TextBlock) and plain.floats and not block.text.is_padded and _is_plain(block.content):
            alike[block.text.layout, plain][place] = block
    tables = {}
    for (_, plain), blocks in alike.items():
        contents = [block.content for block in blocks.values()]
        lengths = [content.count(b"\n") for content in contents]
        table = next(iter(blocks.values())).text.parse(b"".join(contents), plain)
        if table is not None and len(without_blank_rows(table)) == sum(lengths):
            [rows] = table.combine_chunks().to_batches()
            # Each is copied, so that no byte of another file is stored with it.
            for place, own in zip(blocks, map(rows.slice, accumulate(lengths, initial=0), lengths), strict=True):
                tables[place] = pa.Table.from_batches([pa.concat_batches([own])])
    return tables


def _is_plain(content: bytes) -> bool:
    """Tell whether a block is small, reads the same after another, and has at most one row for each line feed."""
    is_whole = content.endswith(b"\n") and not content.startswith(codecs.BOM_UTF8)
    return len(content) <= MAX_CELL_BYTES and is_whole and content.count(b"\r") == content.count(b"\r\n")
