"""What the guards found."""

from salvage.core.records import Record
from salvage.errors import GuardError
from salvage.settings.guards import Severity


class Check(Record):
    name: str
    subject: str
    """What was checked, such as `source` or `sub-set 2`."""
    severity: Severity
    success: bool
    expected: str
    observed: str
    setting: str | None = None
    """For a check that is not met, a line of YAML that would relax it."""

    def __str__(self) -> str:
        return f"{self.subject}, {self.name}: expected {self.expected}; observed {self.observed}"


class GuardResult(Record):
    stored_as = "guard-result"

    checks: list[Check]

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.checks if not check.success and check.severity == "warn"]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.success and check.severity == "fail"]

    def raise_on_failure(self) -> None:
        failures = self.failures
        if failures:
            more = f" And {len(failures) - 3} more, in the report." if len(failures) > 3 else ""
            raise GuardError(
                f"A guard failed, so nothing is published. {'. '.join(map(str, failures[:3]))}.{more} "
                f"Mend the data, or relax the check, such as with {failures[0].setting}"
            )
