"""Which columns of a long table are its time, tag, value and quality."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from salvage.errors import InputError, require_columns
from salvage.settings.source import Long, Source

MAX_TAGS = 20_000
_WINCC = ("VarName", "TimeString", "VarValue", "Validity")


@dataclass(frozen=True)
class Layout:
    time: list[str]
    tag: str
    value: str
    quality: str | None
    good: list[str]

    def is_tag(self, name: str | None) -> bool:
        """WinCC logs its own starts and stops among the readings, under names such as $RT_OFF$."""
        return bool(name) and not (self.tag == _WINCC[0] and str(name).startswith("$RT_"))

    def pivoted(self, schema: pa.Schema, key: list[str], notes: list[str]) -> pa.Schema:
        """Return the columns that the pivot reads, and note the others."""
        used = dict.fromkeys(filter(None, [*key, self.tag, self.value, self.quality]))
        unused = [name for name in schema.names if name not in used]
        if unused:
            notes.append(f"pivoting leaves out the column(s) {', '.join(unused)}")
        return pa.schema({name: pa.string() if name == self.tag else schema.field(name).type for name in used})


def layout_of(source: Source, names: Collection[str]) -> Layout | None:
    """None for a wide table."""
    long = source.long or Long()
    if long.tag and long.value:
        for setting in ("tag", "value", "quality"):
            require_columns(filter(None, [getattr(long, setting)]), names, f"long.{setting}")
        return Layout(source.time, long.tag, long.value, long.quality, long.good)
    if all(name in names for name in _WINCC):
        tag, time, value, quality = _WINCC
        return Layout(source.time or [time], tag, value, quality, [*long.good, "1"])
    if source.long:
        raise InputError("long: name the tag and value columns, as in long: {tag: TagName, value: Value}")
    return None


def check_width(tags: int, layout: Layout) -> None:
    if tags > MAX_TAGS:
        raise InputError(
            f"{layout.tag!r} holds more than {MAX_TAGS:,} tags, the most that are pivoted; "
            "check that it is the tag column, or export fewer tags"
        )
