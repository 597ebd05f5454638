"""Column names that are all different, and none of which Salvage adds itself."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

RESERVED = ("_row", "_confidence")


def tidy(name: str) -> str:
    """A name as it was meant: without spaces around it or line breaks in it."""
    return unicodedata.normalize("NFC", " ".join(line.strip() for line in name.strip().splitlines()))


def distinct(given: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The names to use, and the old name of each that had to change. An empty name becomes `column_` and its place."""
    names, renamed, uses = [], {}, Counter(RESERVED)
    taken = {*given, *RESERVED}
    for place, old in enumerate(given, 1):
        name = stem = old or f"column_{place}"
        if uses[stem] or (not old and name in taken):
            while name in taken:
                uses[stem] = max(uses[stem], 1) + 1
                name = f"{stem}_{uses[stem]}"
        uses[stem] = max(uses[stem], 1)
        taken.add(name)
        names.append(name)
        if old and name != old:
            renamed[name] = old
    return names, renamed
