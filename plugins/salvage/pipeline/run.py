"""A prepare attempt, as its stages and its report read it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.arrays import from_numpy
from salvage.core.keys import RowKey, key_text
from salvage.core.mask import Mask, unpack
from salvage.core.parts import IngestedTable, Span
from salvage.core.records import Record
from salvage.core.storage import Location, digest
from salvage.core.tables import Column, numbers, with_nulls
from salvage.core.time import timeline
from salvage.dataset import Dataset
from salvage.guard.suite import Suite
from salvage.ingest import Ingested
from salvage.profile.association import Panel
from salvage.profile.bias import Bias, bias_of
from salvage.profile.mechanism import Mechanism, mechanism_of
from salvage.profile.outages import TimeAxis
from salvage.profile.saved_scans import MASK, load_sample
from salvage.profile.summary import Profile
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.plan import Plan
from salvage.store.publishing import Outcome
from salvage.store.subsets import held_out_flags
from salvage.store.tables import load_mask, load_table
from salvage.training.split import validation_time


class Previous(Record):
    """The run that was the newest when the attempt began. A backfill has none."""

    stored_as = "previous"

    key: str | None


@dataclass(frozen=True)
class Sample:
    """Random rows of the table in time order, one group after another."""

    rows: NDArray[np.int64]
    table: pa.Table
    time: Column | None


@dataclass(frozen=True)
class Ahead:
    """Work that was done for a stage before it began."""

    result: Any
    seconds: float


@dataclass(frozen=True)
class Run:
    """Each property raises `InputError` until its stage has run. Make a new Run to see what a later stage saved."""

    attempt: Attempt
    ahead: dict[str, Ahead] = field(default_factory=dict, compare=False, repr=False)
    """By the name of the stage."""

    @property
    def root(self) -> Location:
        return self.attempt.root

    @cached_property
    def dataset(self) -> Dataset:
        """The settings, with the roles that ingest found, such as the time column of a WinCC log."""
        ingested = self.attempt.find(Ingested)
        return ingested.with_roles(self.attempt.dataset) if ingested else self.attempt.dataset

    def file(self, name: str) -> Location:
        return self.attempt.folder / name

    @cached_property
    def ingested(self) -> Ingested:
        return self.attempt.load(Ingested)

    @cached_property
    def table(self) -> IngestedTable:
        return IngestedTable(self.root, self.ingested.table)

    @cached_property
    def shards(self) -> list[list[Span]]:
        return self.table.shards(self.dataset.cells_per_task)

    @cached_property
    def key(self) -> str:
        """The same for the same rows, settings and suites."""
        suites = [self.attempt.load(Suite, scope).model_dump_json() for scope in ("source", "subsets")]
        return digest(" ".join([self.table.stored.fingerprint, self.dataset.result_settings(), *suites]))[:20]

    def published(self) -> Manifest | None:
        """The run with this key, whichever attempt published it."""
        outcome = self.attempt.find(Outcome)
        return Manifest.find(Manifest.location(self.root, outcome.key if outcome else self.key))

    @cached_property
    def previous_manifest(self) -> Manifest | None:
        key = self.attempt.load(Previous).key
        return Manifest.find(Manifest.location(self.root, key)) if key else None

    @cached_property
    def previous(self) -> tuple[Manifest, Profile] | None:
        manifest = self.previous_manifest
        profile = manifest and Attempt(self.root, manifest.attempt).find(Profile)
        return (manifest, profile) if manifest and profile else None

    @cached_property
    def features(self) -> list[str]:
        roles = set(self.dataset.role_columns)
        return [name for name in self.table.schema.names if name not in roles]

    @cached_property
    def roles(self) -> pa.Table:
        """The time, id, group and target of every row, with real nulls in the last two."""
        dataset = self.dataset
        named = [*dataset.time, *filter(None, [dataset.id, dataset.group, dataset.target])]
        table = self.table.read(list(dict.fromkeys(named))) if named else pa.table({})
        for name in filter(None, [dataset.group, dataset.target]):
            table = table.set_column(table.column_names.index(name), name, with_nulls(table[name]))
        return table

    @cached_property
    def time(self) -> Column | None:
        """The time role or, without one, a column of timestamps that the rows are sorted by."""
        names = validation_time(self.table, self.dataset.time)
        if not names:
            return None
        return timeline(self.roles if self.dataset.time else self.table.read(names), names)

    @cached_property
    def axis(self) -> TimeAxis:
        """The rows in time order, one machine after another."""
        names = self.ingested.row_key.machine or RowKey.of(self.dataset).machine  # format 1 records no key
        if not names:
            return TimeAxis.of(self.table.rows, self.time, None)
        cells = map(key_text, self.table.read(names).columns)
        return TimeAxis.of(
            self.table.rows, self.time, pc.binary_join_element_wise(*cells, " / ", null_handling="replace")
        )

    @cached_property
    def profile(self) -> Profile:
        return self.attempt.load(Profile)

    def mask(self, names: list[str] | None = None) -> Mask:
        return load_mask(self.file(MASK), names)

    @cached_property
    def confidence(self) -> NDArray[np.float64]:
        """Of each row, over the features that have any value."""
        live = len(self.features) - len(self.profile.dead)
        return numbers(load_table(self.file("observed.arrow"))[0]) * 100.0 / max(1, live)

    @cached_property
    def sample(self) -> Sample:
        rows, table = load_sample(self.attempt.folder, self.table.rows)
        if self.axis.order is not None:
            in_order = self.axis.order[np.isin(self.axis.order, rows, kind="table")]
            in_order = np.append(in_order, np.setdiff1d(rows, in_order))  # rows without a time
            table = table.take(np.searchsorted(rows, in_order))
            rows = in_order
        return Sample(rows, table, None if self.time is None else self.time.take(from_numpy(rows, pa.int64())))

    @cached_property
    def plan(self) -> Plan:
        return self.attempt.load(Plan)

    def kept(self, rank: int) -> NDArray[np.bool_]:
        """The rows of a planned sub-set."""
        return unpack(load_mask(self.file("kept.arrow"), [str(rank)]).bits[0], self.table.rows)

    @cached_property
    def training_target(self) -> Column | None:
        """The target, null in the held-out rows. Nothing here may read it in any other form."""
        if self.dataset.target is None or self.plan.held_out is None:
            return None
        is_held_out = held_out_flags(self.root, self.plan.held_out, self.table.rows)
        return pc.if_else(is_held_out, None, self.roles[self.dataset.target])

    def bias(self, rank: int) -> Bias:
        """How the rows that a sub-set keeps differ from those it drops."""
        return bias_of(self._panel, self.kept(rank)[self.sample.rows])

    @cached_property
    def mechanism(self) -> Mechanism:
        """Why data is missing."""
        return mechanism_of(self._panel)

    @cached_property
    def _panel(self) -> Panel:
        sample = self.sample
        if not self.attempt.find(Plan) or self.training_target is None:
            return Panel(sample.table, self.features, sample.time)
        return Panel(sample.table, self.features, sample.time, self.training_target.take(sample.rows), self.plan.task)
