"""Comparing a batch's sensors with the training rows, and following their faults from batch to batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import pyarrow as pa

from salvage.core.grammar import parse_numbers
from salvage.core.keys import key_text
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, gather
from salvage.core.tables import Flags, Floats, is_number, named_columns, numbers
from salvage.scoring.model import Model
from salvage.scoring.readings import WINDOW, MachineTimes, Status, Statuses, blank_rows
from salvage.scoring.references import pattern_codes
from salvage.store.safeguards import SensorReference
from salvage.store.scoring_records import (
    MIN_ALERT_RELIANCE,
    Batch,
    FaultKind,
    MachineState,
    SensorFault,
    SensorReport,
    SensorSummary,
)

_MAX_ROWS = 5_000
"""A larger batch is judged by its newest rows."""
_SUMMARIZED_SENSORS = 20
_MAX_MACHINES = 200
_LASTING_SHARE = 0.2
"""A fault that has ended is still reported if it took this share of a machine's new rows."""
_SUDDEN_SHARE = 0.25
"""A level that moves by this share of the usual range at once has not drifted."""
_MIN_PATTERN_ROWS = 10
_LIKE_FACTOR = 4
"""A renamed sensor's spread is within this factor of what it was."""
_KINDS: dict[Status, FaultKind] = {Status.DEAD: "dead", Status.STUCK: "stuck", Status.SHIFTED: "shifted"}


