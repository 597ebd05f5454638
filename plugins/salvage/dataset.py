"""The validated description of one source."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Self
from zlib import crc32

import yaml
from pydantic import BeforeValidator, Field, model_validator

from salvage.errors import InputError
from salvage.settings.base import Duration
from salvage.settings.estimators import allow_estimator
from salvage.settings.export import Export
from salvage.settings.guards import Guards
from salvage.settings.imputation import Imputation
from salvage.settings.scoring import Scoring
from salvage.settings.search import SearchSettings
from salvage.settings.source import Feed, Source
from salvage.settings.training import Training

MAX_YAML_BYTES = 4_000_000
MAX_YAML_VALUES = 1_000_000
# These say where and when the work is done, and change no result.
_OPERATIONAL = {
    "output",
    "output_conn_id",
    "schedule",
    "settle",
    "max_age",
    "retention",
    "cells_per_task",
    "scoring",
    "export",
}


class Dataset(Source, SearchSettings):
    """All that is particular to one source. Only `source` is required.

    Example:
        >>> mill = salvage.Dataset(name="mill", source="mill/*.csv", time="Time", target="Defect", window="90d")
        >>> mill.window.days
        90
    """

    name: str = Field(default="dataset", pattern=r"^\w[\w.-]{0,63}$")
    """Names the asset, the metrics and the default output folder.

    The default is the YAML file's name, the DAG's id, or else one made from the source.
    """
    output: Annotated[str | None, BeforeValidator(lambda path: path and Feed(source=path).source)] = None
    """The folder for runs, models and scores, local or remote. It belongs to this Dataset alone."""
    output_conn_id: str | None = None
    """The Airflow connection of a remote `output`."""
    schedule: str | None = None
    """When to look for new data, in place of every five minutes: a cron expression, or `@continuous`.

    A continuous watcher looks, and so alerts, only when data arrives or `max_age` passes.
    """
    max_age: Duration | None = None
    """How long the source may go without new data before that is an open problem."""
    retention: Duration | None = None
    """How long runs and attempts are kept. Without it, they are kept for ever."""
    cells_per_task: int = Field(default=1_000_000_000, ge=1)
    """A table of more cells, or more bytes of new files, is spread over mapped tasks."""
    informative: bool = True
    """Whether to also publish the sub-set that says most about the target, unless it is a near-copy."""
    guards: Guards = Guards()
    """The thresholds of the checks, and your own suites."""
    training: Training = Training()
    """How models are trained, judged and promoted."""
    imputation: Imputation = Imputation()
    """How gaps are filled in scoring, by `ImputeOperator`, and for the baseline that trains on filled rows."""
    scoring: Scoring = Scoring()
    """Which rows are scored, and which are flagged for review."""
    export: Export = Export()
    """Where copies of the results go: a database table, MLflow, a Great Expectations project."""

    if TYPE_CHECKING:  # settings are converted, so that `time` may be one name and `window` text

        def __init__(self, **settings: Any) -> None: ...

    @model_validator(mode="after")
    def _name_the_unnamed(self) -> Self:
        # It stays out of `model_fields_set`, by which Airflow knows to name the Dataset after its DAG instead.
        if "name" not in self.model_fields_set:
            vars(self)["name"] = _default_name(self)
        return self

    @model_validator(mode="after")
    def _output_is_apart(self) -> Self:
        # Ingest would refuse it too, but only after the attempt's files were written among the data.
        if self.source and self.output and self.source.partition("/*")[0].rstrip("/") == self.output.rstrip("/"):
            raise ValueError(f"{self.output} is the source's own folder; write the output somewhere else")
        return self

    @property
    def class_rows(self) -> int:
        """The rows that a sub-set keeps of each target class."""
        return 1 if self.min_class_rows is None else self.min_class_rows

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> Self:
        """Load a file. Its name is the default `name`, and relative paths in it start from its folder."""
        file = Path(path).absolute()
        name = re.sub(r"[^\w.-]+", "_", file.stem)
        try:
            if file.stat().st_size > MAX_YAML_BYTES:
                raise InputError(f"a Dataset file may have {MAX_YAML_BYTES:,} bytes; is this a data file?")
            dataset = cls.parse({"name": name} | settings_from_yaml(file.read_bytes())).rooted(file.parent)
        except FileNotFoundError:
            raise InputError(f"{file} does not exist") from None
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        allow_estimator(dataset.training.estimator)
        return dataset

    @classmethod
    def of(cls, given: "Dataset | Mapping[str, Any] | str | os.PathLike[str]") -> "Dataset":
        """Take what a user gave: a Dataset, its settings, the path of its YAML file, or the path of its data.

        Its estimator may then be imported. Stored settings go through `parse`, which allows nothing.
        """
        if isinstance(given, Dataset | Mapping):
            dataset = cls.parse(given)
            allow_estimator(dataset.training.estimator)
            return dataset
        is_yaml = os.fspath(given).lower().endswith((".yaml", ".yml"))
        return cls.from_yaml(given) if is_yaml else cls.parse({"source": given})

    def rooted(self, folder: Path) -> Self:
        """A copy whose relative local paths start from `folder`, so that they mean the same in any process."""

        def root(path: Any) -> Any:
            is_relative = path and "://" not in path and not path.startswith(("{{", "~"))
            return os.path.normpath(folder / path) if is_relative else path

        settings = self.model_dump(exclude_defaults=True)
        guards = settings.get("guards", {})
        feeds = [settings, settings.get("labels", {}), settings.get("scoring", {}), *settings.get("join", [])]
        places = [(feed, "source") for feed in feeds] + [(settings, "output"), (guards, "folder")]
        places.append((settings.get("export", {}), "great_expectations"))
        for section, key in places:
            if key in section:
                section[key] = root(section[key])
        for files in guards.get("suites", {}).values():
            files[:] = map(root, files)
        return self.parse(settings)

    def result_settings(self) -> str:
        """The settings on which a run's result depends. Defaults are left out, so that a new setting moves no key."""
        # A run's key has the content of the suites. Their folder moves with each commit of a Git DAG bundle.
        excluded: dict[str, Any] = dict.fromkeys(_OPERATIONAL, True) | {"guards": {"folder"}}
        return self.model_dump_json(exclude_defaults=True, exclude=excluded)


