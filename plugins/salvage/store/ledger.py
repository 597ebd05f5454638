"""Numbered records that are only ever added to. Of two writers of the same number, exactly one succeeds."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from salvage.core.listing import names_from
from salvage.core.records import Record
from salvage.core.storage import Location

R = TypeVar("R", bound=Record)
_HINT_EVERY = 50


@dataclass(frozen=True)
class Ledger(Generic[R]):
    folder: Location
    kind: type[R]

    def last(self) -> int:
        """Return the number of the newest entry, from 1, or 0 if there is none."""
        hint = (self._hint.read() or b"").decode(errors="replace")
        return (hint and self._last_from(hint)) or self._last_from("")

    def read(self, number: int) -> R:
        return self.kind.load(self._file(number))

    def entries(self, after: int = 0) -> list[R]:
        return [self.read(number) for number in range(after + 1, self.last() + 1)]

    def add(self, number: int, entry: R) -> bool:
        """Return False if another writer was first, in which case the entry is out of date."""
        is_added = self._file(number).create(entry.to_bytes())
        self.folder.sync()
        if number % _HINT_EVERY == 0:
            with suppress(OSError):  # the entry stands without it
                self._hint.replace(self._file(number).name.encode())
        return is_added

    @property
    def _hint(self) -> Location:
        """It names a recent entry, from which to list. One that is stale, lost or wrong only costs time."""
        return self.folder / "recent"

    def _last_from(self, first: str) -> int:
        stems = [name.removesuffix(".json") for name in names_from(self.folder, first)]
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def _file(self, number: int) -> Location:
        return self.folder / f"{number:08}.json"
