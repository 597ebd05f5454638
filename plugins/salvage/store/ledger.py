"""Numbered records that are only ever added to. Of two writers of the same number, exactly one succeeds."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from salvage.core.records import Record
from salvage.core.storage import Location

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Ledger(Generic[R]):
    folder: Location
    kind: type[R]

    def last(self) -> int:
        """Return the number of the newest entry, from 1, or 0 if there is none."""
        stems = [file.name.removesuffix(".json") for file in self.folder.children()]
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def read(self, number: int) -> R:
        return self.kind.load(self._file(number))

    def entries(self, after: int = 0) -> list[R]:
        return [self.read(number) for number in range(after + 1, self.last() + 1)]

    def add(self, number: int, entry: R) -> bool:
        """Return False if another writer was first, in which case the entry is out of date."""
        is_added = self._file(number).create(entry.to_bytes())
        self.folder.sync()
        return is_added

    def _file(self, number: int) -> Location:
        return self.folder / f"{number:08}.json"