def _default_name(dataset: Dataset) -> str:
    """Return a readable name that differs between Datasets of other rows or another target."""
    source = dataset.source or ""
    place = source if "://" in source or not source else os.path.abspath(source)
    conditions = dataset.model_dump(mode="json", include={"filter"}, exclude_defaults=True)
    identity = ascii([place, dataset.conn_id, dataset.query, dataset.target, conditions])
    plain_parts = [part for part in PurePosixPath(source).parts if not has_magic(part)]
    stem = plain_parts[-1].partition(".")[0] if plain_parts else ""
    readable = re.sub(r"\W+", "_", stem).strip("_")[:40] or "dataset"
    return f"{readable}-{crc32(identity.encode()):08x}"


def settings_from_yaml(text: str | bytes) -> dict[str, Any]:
    try:
        _refuse_blow_up(text)
        settings = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from None
    if not isinstance(settings, dict):
        raise InputError("expected settings such as 'source: plant.csv', with a space after the colon")
    return settings


def _refuse_blow_up(text: str | bytes) -> None:
    """Refuse what is small as text but not once loaded: deep nesting, and aliases of aliases."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = values - start
        if len(open_nodes) > 20 or values > MAX_YAML_VALUES:
            raise InputError(f"settings may be 20 levels deep and have {MAX_YAML_VALUES:,} values")


class _Loader(yaml.CSafeLoader):
    """Leaves names as they are written, where YAML 1.1 makes the column `NO` false and the marker `010` eight."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would keep only the last, and silently drop, say, an earlier list of markers.
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        repeated = [key for key, count in keys.items() if count > 1]
        if repeated:
            raise InputError(f"{repeated[0]!r} is given twice; merge the two")
        return super().construct_mapping(node, deep)


for _tag, _pattern in {"null": "~|null|", "bool": "true|false", "int": r"0|-?[1-9]\d*", "merge": "<<"}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
