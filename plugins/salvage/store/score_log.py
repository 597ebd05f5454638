"""Published batches of scores, and the watermark that says which rows they cover."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from salvage.core.keys import Keys
from salvage.core.records import StoredFile
from salvage.core.storage import Connections, Location
from salvage.errors import InputError
from salvage.store.keys import load_keys, save_keys
from salvage.store.ledger import Ledger
from salvage.store.publishing import require_intact
from salvage.store.scoring_records import Batch
from salvage.store.subsets import read_files, to_pandas

if TYPE_CHECKING:
    import pandas as pd

_WATERMARK = "scores/watermark"


def ledger(root: Location) -> Ledger[Batch]:
    return Ledger(root / "scores/batches", Batch)


def published(root: Location) -> list[Batch]:
    """Oldest first."""
    return ledger(root).entries()


def stored_files(root: Location) -> list[StoredFile]:
    batches = published(root)
    return [file for batch in batches for file in batch.files] + (batches[-1].watermark if batches else [])


def scored_keys(root: Location) -> tuple[int, Keys]:
    """The number of the last batch, and the keys of all rows scored up to it."""
    while True:
        number = ledger(root).last()
        with unless_overtaken(root, number):
            return number, load_keys(root, _watermark(root, number))


def raise_watermark(root: Location, after: int, keys: Keys) -> list[StoredFile]:
    """Each file stays over twice as long as the next, so they are few, and a small batch rewrites little."""
    files = _watermark(root, after)
    while files and files[-1].rows <= 2 * len(keys):
        keys = np.concatenate([load_keys(root, [files.pop()]), keys])
    added = save_keys(root, root / _WATERMARK, keys, f"{after + 1:08}")
    (root / added.path).sync()
    (root / _WATERMARK).sync()
    return [*files, added]


def trim_watermark(root: Location) -> None:
    """Remove the files that no batch can name again. One numbered past the last batch may be about to be named."""
    last = ledger(root).last()
    named = {file.path for file in _watermark(root, last)}
    for file in (root / _WATERMARK).children():
        number = file.name.partition("-")[0]
        if number.isdecimal() and int(number) <= last and file.relative_to(root) not in named:
            ledger(root).folder.sync()  # or a power cut could undo the batch that replaced it
            file.remove()


@contextmanager
def unless_overtaken(root: Location, number: int) -> Iterator[None]:
    """Give up work on this batch's watermark if it fails once a later batch exists, which may have trimmed it."""
    try:
        yield
    except (InputError, OSError):
        if ledger(root).last() == number:
            raise


def _watermark(root: Location, number: int) -> list[StoredFile]:
    return ledger(root).read(number).watermark if number else []


def load_scores(out_dir: str | os.PathLike[str] | Location, after: int = 0) -> "pd.DataFrame":
    """The scores of all published batches past this number, checked against their checksums."""
    root = out_dir if isinstance(out_dir, Location) else Connections().locate(out_dir)
    if not (batches := ledger(root).entries(after)):
        raise InputError(f"{root} holds no published scores" + (f" after batch {after}" if after else ""))
    require_intact(root, [file for batch in batches for file in batch.files])
    tables = [read_files(root, b.files).append_column("_batch", pa.repeat(b.number, b.rows)) for b in batches]
    return to_pandas(pa.concat_tables(tables, promote_options="permissive"))
