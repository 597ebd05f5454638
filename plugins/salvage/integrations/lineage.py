"""The inputs and outputs of each step, as OpenLineage datasets.

Names follow OpenLineage's conventions, and stay the same from run to run, so that the steps join into one graph.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from glob import has_magic
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import (
    dataset_version_dataset,
    input_statistics_input_dataset,
    output_statistics_output_dataset,
    schema_dataset,
)

from salvage.core.parts import IngestedTable
from salvage.core.records import StoredFile
from salvage.core.storage import Connections
from salvage.ingest import Ingested
from salvage.integrations.export import open_database
from salvage.pipeline.run import Run
from salvage.pipeline.score import unlabelled
from salvage.settings.source import Feed
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.scoring_records import Batch
from salvage.store.training_records import ModelCard

Datasets = tuple[list[InputDataset], list[OutputDataset]]
Columns = dict[str, str]
"""The type of each column, by name."""


@dataclass(frozen=True)
class Lineage:
    """Each public method returns the inputs and the outputs of one step of the attempt."""

    attempt: Attempt
    connections: Connections
    tables_of_query: Callable[[str, str], list[InputDataset]]

    def ingest(self) -> Datasets:
        dataset = self.attempt.dataset
        table = Run(self.attempt).table
        feeds = [feed for feed in (dataset.labels, *dataset.join) if feed]
        others = [source for feed in feeds for source in self._sources(feed)]
        output = self._output("parts", table.stored.fingerprint, _columns(table.schema), table.rows)
        return [*self._main_source(dataset), *others], [output]

    def publish(self) -> Datasets:
        run = Run(self.attempt)
        manifest = run.published()
        if manifest is None:
            return [], []
        subsets = [
            self._output(f"subsets/{subset.rank}", manifest.key, self._columns_of(subset.files[0]), subset.rows)
            for subset in manifest.subsets
        ]
        return [self._input("parts", run.table.stored.fingerprint, run.table.rows)], subsets

    def train(self) -> Datasets:
        card = self.attempt.find(ModelCard)
        if card is None:
            return [], []
        manifest = Manifest.of_run(self.attempt.root, card.run)
        inputs = [self._input(f"subsets/{subset.rank}", manifest.key, subset.rows) for subset in manifest.subsets]
        inputs.append(self._input("parts", manifest.source.fingerprint, manifest.source.rows))
        return inputs, [self._output("models", card.id, dict(card.features))]

    def score(self) -> Datasets:
        batch = self.attempt.find(Batch)
        if batch is None:
            return [], []
        inputs = [*self._main_source(unlabelled(self.attempt.dataset)), self._input("models", batch.model)]
        return inputs, [self._output("scores", str(batch.number), self._columns_of(batch.files[0]), batch.rows)]

    def export(self) -> Datasets:
        settings = self.attempt.dataset.export.scores
        batch = self.attempt.find(Batch)
        if settings is None or batch is None:
            return [], []
        schema, _, table = settings.table.rpartition(".")
        with open_database(settings, self.connections) as engine:
            inspector = sa.inspect(engine)
            columns = {column["name"]: str(column["type"]) for column in inspector.get_columns(table, schema or None)}
            namespace, name = _table_name(engine.url, schema or inspector.default_schema_name, table)
        output = _output(namespace, name, str(batch.number), columns, batch.rows)
        return [self._input("scores", str(batch.number), batch.rows)], [output]

    def _main_source(self, feed: Feed) -> list[InputDataset]:
        sources = self._sources(feed)
        if feed.source:
            ingested = self.attempt.load(Ingested)
            rows = sum(file.rows for file in ingested.files)
            sources[0].facets = {"schema": _schema(_columns(IngestedTable(self.attempt.root, ingested.table).schema))}
            sources[0].inputFacets = _input_rows(rows)
        return sources

    def _sources(self, feed: Feed) -> list[InputDataset]:
        if feed.source is None:
            return self.tables_of_query(str(feed.query), str(feed.conn_id))
        folder = feed.source
        while has_magic(folder):
            folder = posixpath.dirname(folder)
        return [InputDataset(*_file_name(folder))]

    def _address(self, name: str) -> tuple[str, str]:
        output = self.attempt.dataset.output or str(self.attempt.root)
        return _file_name(f"{output.rstrip('/')}/{name}")

    def _input(self, name: str, version: str, rows: int | None = None) -> InputDataset:
        facets = {"version": dataset_version_dataset.DatasetVersionDatasetFacet(version)}
        return InputDataset(*self._address(name), facets=dict(facets), inputFacets=_input_rows(rows))

    def _output(self, name: str, version: str, columns: Columns, rows: int | None = None) -> OutputDataset:
        return _output(*self._address(name), version, columns, rows)

    def _columns_of(self, file: StoredFile) -> Columns:
        with (self.attempt.root / file.path).open() as content:
            return _columns(pq.read_schema(content))


def _output(namespace: str, name: str, version: str, columns: Columns, rows: int | None) -> OutputDataset:
    output = OutputDataset(namespace, name)
    output.facets = {"schema": _schema(columns), "version": dataset_version_dataset.DatasetVersionDatasetFacet(version)}
    if rows is not None:
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(rowCount=rows)
        output.outputFacets = {"outputStatistics": statistics}
    return output


def _input_rows(rows: int | None) -> dict:
    if rows is None:
        return {}
    return {"inputStatistics": input_statistics_input_dataset.InputStatisticsInputDatasetFacet(rowCount=rows)}


def _columns(schema: pa.Schema) -> Columns:
    return {field.name: str(field.type) for field in schema}


def _schema(columns: Columns) -> schema_dataset.SchemaDatasetFacet:
    fields = [schema_dataset.SchemaDatasetFacetFields(name, kind) for name, kind in columns.items()]
    return schema_dataset.SchemaDatasetFacet(fields)


def _file_name(address: str) -> tuple[str, str]:
    """Return the namespace and the name: `file` and the path, or such as `s3://bucket` and the key."""
    scheme, separator, rest = address.partition("://")
    if not separator or scheme == "file":
        return "file", (rest or address).rstrip("/")
    store, _, key = rest.partition("/")
    return f"{scheme}://{store}", key.rstrip("/") or "/"


def _table_name(url: sa.engine.URL, schema: str | None, table: str) -> tuple[str, str]:
    backend = url.get_backend_name()
    if backend == "postgresql":
        return f"postgres://{url.host}:{url.port or 5432}", f"{url.database}.{schema}.{table}"
    server = urlsplit(url.render_as_string()).netloc.rpartition("@")[2] or url.database
    return f"{backend}://{server}", f"{schema}.{table}" if schema else table
