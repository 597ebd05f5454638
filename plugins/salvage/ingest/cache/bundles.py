"""Small parts are joined in bundles, since each part has a fixed cost in every later stage.

A bundle ends where a hash says so, not at a position. So a moving window changes only the first and last bundle.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from salvage.core.storage import digest
from salvage.ingest.cache.parts import Cache, Part
from salvage.ingest.cache.schema import types_of
from salvage.ingest.cache.writing import PartWriter, cached_part

FEW = 200
USUAL_RUN = 128
LONGEST_RUN = 8 * USUAL_RUN
SMALL_CELLS = 50_000


def bundle(cache: Cache, schema: pa.Schema, parts: Sequence[Part], time: list[str]) -> list[Part]:
    """Return the same rows as parts that are each a Parquet file."""
    runs = _runs(parts) if len(parts) > FEW else ([part] for part in parts)
    return [run[0] if len(run) == 1 and not run[0].rows else _join(cache, schema, run, time) for run in runs]


def _runs(parts: Sequence[Part]) -> Iterator[list[Part]]:
    run: list[Part] = []
    follows_large = False
    for part in parts:
        is_large = part.file.rows * len(types_of(part)) > SMALL_CELLS
        is_boundary = int(digest(str(part.start or part.file.checksum))[:8], 16) < 16**8 / USUAL_RUN
        if run and (is_large or follows_large or is_boundary or len(run) == LONGEST_RUN):
            yield run
            run = []
        run.append(part)
        follows_large = is_large
    if run:
        yield run


def _join(cache: Cache, whole: pa.Schema, parts: list[Part], time: list[str]) -> Part:
    names = set().union(*(types_of(part) for part in {part.arrow_schema: part for part in parts}.values()))
    schema = pa.schema([field for field in whole if field.name in names])
    key = cache.key([part.file.checksum for part in parts], time, schema.serialize().hex())
    tables = (batch for _, batch in cache.table(schema, parts).batches())
    return cached_part(cache, key, lambda file: PartWriter(file, schema, time).write(tables))