@dataclass(frozen=True)
class NewReadings:
    """The newest rows of a batch, and what the model's check found in them."""

    rows: Rows
    values: Floats
    statuses: Statuses
    series: MachineTimes

    @classmethod
    def read(cls, model: Model, table: IngestedTable, wanted: Flags) -> "NewReadings":
        if wanted.sum() > _MAX_ROWS:
            time = [name for name in model.safeguards.time if name in table.schema.names]
            order = np.flatnonzero(wanted)
            if time:
                times = MachineTimes.of([named_columns(gather(table, time, wanted))], [], time).times
                order = order[np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")]
            wanted = np.isin(np.arange(table.rows), order[-_MAX_ROWS:])
        pieces = []
        for window in model.windows(table, wanted):
            found = model.check(window.columns, window.history)
            own = found.history_rows + np.flatnonzero(window.own)
            arrays = found.values, found.statuses, found.series.machines, found.series.times
            pieces.append([window.rows, *(array[own] for array in arrays)])
        rows, values, statuses, machines, times = map(np.concatenate, zip(*pieces, strict=True))
        return cls(rows, values, statuses, MachineTimes(machines, times))


@dataclass(frozen=True)
class Monitor:
    model: Model
    table: IngestedTable
    new: NewReadings
    absent: list[str]
    known_columns: set[str]
    """Those that the training table had, so that none of them is a renamed sensor."""
    previous: Batch | None

    def _summaries(self) -> list[SensorSummary]:
        found = []
        for position in self.model.checker.watched[:_SUMMARIZED_SENSORS]:
            reference = self.model.safeguards.sensors[position]
            values = self.new.values[:, position]
            is_observed = ~np.isnan(values)
            drift = None
            if reference.mean is not None and reference.deviation and is_observed.any():
                drift = (values[is_observed].mean() - reference.mean) / reference.deviation
            summary = SensorSummary(
                name=reference.name,
                reliance=self.model.fitted.reliance[position],
                missing_share=1 - is_observed.mean(),
                distrusted_share=(self.new.statuses[:, position] >= Status.FAR).mean(),
                drift=drift,
            )
            found.append(summary)
        return found

    def report(self) -> SensorReport:
        """A fault stays open until newer rows of its machine show a trusted reading."""
        report = SensorReport(faults=[], sensors=self._summaries())
        still_open: dict[tuple[str, str], SensorFault] = {}
        if self.previous:
            report.machines = dict(self.previous.machines)
            still_open = {(fault.machine, fault.sensor): fault for fault in self.previous.faults}
        for machine, rows in self._machines():
            before = report.machines.pop(machine, MachineState(time=None, levels={}))
            state = self._state(rows, before)
            report.machines[machine] = state
            # A late file says nothing about the present. Only the last batch counts, so a stray date blocks no other.
            is_late = state.time is not None and before.time is not None and state.time < before.time
            frozen = [fault for (own, _), fault in still_open.items() if own == machine and fault.stuck_at is not None]
            for position in self.model.checker.watched:
                sensor = self.model.features[position]
                earlier = still_open.get((machine, sensor))
                fault, is_open = self._fault(position, machine, rows, earlier, before)
                if fault:
                    report.faults.append(fault)
                if fault and fault.kind == "drifted":
                    reached = [*self._shifted_readings(position, rows), *state.drifted_to.get(sensor, ())]
                    state.drifted_to[sensor] = (min(reached), max(reached))
                if fault and is_open and not is_late:
                    still_open[machine, sensor] = fault
                elif not is_late and self._last_status(position, rows) == Status.TRUSTED:
                    still_open.pop((machine, sensor), None)
            # A later model may have learnt the frozen readings as usual, or may not read the sensor at all.
            for fault in frozen if not is_late else ():
                found = still_open.get((machine, fault.sensor))
                if not self._stays_frozen(fault, rows):
                    if found is fault:
                        del still_open[machine, fault.sensor]
                elif found is None or found.kind in ("shifted", "drifted"):
                    still_open[machine, fault.sensor] = fault
        report.machines = dict(list(report.machines.items())[-_MAX_MACHINES:])
        watched = {self.model.features[position] for position in self.model.checker.watched}
        followed = [fault for fault in still_open.values() if fault.sensor in watched or fault.stuck_at is not None]
        report.open_faults = [fault for fault in followed if fault.machine in report.machines]
        report.faults += self._unwatched_absences({fault.sensor for fault in report.faults})
        report.new_pattern_share, report.new_pattern = self._new_patterns()
        return report

    def _machines(self) -> Iterator[tuple[str, Rows]]:
        """Yield each machine's name, and its places in `new` in time order."""
        order, machines = self.new.series.in_order()
        names = [name for name in self.model.safeguards.machine if name in self.table.schema.names]
        cells = self._columns(names)
        for rows in np.split(order, np.flatnonzero(np.diff(machines)) + 1)[-_MAX_MACHINES:]:
            yield ", ".join(f"{name}={key_text(cells[name][rows[0] :][:1])[0]}" for name in names), rows

    def _columns(self, names: list[str]) -> pa.Table:
        """Read further columns of the rows of `new`."""
        if not names:
            return pa.table({})
        found = gather(self.table, names, np.isin(np.arange(self.table.rows), self.new.rows))
        return found.take(np.argsort(np.argsort(self.new.rows)))

    @cached_property
    def _disagreements(self) -> dict[int, Floats]:
        return self.model.checker.disagreements(self.new.values, self.new.statuses)

    def _state(self, rows: Rows, before: MachineState) -> MachineState:
        def levels(columns: dict[int, Floats], earlier: dict[str, float]) -> dict[str, float]:
            named = {self.model.features[position]: values[rows] for position, values in columns.items()}
            found = {name: _level(named[name], slice(-WINDOW, None), earlier.get(name)) for name in named}
            return {name: level for name, level in found.items() if level is not None}

        times = self.new.series.times[rows]
        watched = self.model.checker.watched[:_SUMMARIZED_SENSORS]
        return MachineState(
            time=np.nanmax(times) if np.isfinite(times).any() else None,
            levels=levels({position: self.new.values[:, position] for position in watched}, before.levels),
            disagreements=levels(self._disagreements, before.disagreements),
            drifted_to=before.drifted_to,
        )

    def _stays_frozen(self, fault: SensorFault, rows: Rows) -> bool:
        """Whether the sensor is still in the source, and these rows show no reading but the one that it stuck at."""
        if fault.sensor not in self.table.schema.names:
            return False
        values = numbers(parse_numbers(self._columns([fault.sensor])[0]))[rows]
        # In single precision, as a file of another type may hold it.
        return bool((values[~np.isnan(values)].astype(np.float32) == np.float32(fault.stuck_at)).all())

    def _shifted_readings(self, position: int, rows: Rows) -> Floats:
        return self.new.values[rows[self.new.statuses[rows, position] == Status.SHIFTED], position]

    def _has_drifted(self, position: int, rows: Rows, before: MachineState) -> bool:
        """Whether a shifted sensor left its range, or else its peers, by small steps."""
        reference = self.model.safeguards.sensors[position]
        is_shifted = self.new.statuses[rows, position] == Status.SHIFTED
        if reference.name in before.drifted_to:
            low, high = before.drifted_to[reference.name]
            readings = self._shifted_readings(position, rows)
            margin = reference.deviation or 0
            if np.mean((readings > low - margin) & (readings < high + margin)) > 1 - _LASTING_SHARE:
                return True
        if position in self._disagreements:
            distances = self._disagreements[position][rows]
            if np.mean(np.abs(distances[is_shifted][:WINDOW]) > 1) >= _LASTING_SHARE:
                return _has_crept(distances, is_shifted, (-1, 1), before.disagreements.get(reference.name))
        values = self.new.values[rows, position]
        level = before.levels.get(reference.name)
        return reference.usual is not None and _has_crept(values, is_shifted, reference.usual, level)

    def _last_status(self, position: int, rows: Rows) -> Status:
        """Single gaps and spikes neither open a fault nor close one."""
        statuses = self.new.statuses[rows, position]
        telling = statuses[(statuses != Status.GAP) & (statuses != Status.FAR)]
        return Status(telling[-1]) if len(telling) else Status.GAP

    def _fault(
        self, position: int, machine: str, rows: Rows, earlier: SensorFault | None, before: MachineState
    ) -> tuple[SensorFault | None, bool]:
        """Return the fault that one machine's rows show in a sensor, if any, and whether it lasts to their end."""
        reference = self.model.safeguards.sensors[position]
        values = self.new.values[rows, position]
        statuses = self.new.statuses[rows, position]
        status = self._last_status(position, rows)
        is_absent = reference.name in self.absent and (status == Status.DEAD or (statuses == Status.GAP).all())
        if is_absent:
            status = Status.DEAD
        is_open = status in _KINDS
        if not is_open:
            status = max(_KINDS, key=lambda kind: np.sum(statuses == kind))
            if np.mean(statuses == status) < _LASTING_SHARE:
                return None, False
        kind = "absent" if is_absent else _KINDS[status]
        is_faulty = statuses == status
        had_jumped = earlier is not None and earlier.kind == "shifted"
        if kind == "shifted" and not had_jumped and self._has_drifted(position, rows, before):
            kind = "drifted"
        reliance = self.model.fitted.reliance[position]
        fault = SensorFault(
            sensor=reference.name,
            machine=machine,
            kind=kind,
            reliance=max(reliance, earlier.reliance) if earlier and earlier.kind == kind == "stuck" else reliance,
            since=earlier.since if earlier else datetime.now(UTC),
            detail=_detail(kind, reference, values[is_faulty]),
            alias=self._alias(reference, rows, np.isnan(values)) if status == Status.DEAD else None,
            stuck_at=values[is_faulty][-1] if kind == "stuck" else None,
        )
        return fault, is_open

    def _unwatched_absences(self, reported: set[str]) -> list[SensorFault]:
        faults = []
        for name in self.absent:
            position = self.model.features.index(name)
            reference = self.model.safeguards.sensors[position]
            is_gap = np.isin(self.new.statuses[:, position], [Status.GAP, Status.DEAD])
            if name not in reported and is_gap.all():
                fault = SensorFault(
                    sensor=name,
                    kind="absent",
                    reliance=self.model.fitted.reliance[position],
                    since=datetime.now(UTC),
                    detail=_detail("absent", reference, np.empty(0)),
                    alias=self._alias(reference, np.arange(len(is_gap)), is_gap),
                )
                faults.append(fault)
        return faults

    @cached_property
    def _newcomers(self) -> dict[str, Floats]:
        names = [f.name for f in self.table.schema if f.name not in self.known_columns and is_number(f.type)]
        cells = self._columns(names)
        return {name: numbers(cells[name]) for name in names}

    def _alias(self, reference: SensorReference, rows: Rows, is_gap: Flags) -> str | None:
        """Return the new column that reports only where the sensor does not, and reads most like it."""
        low, high = reference.usual or (-np.inf, np.inf)
        likeness = {}
        for name, values in self._newcomers.items():
            is_observed = np.isfinite(values[rows])
            readings = values[rows][is_observed]
            if not len(readings) or (is_observed & ~is_gap).any() or not low <= np.median(readings) <= high:
                continue
            distance = 0.0
            if reference.mean is not None and reference.deviation:
                if readings.std() > _LIKE_FACTOR * reference.deviation:
                    continue
                distance = abs(readings.mean() - reference.mean) / reference.deviation
            likeness[name] = SequenceMatcher(None, name.lower(), reference.name.lower()).ratio() - distance / 2
        return max(likeness, key=likeness.__getitem__, default=None)

    def _new_patterns(self) -> tuple[float, list[str]]:
        """Return the excess share of rows with an unusual and costly pattern of gaps, and the commonest one."""
        patterns = self.model.safeguards.patterns
        if patterns is None or not patterns.sensors:
            return 0, []
        positions = [self.model.features.index(name) for name in patterns.sensors]
        statuses = self.new.statuses[:, positions]
        is_gap = statuses == Status.GAP  # a dead sensor has its own check
        codes = pattern_codes(is_gap)
        is_costly = is_gap @ self.model.fitted.reliance[positions] >= MIN_ALERT_RELIANCE
        is_new = ~np.isin(codes, patterns.common) & is_costly & ~blank_rows(self.new.values)
        if is_new.sum() < _MIN_PATTERN_ROWS:
            return 0, []
        commonest = np.bincount(codes[is_new]).argmax()
        names = [name for bit, name in enumerate(patterns.sensors) if commonest >> bit & 1]
        return max(0, is_new.mean() - patterns.rare_share), names


def _level(values: Floats, which: slice, default: float | None) -> float | None:
    """Return the median of some of the readings."""
    readings = values[~np.isnan(values)][which]
    return float(np.median(readings)) if len(readings) else default


def _has_crept(values: Floats, is_shifted: Flags, limits: tuple[float, float], level: float | None) -> bool:
    """Tell values that have crept over their limits from those that have jumped. `level` is the previous batch's."""
    start = int(is_shifted.argmax())
    # The last few readings before the first flagged one may belong to the fault already.
    before = _level(values[: max(0, start - WINDOW // 2)], slice(-WINDOW, None), level)
    after = values[start:][~np.isnan(values[start:])][:WINDOW]
    if before is None or not len(after):
        return False
    low, high = limits
    step = _SUDDEN_SHARE * (high - low)
    is_at_the_edge = not low + step < np.median(after) < high - step
    return bool(is_at_the_edge and abs(np.median(after) - before) < step and after.std() < step)


def _detail(kind: FaultKind, reference: SensorReference, readings: Floats) -> str:
    if kind == "absent":
        return "is no longer a column of the source"
    if kind == "dead":
        return "has stopped reporting"
    if kind == "stuck":
        return f"is stuck at {readings[-1]:.6g}"
    verb = "has drifted to" if kind == "drifted" else "has shifted to"
    return (
        f"{verb} {readings.mean():.3g} ± {readings.std():.2g}, "
        f"from {reference.mean:.3g} ± {reference.deviation:.2g} in training"
    )
