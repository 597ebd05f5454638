"""Delta and Iceberg tables, read at their current snapshot through their own libraries.

Their folders keep deleted and outdated rows, so their files must never be read one by one. A table is listed as its
newest metadata file, whose content names the snapshot.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.storage import Location
from salvage.core.tables import without_views
from salvage.errors import InputError

if TYPE_CHECKING:
    from salvage.ingest.discover.listing import Listed

METADATA_FOLDERS = ("_delta_log", "metadata", ".hoodie", "_versions", "snapshot")
_METADATA = re.compile(
    r"(?P<root>(?:.*/)?)(?:_delta_log/(?P<delta>\d{20})\.json|metadata/v?(?P<iceberg>\d+)[^/]*\.metadata\.json"
    r"|\.hoodie/(?P<Hudi>hoodie\.properties)|_versions/(?P<Lance>\d+)\.manifest|snapshot/snapshot-(?P<Paimon>\d+))"
)


def find_tables(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return, by the folder of each table among these files, its format and its newest metadata file."""
    found: dict[str, list[tuple[int, str, str]]] = {}
    for match in filter(None, map(_METADATA.fullmatch, (name for name in names if "/" in name))):
        kind = str(match.lastgroup)
        version = int(match[kind]) if match[kind].isdigit() else 0
        found.setdefault(match["root"], []).append((version, kind, match[0]))
    tables = {}
    for root, versions in found.items():
        # Delta can write Iceberg metadata beside its own, which then lags behind.
        versions = sorted([version for version in versions if version[1] == "delta"] or versions)
        number, kind, name = versions[-1]
        if kind not in ("delta", "iceberg"):
            raise InputError(f"{root or 'the source'} is a {kind} table, which cannot be read; export it as Parquet")
        if len(versions) > 1 and versions[-2][0] == number:
            raise InputError(f"the Iceberg table has two versions {number}; set source to the current metadata file")
        tables[root] = kind, name
    return tables


def save_snapshot(file: "Listed", scratch: Location) -> Location:
    """Write the table's live rows to a Parquet file in the local folder `scratch`, and return that file."""
    result = scratch / "snapshot.parquet"
    try:
        batches = _delta(file.location, scratch) if file.table_format == "delta" else _iceberg(file.location)
        schema = pa.schema(field.with_type(without_views(field.type)) for field in batches.schema)
        with pq.ParquetWriter(result.path, schema) as writer:
            for batch in batches:
                writer.write_batch(batch.cast(schema))
    except ImportError:
        extra = f"pip install 'airflow-provider-salvage[{file.table_format}]'"
        raise InputError(
            f"it is a table in {file.table_format.title()} format, which needs an extra: {extra}"
        ) from None
    except (InputError, MemoryError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # the libraries have no common class of errors
        if isinstance(error, OSError) and not file.location.is_local:
            raise
        why = str(error).partition("\n")[0][:200]
        raise InputError(
            f"the {file.table_format.title()} table cannot be read ({why}); export it as Parquet"
        ) from None
    return result


def _delta(commit: Location, scratch: Location) -> pa.RecordBatchReader:
    from deltalake import DeltaTable, QueryBuilder

    root = commit.parent.parent
    if not root.is_local:  # deltalake cannot use the connection's filesystem
        root.fs.get(root.path, (scratch / "table").path, recursive=True)
        root = scratch / "table"
    table = DeltaTable(root.path, version=int(commit.name.removesuffix(".json")))
    # Unlike its Arrow dataset, the query engine applies deletion vectors and column mapping.
    return pa.RecordBatchReader.from_stream(
        QueryBuilder().register("snapshot", table).execute("SELECT * FROM snapshot")
    )


def _iceberg(metadata_file: Location) -> pa.RecordBatchReader:
    from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan

    root = metadata_file.parent.parent
    metadata = FromInputFile.table_metadata(FsspecInputFile(metadata_file.path, root.fs))
    home = metadata.location.rstrip("/") + "/"

    class Files(FsspecFileIO):
        """Opens the table's files through the source's connection, also after the folder has been moved."""

        def new_input(self, location: str) -> Any:
            if not location.startswith(home):
                raise InputError(f"the Iceberg table keeps {location} outside its folder; export it as Parquet")
            return FsspecInputFile((root / location.removeprefix(home)).path, root.fs)

    return DataScan(metadata, Files({})).to_arrow_batch_reader()
