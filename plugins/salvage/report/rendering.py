"""Filling the templates. Styles, script and data are all inside the page."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from salvage import __version__, wording
from salvage.core import display
from salvage.profile.outages import Outage
from salvage.report import charts

_TEMPLATES = Path(__file__).with_name("templates")


class Link(NamedTuple):
    label: str
    address: str | None
    """None for the page itself."""
    is_airflow: bool = False
    """Whether it leads to one of Airflow's own pages, which open outside the frame."""


def notice_page(title: str, text: str, links: Sequence[Link] = ()) -> str:
    return render("notice", title=title, text=text, links=links)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def outage_length(outage: Outage) -> str:
    return wording.counted(outage.rows, "row") if outage.seconds is None else display.duration(outage.seconds)


def age(time: datetime) -> str:
    return display.duration(max(1, round((datetime.now(UTC) - time).total_seconds())))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,  # but not trim_blocks, which would join a sentence to the next without a space
    )
    filters = [
        age,
        outage_length,
        display.duration,
        display.moment,
        display.number,
        display.sentence,
        display.short,
        wording.counted,
        wording.metric_meaning,
        wording.metric_name,
        wording.model_name,
        wording.percent,
        wording.some,
    ]
    environment.filters |= {each.__name__: each for each in filters}
    script = _joined("js")
    environment.globals |= {
        "version": __version__,
        "scale": charts.Scale.over,
        "polyline": charts.polyline,
        "pins": charts.pins,
        "metric_value": wording.metric_value,
        "zip": zip,
        "style": _joined("css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment


def _joined(ending: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_TEMPLATES.glob(f"*.{ending}")))
