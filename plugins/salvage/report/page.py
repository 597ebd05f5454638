"""Turning an attempt into HTML. Styles, script and data are all inside the page."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from salvage import __version__
from salvage.core import display
from salvage.core.storage import Location
from salvage.errors import SalvageError
from salvage.report import charts, contents
from salvage.report.status import publisher, standing_of
from salvage.store.attempt import Attempt, Skipped
from salvage.wording import counted, percent, some

_TEMPLATES = Path(__file__).with_name("templates")
_CONTENTS = {"prepare": contents.prepare, "train": contents.train, "score": contents.score}

Link = tuple[str, str | None]
"""A label and its address, which is None for the page itself."""


def report_file(attempt: Attempt) -> Location:
    return attempt.root / ("report.html" if attempt.kind == "prepare" else f"{attempt.kind}-report.html")


def write_report(attempt: Attempt) -> Location:
    """Write the page of an attempt that has ended, however it ended, at the top of its output folder."""
    file = report_file(attempt)
    file.replace(attempt_page(attempt, has_ended=True).encode())
    return file


def attempt_page(attempt: Attempt, has_ended: bool, links: Sequence[Link] = ()) -> str:
    try:
        shown = publisher(attempt)
        return render(
            attempt.kind,
            attempt=shown,
            repeated_at=None if shown == attempt else attempt.started,
            dataset=shown.dataset,
            stages=shown.stages,
            standing=standing_of(attempt, has_ended),
            skipped=attempt.find(Skipped),
            links=links,
            **_CONTENTS[attempt.kind](shown),
        )
    except SalvageError as error:
        return notice_page("This report cannot be shown", str(error), links)


def notice_page(title: str, text: str, links: Sequence[Link] = ()) -> str:
    return render("notice", title=title, text=text, links=links)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = [counted, display.duration, display.moment, display.number, percent, display.sentence]
    environment.filters |= {each.__name__: each for each in [*filters, display.short, contents.outage_length, some]}
    script, style = (_joined(ending) for ending in ("js", "css"))
    environment.globals |= {
        "version": __version__,
        "scale": charts.Scale.over,
        "polyline": charts.polyline,
        "pins": charts.pins,
        "zip": zip,
        "style": style,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment


def _joined(ending: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_TEMPLATES.glob(f"*.{ending}")))
