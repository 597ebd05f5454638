"""Expectations about gaps and confidence. Importing this module registers them with Great Expectations.

They work on any pandas batch. Each is one expectation for all the columns, since one for each takes seconds.
"""

from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.expectations.expectation import BatchExpectation

from salvage.core.mask import count
from salvage.core.time import timeline
from salvage.errors import InputError, require_columns
from salvage.guard.evidence import Evidence
from salvage.profile.outages import TimeAxis
from salvage.settings.guards import Guards
from salvage.store.scoring_records import MIN_ALERT_RELIANCE, FaultKind, SensorReport
from salvage.wording import percent, some

EVIDENCE = "salvage_evidence"
Verdict = tuple[bool, Any]
"""Whether the expectation is met, and the observed value."""


class EvidenceExpectation(BatchExpectation, ABC):
    metric_dependencies: ClassVar[tuple[str, ...]] = ("table.row_count",)

    @abstractmethod
    def _judge(self, evidence: Evidence) -> Verdict: ...

    def _validate(self, metrics: Any, runtime_configuration: Any = None, execution_engine: Any = None) -> Any:
        frame = execution_engine.get_domain_records({"batch_id": self.batch_id})
        success, observed = self._judge(frame.attrs.get(EVIDENCE) or Evidence.of_frame(frame))
        return {"success": bool(success), "result": {"observed_value": observed}}


def _chosen(evidence: Evidence, columns: list[str] | None) -> list[str]:
    require_columns(columns or [], evidence.mask.names, "columns")
    return list(evidence.mask.names) if columns is None else columns


def _missing_shares(evidence: Evidence, columns: list[str] | None) -> dict[str, float]:
    """A table without rows counts as wholly missing, so that it cannot pass."""
    mask = evidence.mask
    return {
        name: float((mask.rows - count(mask.column(name))) / mask.rows) if mask.rows else 1.0
        for name in _chosen(evidence, columns)
    }


class ExpectMissingShareToBeAtMost(EvidenceExpectation):
    """The share of missing cells over `columns` (default: all) is at most `max_value`, or with `strict_max` below."""

    max_value: float
    strict_max: bool = False
    columns: list[str] | None = None

    def _judge(self, evidence: Evidence) -> Verdict:
        shares = _missing_shares(evidence, self.columns)
        share = round(sum(shares.values()) / len(shares), 15) if shares else 1.0
        return share < self.max_value if self.strict_max else share <= self.max_value, share


class ExpectColumnMissingSharesToBeAtMost(EvidenceExpectation):
    """The same for each of `columns` alone. The observed value gives the share of each that is over."""

    max_value: float
    strict_max: bool = False
    columns: list[str] | None = None

    def _judge(self, evidence: Evidence) -> Verdict:
        shares = sorted(_missing_shares(evidence, self.columns).items(), key=lambda item: -item[1])
        over = {name: s for name, s in shares if s > self.max_value or (self.strict_max and s == self.max_value)}
        return not over, over or (shares[0][1] if shares else 0)


class ExpectLongestOutageToBeAtMost(EvidenceExpectation):
    """No column is missing for more than `max_rows` in a row or, along `time`, for longer than `max_duration`."""

    max_rows: int | None = None
    max_duration: str | None = None
    time: list[str] = []  # noqa: RUF012
    group: list[str] = []  # noqa: RUF012
    columns: list[str] | None = None

    def _judge(self, evidence: Evidence) -> Verdict:
        roles = evidence.read(_chosen(evidence, list(dict.fromkeys(self.time + self.group))))
        time = timeline(roles, self.time) if self.time else None
        axis = TimeAxis.of(evidence.mask.rows, time, roles[self.group[0]] if self.group else None)
        duration = Guards.parse({"max_outage": self.max_duration}).max_outage
        if (duration is None) == (self.max_rows is None) or (duration is not None and axis.seconds is None):
            raise InputError("limit an outage either in rows, or as a duration along a time column")
        outages = axis.silences(1) if duration is not None else []
        for name in _chosen(evidence, self.columns):
            outages += axis.longest(name, evidence.mask.column(name), by_rows=duration is None)
        lengths = {
            some(outage.columns) or "no rows at all": outage.rows if duration is None else timedelta(0, outage.length)
            for outage in outages
        }
        limit: Any = self.max_rows if duration is None else duration
        over = [name for name in sorted(lengths, key=lengths.__getitem__, reverse=True) if lengths[name] > limit]
        return not over, {name: str(lengths[name]) for name in over} or str(max(lengths.values(), default=0))


