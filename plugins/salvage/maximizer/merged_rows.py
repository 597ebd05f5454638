"""A mask with its equal rows merged. Sensors fail together, so a long table has few distinct patterns of gaps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.arrays import from_numpy, to_numpy
from salvage.core.mask import Bits, Mask, pack, unpack, word_count
from salvage.core.tables import Floats, Integers
from salvage.maximizer.quota import Quota

_CHECKED_WORDS = 256  # most columns fail on the first of these blocks, and are not read further
_COMBINED_WORDS = 1 << 15  # short columns are combined this many words at a time, to spare calls
_TAKEN_CELLS = 1 << 20  # bounds the memory of `take_rows`
_HASHED_WORDS = 512  # a block of this size stays in the processor's cache
_SPLITMIX64_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_SAMPLED_WORDS = 4096
_MOSTLY_DISTINCT = 0.75  # of the sampled rows


class QuotaCounts(NamedTuple):
    """How many rows of each stratum every bit stands for, as a sparse matrix in CSR form.

    The entries of bit b are those from `starts[b]` to `starts[b + 1]`. The strata of all quotas are numbered together.
    """

    starts: Integers
    stratum: NDArray[np.int32]
    rows: NDArray[np.int32]
    minimum: Integers
    """For each stratum."""


@dataclass(frozen=True, eq=False)
class MergedRows:
    """Each bit of word w stands for `multiplicity[w]` equal rows, so counting rows stays a matter of counting bits.

    A pattern's count is written in binary. One that 5 rows share has a bit in a word of multiplicity 1, and another in
    a word of multiplicity 4.
    """

    bits: Bits
    """For each column, where it is observed."""
    multiplicity: Integers
    all_rows: Bits
    quota_counts: QuotaCounts

    @classmethod
    def of(cls, mask: Mask, quotas: Sequence[Quota] = ()) -> Self:
        merged = None if _is_mostly_distinct(mask.bits) else cls._merge(mask, quotas)
        if merged is not None:
            return merged
        words = mask.bits.shape[1]
        quota_counts = _count_quotas(quotas, np.arange(mask.rows), 64 * words)
        return cls(mask.bits, np.ones(words, np.int64), pack(np.ones(mask.rows, bool)), quota_counts)

    @classmethod
    def _merge(cls, mask: Mask, quotas: Sequence[Quota]) -> Self | None:
        """Return None unless merging at least halves the mask."""
        pattern_of_row = number_patterns(mask.bits)[: mask.rows]
        row_counts = np.bincount(pattern_of_row)
        powers = int(row_counts.max(initial=0)).bit_length()
        # For each power of two, the patterns whose count has that binary digit.
        by_power = [np.flatnonzero((row_counts >> power) & 1) for power in range(powers)]
        words = np.array([word_count(len(patterns)) for patterns in by_power], np.int64)
        if 2 * words.sum() >= mask.bits.shape[1]:
            return None
        padded = [np.pad(patterns, (0, -len(patterns) % 64), constant_values=-1) for patterns in by_power]
        pattern_of_bit = np.concatenate(padded)
        used = pattern_of_bit >= 0
        # The bits of one pattern are always kept or lost together, so any one of them can carry its quota counts.
        bit_of_pattern = np.empty(len(row_counts), np.int64)
        bit_of_pattern[pattern_of_bit[used]] = np.flatnonzero(used)
        return cls(
            bits=take_rows(mask.bits, _example_rows(pattern_of_row)[pattern_of_bit]) & pack(used),
            multiplicity=np.repeat(1 << np.arange(powers), words),
            all_rows=pack(used),
            quota_counts=_count_quotas(quotas, bit_of_pattern[pattern_of_row], len(used)),
        )

    def count(self, rows: Bits) -> Any:
        """Return how many of the table's rows these bits stand for."""
        return np.bitwise_count(rows) @ self.multiplicity

    def complete(self, columns: Iterable[int]) -> Bits:
        """Return the rows where all these columns are observed."""
        rows = self.all_rows.copy()
        positions = list(columns)
        step = max(1, _COMBINED_WORDS // max(1, len(rows)))
        for start in range(0, len(positions), step):
            rows &= np.bitwise_and.reduce(self.bits[positions[start : start + step]])
        return rows

    def complete_in(self, rows: Bits, columns: Integers) -> Integers:
        """Return those of the columns that have no gap in these rows."""
        for start in range(0, len(rows), _CHECKED_WORDS):
            words = slice(start, start + _CHECKED_WORDS)
            columns = columns[~(rows[words] & ~self.bits[columns, words]).any(axis=1)]
        return columns

    def distinct_patterns(self, bits: Bits, rows: Bits) -> tuple[Integers, Floats]:
        """Find the patterns that these rows have in the columns `bits`. Return one bit of each, and its row count."""
        pattern = number_patterns(bits)
        row_counts = np.bincount(pattern, unpack(rows, len(pattern)) * np.repeat(self.multiplicity, 64))
        return _example_rows(pattern)[row_counts > 0], row_counts[row_counts > 0].astype(float)

    def surplus(self, rows: Bits) -> Integers:
        """Return by how many these rows exceed each stratum's minimum."""
        counts = self.quota_counts
        if not len(counts.minimum):
            return counts.minimum
        is_kept = np.repeat(unpack(rows, len(counts.starts) - 1), np.diff(counts.starts))
        kept = np.bincount(counts.stratum, counts.rows * is_kept, len(counts.minimum))
        return kept.astype(np.int64) - counts.minimum


def take_rows(bits: Bits, rows: Integers) -> Bits:
    """Return these rows of every column, packed again."""
    taken = np.empty((len(bits), word_count(len(rows))), np.uint64)
    byte_of_row = rows // 8
    bit_of_row = (1 << (rows % 8)).astype(np.uint8)
    step = max(1, _TAKEN_CELLS // max(1, len(rows)))
    for start in range(0, len(bits), step):
        row_bytes = bits[start : start + step].view(np.uint8).take(byte_of_row, axis=1)
        taken[start : start + step] = pack((row_bytes & bit_of_row) != 0)
    return taken


def number_patterns(bits: Bits) -> NDArray[np.int32]:
    """Number all rows from 0, padding included, so that rows with the same gaps get the same number.

    Each row is hashed 64 columns at a time, after transposing them into one word.
    """
    columns, words = bits.shape
    hashes = np.zeros((words, 64), np.uint64)
    for start in range(0, words, _HASHED_WORDS):
        block = bits[:, start : start + _HASHED_WORDS]
        mixed = np.zeros((64, block.shape[1]), np.uint64)
        for column in range(0, columns, 64):
            mixed ^= _transpose_bits(block[column : column + 64])
            for multiplier in _SPLITMIX64_MULTIPLIERS:
                mixed ^= mixed >> np.uint64(31)
                mixed *= np.uint64(multiplier)
        hashes[start : start + _HASHED_WORDS] = mixed.T
    return to_numpy(from_numpy(hashes.ravel(), pa.uint64()).dictionary_encode().indices, np.int32)


def _is_mostly_distinct(bits: Bits) -> bool:
    """Return whether a sample of a long mask shows that numbering all its rows would take much memory and merge few."""
    step = bits.shape[1] // _SAMPLED_WORDS
    if step <= 1:
        return False
    sample = bits[:, ::step]
    return bool(number_patterns(sample).max() > _MOSTLY_DISTINCT * 64 * sample.shape[1])


def _example_rows(pattern_of_row: NDArray[np.int32]) -> Integers:
    examples = np.empty(pattern_of_row.max(initial=-1) + 1, np.int64)
    examples[pattern_of_row] = np.arange(len(pattern_of_row))
    return examples


def _transpose_bits(block: Bits) -> Bits:
    """Transpose 64 × 64 squares of bits: bit c of `result[r, w]` is bit r of `block[c, w]`.

    Each of six rounds swaps the off-diagonal quarters of ever smaller squares.
    """
    result = np.zeros((64, block.shape[1]), np.uint64)
    result[: len(block)] = block
    for size in (32, 16, 8, 4, 2, 1):
        upper, lower = result.reshape(32 // size, 2, -1).swapaxes(0, 1)
        low_halves = np.uint64((2**64 - 1) // (2**size + 1))  # `size` ones, `size` zeros, and so on
        difference = upper >> np.uint64(size)
        difference ^= lower
        difference &= low_halves
        lower ^= difference
        difference <<= np.uint64(size)
        upper ^= difference
    return result


def _count_quotas(quotas: Sequence[Quota], bit_of_row: Integers, bit_count: int) -> QuotaCounts:
    if not any(len(quota.minimum) for quota in quotas):
        return QuotaCounts(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int64))
    minimum = np.concatenate([quota.minimum for quota in quotas])
    keys = []
    first_stratum = 0
    for quota in quotas:
        keys.append((bit_of_row * len(minimum) + first_stratum + quota.stratum)[quota.stratum >= 0])
        first_stratum += len(quota.minimum)
    entries, rows = np.unique(np.concatenate(keys), return_counts=True)
    bit, stratum = np.divmod(entries, len(minimum))
    starts = np.bincount(bit + 1, minlength=bit_count + 1).cumsum()
    return QuotaCounts(starts, stratum.astype(np.int32), rows.astype(np.int32), minimum)
