"""Small files are parsed in batches and their parts joined in bundles, since each file and part has a fixed cost.

Both end where a hash of the content says so, not at a position. So a new file changes one batch, and a moving window
only the first and last bundle.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from salvage.core.storage import Location, digest
from salvage.ingest.cache.describe import describe
from salvage.ingest.cache.parts import Cache, Part, write_tables
from salvage.ingest.cache.schema import types_of
from salvage.ingest.discover.fingerprints import Version

FEW = 200
USUAL_RUN = 128
SMALL_BYTES = 1 << 18
BATCH_BYTES = 1 << 21
SMALL_CELLS = 50_000

T = TypeVar("T")


def batches(versions: Sequence[Version]) -> list[list[Version]]:
    def share(version: Version) -> float:
        small = len(versions) > FEW and version.file.size < SMALL_BYTES and not version.file.partition
        return version.file.size / BATCH_BYTES if small else 1

    return list(_runs(versions, share, lambda version: version.fingerprint))


def bundle(cache: Cache, schema: pa.Schema, parts: Sequence[Part], time: list[str]) -> list[Part]:
    """Parts that are each a file of their own."""
    if len(parts) <= FEW and all(part.first_row is None for part in parts):
        return list(parts)

    def share(part: Part) -> float:
        return part.file.rows * len(types_of(part)) > SMALL_CELLS

    # By times where there are any, which are the same whether or not a file was parsed in a batch.
    runs = _runs(parts, share, lambda part: part.file.checksum if part.start is None else digest(str(part.start)))
    return [run[0] if len(run) == 1 and run[0].first_row is None else _join(cache, schema, run, time) for run in runs]


def _runs(items: Sequence[T], share: Callable[[T], float], checksum: Callable[[T], str]) -> Iterator[list[T]]:
    """`share` is how much of a run an item fills. One that fills it all stands alone."""
    run: list[T] = []
    for item in items:
        filled = max(share(item), 1 / USUAL_RUN)
        if run and (int(checksum(item)[:8], 16) / 16**8 < filled or len(run) == 8 * USUAL_RUN or share(run[0]) >= 1):
            yield run
            run = []
        run.append(item)
    if run:
        yield run


def _join(cache: Cache, whole: pa.Schema, parts: list[Part], time: list[str]) -> Part:
    names = {name for part in parts for name in types_of(part)}
    schema = pa.schema([field for field in whole if field.name in names])

    def write(file: Location) -> Part:
        write_tables(file, schema, (batch for _, batch in cache.table(schema, parts).batches()))
        return describe(cache, file, time)

    return cache.get(cache.key([part.file.checksum for part in parts], time, schema.serialize().hex()), write)
