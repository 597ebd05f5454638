"""An open problem of a dataset."""

import json
from datetime import datetime
from typing import Literal

from salvage.core.records import Record


class Problem(Record):
    """Something that needs a person's attention. It is open for as long as its cause is found in what is stored."""

    kind: str
    """A fixed name that programs can match, such as `skipped_file`."""
    subject: str = ""
    """The file, sensor, check or model concerned, where several problems of one kind can be open at once."""
    severity: Literal["error", "warning"]
    """An error means that results are missing or wrong. A warning means that they may be."""
    cause: str
    """What is wrong, in a sentence."""
    fix: str
    """What to do, in a sentence."""
    setting: str | None = None
    """A line of YAML that would mend it."""
    since: datetime
    """When it was first seen."""
    attempt: str | None = None
    """The attempt whose report shows it."""

    @property
    def key(self) -> str:
        """The same for as long as the problem is open, however its wording and figures change."""
        return f"{self.kind}:{self.subject}"

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}" + (f" The line for that: {self.setting}" if self.setting else "")


def alias_line(sensor: str, alias: str) -> str:
    """Return the YAML that carries a sensor on under its new name. JSON's quotes are YAML's too."""
    quoted_sensor = json.dumps(sensor, ensure_ascii=False)
    quoted_alias = json.dumps(alias, ensure_ascii=False)
    return f"columns: {{{quoted_sensor}: {{aliases: [{quoted_alias}]}}}}"
