"""From files as plants export them to the ingested table: typed Parquet parts with real nulls."""

from salvage.ingest.assemble import ingest
from salvage.ingest.cache.parsing import parse_files, unparsed
from salvage.ingest.cache.pruning import prune_parts
from salvage.ingest.discover.fingerprints import look
from salvage.ingest.results import Ingested, Look

__all__ = ["Ingested", "Look", "ingest", "look", "parse_files", "prune_parts", "unparsed"]
