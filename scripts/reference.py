"""`make reference`: write docs/reference.md from the settings, the docstrings, the commands and the default suites."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args, get_origin

import great_expectations  # noqa: F401  after Airflow has set up logging, this import would log hundreds of lines
import typer
from pydantic.fields import FieldInfo

import salvage
from salvage.airflow.base import DatasetOperator
from salvage.airflow.prepare import prepare_dag
from salvage.airflow.scoring import score_dag
from salvage.airflow.training import train_dag
from salvage.airflow.watch import watch_dags
from salvage.cli import app
from salvage.dataset import Dataset
from salvage.guard import expectations
from salvage.settings.base import Settings, duration_text
from salvage.settings.reading import Reading
from salvage.settings.roles import Roles
from salvage.settings.search import SearchSettings
from salvage.settings.source import CleanedFeed, Feed, Source

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """\
<!-- Written by `make reference`. Edit the settings and docstrings, not this page. -->
# Reference

[Dataset](#dataset) · [Checks](#checks) · [Commands](#commands) · [Python](#python) · [Operators](#operators)

## Dataset

Defaults are in brackets. A duration is a number and one of `ms`, `s`, `min`, `h`, `d` and `w`. For completion in your
editor, run `salvage schema > dataset.schema.json` and begin the file with
`# yaml-language-server: $schema=dataset.schema.json`."""

# The Dataset's own keys are listed under the class that declares them.
GROUPS: dict[type[Settings], str] = {
    Feed: "Source",
    Roles: "Roles",
    Reading: "Reading files",
    CleanedFeed: "Cleaning",
    Source: "Aligning and windows",
    SearchSettings: "The search",
    Dataset: "Running",
}


def summary(documented: Any) -> str:
    """Return the first paragraph of a docstring, on one line."""
    return " ".join(inspect.getdoc(documented).split("\n\n")[0].split())


def types_within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from types_within(argument)


def section_of(field: FieldInfo) -> type[Settings] | None:
    """Return the settings that are nested under a key, if there are any."""
    classes = (each for each in types_within(field.annotation) if inspect.isclass(each) and not get_origin(each))
    return next((each for each in classes if issubclass(each, Settings)), None)


def default_of(field: FieldInfo) -> str:
    default = field.default
    if field.is_required():
        return " (required)"
    if default in (None, [], {}) or isinstance(default, Settings):
        return ""
    if isinstance(default, timedelta):
        return f" (`{duration_text(default) if default else '0s'}`)"
    as_yaml = json.dumps(default).replace('"', "")
    return f" (`{as_yaml}`)"


def setting(key: str, field: FieldInfo, path: str) -> str:
    description = " ".join(field.description.split())
    if section_of(field):
        return f"- [`{key}`](#{path.replace('.', '')}): {description}"
    # An unnamed Dataset gets a name of its own, so this default is never seen.
    default = "" if path == "name" else default_of(field)
    return f"- `{key}`{default}: {description}"


def own_fields(settings: type[Settings]) -> dict[str, FieldInfo]:
    return {key: settings.model_fields[key] for key in inspect.get_annotations(settings)}


def sections(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    """Yield a heading and a list for each key of these settings that has keys of its own."""
    fields = own_fields(settings) if prefix else settings.model_fields
    for key, field in fields.items():
        section = section_of(field)
        if section:
            path = prefix + key
            yield f"### `{path}`"
            yield "\n".join(setting(name, about, f"{path}.{name}") for name, about in own_fields(section).items())
            yield from sections(section, f"{path}.")


def dataset() -> Iterator[str]:
    for settings, title in GROUPS.items():
        yield f"### {title}"
        yield "\n".join(setting(key, field, key) for key, field in own_fields(settings).items())
    yield from sections(Dataset)


def checks() -> Iterator[str]:
    yield "## Checks"
    yield "These are the names for `guards.severity`. A check whose limit is not set under `guards` is skipped."
    for scope in "source", "subsets", "scores":
        suite = json.loads(files("salvage.guard").joinpath(f"suites/{scope}.json").read_text())
        for severity, verb in ("critical", "fails"), ("warning", "warns"):
            chosen = [check for check in suite["expectations"] if check["severity"] == severity]
            yield f"The suite `{scope}` expects these, and otherwise **{verb}**:"
            yield "\n".join(f"- `{check['meta']['name']}`: {check['description']}" for check in chosen)
    yield "Your own suites can use these, from `salvage.guard.expectations`. The `ExpectNo…` ones suit only `scores`."
    classes = [each for name, each in vars(expectations).items() if re.match("Expect[A-Z]", name)]
    yield "\n".join(
        f"- `{each.__name__}`: {summary(each)}" for each in classes if each is not expectations.ExpectNoFindings
    )


def commands() -> Iterator[str]:
    yield "## Commands"
    yield "`salvage COMMAND --help` explains the options."
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        usage = [
            each.name.upper() if each.param_type_name == "argument" else f"[{each.opts[0]}]" for each in command.params
        ]
        lines.append(f"- `salvage {' '.join([name, *usage])}`: {' '.join(command.help.split())}")
    yield "\n".join(lines)


def call(function: Callable[..., Any]) -> str:
    """Return how a function is called. Keyword-only arguments are left to `help`."""
    parameters = inspect.signature(function).parameters.values()
    shown = [each.replace(annotation=each.empty) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    rest = ["…"] if len(shown) < len(parameters) else []
    return f"{function.__name__}({', '.join([*map(str, shown), *rest])})"


def public_names(in_airflow: bool) -> list[Any]:
    found = [getattr(salvage, name) for name in salvage.__all__]
    return [each for each in found if each.__module__.startswith("salvage.airflow") == in_airflow]


def python() -> Iterator[str]:
    yield "## Python"
    yield "All are imported from `salvage`. `help(salvage.prepare)` and so on give the arguments and an example."
    names = public_names(in_airflow=False)
    yield "\n".join(f"- `{each.__name__ if inspect.isclass(each) else call(each)}`: {summary(each)}" for each in names)


def operator(documented: Any) -> str:
    """Return an entry with the whole docstring, and each `:param` of it as an item below."""
    text = inspect.getdoc(documented)
    if documented is salvage.IngestOperator:  # the others refer to it for the arguments that they share
        text += inspect.getdoc(DatasetOperator).partition("\n")[2]
    description, *parameters = " ".join(text.split()).split(" :param ")
    title = documented.__name__ if inspect.isclass(documented) else call(documented)
    items = ["  - `{}`:{}".format(*parameter.split(":", 1)) for parameter in parameters]
    return "\n".join([f"- `{title}`: {description}", *items])


def operators() -> Iterator[str]:
    yield "## Operators"
    yield "All are imported from `salvage`. Each stage after ingest takes `run`, the `output` of the task before."
    yield "\n".join(map(operator, public_names(in_airflow=True)))
    yield "The files in `dags/` call these builders. Further arguments go to the DAG."
    yield "\n".join(f"- `{call(builder)}`" for builder in (watch_dags, prepare_dag, train_dag, score_dag))


def reference() -> str:
    return "\n\n".join([INTRODUCTION, *dataset(), *checks(), *commands(), *python(), *operators()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
