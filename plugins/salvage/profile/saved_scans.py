"""Scans as files in a folder."""

import numpy as np
import pyarrow as pa

from salvage.core.arrays import from_numpy, to_numpy, whole
from salvage.core.records import Record
from salvage.core.storage import Location
from salvage.core.tables import Integers
from salvage.errors import InputError
from salvage.profile.ranges import Ranges
from salvage.profile.scan import Scan, Stretch
from salvage.store.tables import load_mask, load_table, save_mask, save_table

MASK = "mask.arrow"
SAMPLE = "sample.arrow"
_SAMPLE_ROWS = "sample-rows.arrow"
_RANGES = "ranges.arrow"
_CONTENTS = "scan.json"


class _Contents(Record):
    """Written last, so that a folder that has it holds a whole scan."""

    stretches: list[tuple[list[str], int]]
    """The spans and the offset of each."""
    checksums: dict[str, str]


def save_scan(folder: Location, scan: Scan) -> None:
    ends = np.ravel([stretch.ranges.ends for stretch in scan.stretches])
    checksums = {
        MASK: save_mask(folder / MASK, scan.mask),
        SAMPLE: save_table(folder / SAMPLE, scan.sample),
        _SAMPLE_ROWS: save_table(folder / _SAMPLE_ROWS, pa.table({"row": from_numpy(scan.sample_rows, pa.int64())})),
        _RANGES: save_table(folder / _RANGES, pa.table({"end": from_numpy(ends, pa.float64())})),
    }
    stretches = [(stretch.spans, stretch.offset) for stretch in scan.stretches]
    _Contents(stretches=stretches, checksums=checksums).save(folder / _CONTENTS)


def find_scan(folder: Location) -> Scan | None:
    """Return the folder's scan, unless it is absent or has changed. It can always be made again."""
    try:
        contents = _Contents.load(folder / _CONTENTS)
        if any((folder / name).checksum() != checksum for name, checksum in contents.checksums.items()):
            return None
        sample = load_table(folder / SAMPLE)
        names = sample.column_names
        ends = to_numpy(whole(load_table(folder / _RANGES)[0]), np.float64).reshape(-1, len(names), 2, 2)
        stretches = [Stretch(*place, Ranges(names, own)) for place, own in zip(contents.stretches, ends, strict=True)]
        return Scan(load_mask(folder / MASK, names), stretches, sample, _sample_rows(folder))
    except (InputError, FileNotFoundError):
        return None


def load_sample(folder: Location, table_rows: int) -> tuple[Integers, pa.Table]:
    """Return the sample's row numbers, and its rows."""
    sample = load_table(folder / SAMPLE)
    try:
        return _sample_rows(folder), sample
    except InputError:  # the first attempts of formats 1 and 2 did not store the numbers, and drew them like this
        return np.sort(np.random.default_rng(0).choice(table_rows, len(sample), replace=False, shuffle=False)), sample


def _sample_rows(folder: Location) -> Integers:
    return to_numpy(whole(load_table(folder / _SAMPLE_ROWS)[0]), np.int64)