class ExpectColumnsToBePresentTogether(EvidenceExpectation):
    """For each of `column_sets`, some rows have all of it, and these are `mostly` of the rows that have any of it."""

    column_sets: list[list[str]]
    mostly: float = 1

    def _judge(self, evidence: Evidence) -> Verdict:
        apart = {}
        for columns in self.column_sets:
            bits = evidence.mask.select(_chosen(evidence, columns)).bits
            with_all = count(np.bitwise_and.reduce(bits))
            with_any = count(np.bitwise_or.reduce(bits))
            if not with_all or with_all < self.mostly * with_any:
                apart[" + ".join(columns)] = f"together in {with_all:,} of the {with_any:,} rows that have any"
        return not apart, apart or "together"


class ExpectConfidenceToBeBetween(EvidenceExpectation):
    """Every row has a confidence, `mostly` of them within the bounds, and their mean is at least `min_mean`."""

    column: str = "_confidence"
    min_value: float = 0
    max_value: float = 100
    mostly: float = 1
    min_mean: float = 0

    def _judge(self, evidence: Evidence) -> Verdict:
        values = evidence.read(_chosen(evidence, [self.column]))[0].cast(pa.float64()).to_numpy()
        if not len(values) or not np.isfinite(values).all():
            return False, f"no confidence in {np.count_nonzero(~np.isfinite(values)):,} of {len(values):,} rows"
        within = np.mean((values >= self.min_value) & (values <= self.max_value))
        figures = {"lowest": values.min(), "mean": values.mean(), "highest": values.max(), "share within": within}
        return within >= self.mostly and values.mean() >= self.min_mean, {k: float(v) for k, v in figures.items()}


class ExpectClassesToBeKept(EvidenceExpectation):
    """Each of `classes`, compared as text, has at least `min_rows` rows in `column`."""

    column: str
    classes: list[str]
    min_rows: int = 1

    def _judge(self, evidence: Evidence) -> Verdict:
        counts = pc.value_counts(evidence.read(_chosen(evidence, [self.column]))[0].cast(pa.string()))
        found = {entry["values"]: entry["counts"] for entry in counts.to_pylist()}
        rows = {name: found.get(name, 0) for name in sorted(self.classes, key=lambda name: found.get(name, 0))}
        return all(kept >= self.min_rows for kept in rows.values()), rows


class ExpectNoFindings(EvidenceExpectation):
    """Gives a severity to what Salvage has noticed, such as a newly dead sensor, and passes as a suite parameter."""

    findings: list[str]

    def _judge(self, evidence: Evidence) -> Verdict:
        return not self.findings, some(self.findings, separator="; ") or "none"


def _sensor_report(evidence: Evidence) -> SensorReport:
    if evidence.sensors is None:
        raise InputError("this expectation compares new rows with a model's training rows; put it in a scores suite")
    return evidence.sensors


class SensorExpectation(EvidenceExpectation, ABC):
    """The faulty sensors among `columns` (default: all) together have less than `max_reliance` of the reliance."""

    kind: ClassVar[FaultKind]
    max_reliance: float = MIN_ALERT_RELIANCE
    columns: list[str] | None = None

    def _judge(self, evidence: Evidence) -> Verdict:
        faults = [fault for fault in _sensor_report(evidence).faults if fault.kind == self.kind]
        faults = [fault for fault in faults if self.columns is None or fault.sensor in self.columns]
        faults.sort(key=lambda fault: -fault.reliance)
        reliance = sum({fault.sensor: fault.reliance for fault in faults}.values())
        found = []
        for fault in faults:
            advice = f"; if {fault.alias} is its new name, add {fault.alias_line}" if fault.alias else ""
            found.append(f"{fault} (reliance {percent(fault.reliance)}){advice}")
        return not faults or reliance < self.max_reliance, some(found, separator="; ") or "none"


class ExpectNoShiftedSensors(SensorExpectation):
    """No sensor has jumped away from its training readings, as with a new unit. Slow drift passes."""

    kind: ClassVar[FaultKind] = "shifted"


class ExpectNoStuckSensors(SensorExpectation):
    """No sensor repeats one value for much longer than it did in the training rows."""

    kind: ClassVar[FaultKind] = "stuck"


class ExpectNoDeadSensors(SensorExpectation):
    """No sensor is missing for much longer than it was in the training rows."""

    kind: ClassVar[FaultKind] = "dead"


class ExpectNoAbsentSensors(SensorExpectation):
    """No sensor's column is gone from the files of the new rows."""

    kind: ClassVar[FaultKind] = "absent"


class ExpectNoNewGapPatterns(EvidenceExpectation):
    """Beyond what training would predict, at most `max_share` of the rows lack an unusual set of the main sensors."""

    max_share: float = 0.3

    def _judge(self, evidence: Evidence) -> Verdict:
        report = _sensor_report(evidence)
        if not report.new_pattern_share:
            return True, "none"
        observed = f"{percent(report.new_pattern_share)} more of the rows; most lack {some(report.new_pattern)}"
        return report.new_pattern_share <= self.max_share, observed
