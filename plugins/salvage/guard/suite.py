"""Suites as Great Expectations saves them in JSON, and the settings that fill in their parameters."""

import json
from pathlib import Path
from typing import Any, Literal

from salvage.core.records import Record
from salvage.errors import InputError, unknown_name
from salvage.settings.guards import Guards, Severity

Scope = Literal["source", "subsets", "scores"]
_DEFAULTS = Path(__file__).parent / "suites"
_SEVERITIES: dict[str, Severity] = {"critical": "fail", "warning": "warn", "info": "warn"}


class Rule(Record):
    """One expectation of a suite."""

    name: str
    type: str
    kwargs: dict[str, Any]
    severity: Severity
    description: str | None

    @property
    def parameters(self) -> dict[str, str]:
        """The name of the suite parameter that each such argument stands for."""
        given = {key: value.get("$PARAMETER") for key, value in self.kwargs.items() if isinstance(value, dict)}
        return {key: name for key, name in given.items() if name}

    def bind(self, parameters: dict[str, Any]) -> dict[str, Any] | None:
        """Return the arguments with their parameters filled in, or None if one is not set."""
        bound = dict(self.kwargs)
        for key, name in self.parameters.items():
            if name not in parameters:
                raise InputError(f"the check {self.name}: {unknown_name('suite parameter', name, parameters)}")
            if parameters[name] is None:
                return None
            bound[key] = parameters[name]
        return bound


class Suite(Record):
    stored_as = "suite"

    rules: list[Rule]


def load_suite(guards: Guards, scope: Scope) -> Suite:
    """Return all the rules of one scope, with the Dataset's severities."""
    rules = {each: _rules(guards, each) for each in ("source", "subsets", "scores")}
    known = {rule.name for each in rules.values() for rule in each}
    unknown = [name for name in guards.severity if name not in known]
    if unknown:
        raise InputError(f"guards.severity: {unknown_name('check', unknown[0], known)}")
    chosen = [(rule, guards.severity.get(rule.name, rule.severity)) for rule in rules[scope]]
    return Suite(rules=[rule.model_copy(update={"severity": level}) for rule, level in chosen if level != "off"])


def users_own(guards: Guards, scope: Scope) -> Suite:
    """Return the rules of one scope that the package's suite lacks."""
    defaults = {(rule.name, rule.type) for rule in _read(_DEFAULTS / f"{scope}.json")}
    return Suite(rules=[rule for rule in load_suite(guards, scope).rules if (rule.name, rule.type) not in defaults])


def _rules(guards: Guards, scope: Any) -> list[Rule]:
    folder = Path(guards.folder or _DEFAULTS)
    if not folder.is_dir():
        raise InputError(f"guards.folder: {folder} is not a folder")
    main = folder / f"{scope}.json"
    files = [main if main.exists() else _DEFAULTS / main.name, *map(Path, guards.suites.get(scope, []))]
    return [rule for file in files for rule in _read(file)]


def _read(file: Path) -> list[Rule]:
    try:
        return [
            Rule(
                name=(entry.get("meta") or {}).get("name", entry["type"]),
                type=entry["type"],
                kwargs=entry.get("kwargs", {}),
                severity=_SEVERITIES[entry.get("severity", "critical")],
                description=entry.get("description"),
            )
            for entry in json.loads(file.read_bytes())["expectations"]
        ]
    except FileNotFoundError:
        raise InputError(f"the suite {file} does not exist") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is not a suite ({error!r}): it needs a list of 'expectations', each with a 'type', "
            f"'kwargs' and, if any, a 'severity' out of {', '.join(_SEVERITIES)}"
        ) from None
