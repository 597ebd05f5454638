"""Dictionary encoding of floats by their bits, so that every value comes back exactly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from salvage.core.jit import kernel
from salvage.core.tables import Array

Positions = NDArray[np.uint32]

_MAX_ENTRIES = 1 << 17  # a megabyte of doubles, which is Arrow's limit too
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_WORD_BITS = np.uint64(32)


@dataclass(frozen=True)
class Dictionary:
    entries: Array
    codes: Positions
    """For each row that was encoded, the position of its value among the entries."""

    @property
    def bit_width(self) -> int:
        return max(1, (len(self.entries) - 1).bit_length())

    def packed(self, rows: Positions) -> memoryview:
        """Return the codes of these rows at `bit_width` bits each, padded to a multiple of eight codes."""
        size = (len(rows) + 7) // 8 * self.bit_width
        words = np.zeros(size // 4 + 2, np.uint32)
        _pack(self.codes, rows, np.uint64(self.bit_width), words)
        return words.view(np.uint8)[:size].data


def build_dictionary(values: Array, rows: Positions) -> Dictionary | None:
    """Encode these rows of unsigned integers. Return None if too few of them repeat to save space."""
    values = values.view()
    values.flags.writeable = False  # numba would compile again for an array that differs only in this
    entries = np.empty(min(_MAX_ENTRIES, len(rows) // 2 + 1), values.dtype)
    slot_bits = (len(entries) - 1).bit_length() + 1
    codes = np.empty(len(values), np.uint32)
    count = _encode(values, rows, np.zeros(1 << slot_bits, np.uint32), np.uint64(64 - slot_bits), entries, codes)
    return Dictionary(entries[:count], codes) if count else None


def compile_encoder() -> None:
    """Run the kernels on floats of both sizes."""
    rows = np.zeros(1, np.uint32)
    for dtype in (np.uint32, np.uint64):
        dictionary = build_dictionary(np.zeros(1, dtype), rows)
        assert dictionary
        dictionary.packed(rows)


@kernel
def _encode(
    values: Array, rows: Positions, slots: Positions, shift: np.uint64, entries: Array, codes: Positions
) -> int:
    """Return the number of entries, or 0 if they do not fit. A slot holds its entry's code plus one, or 0 if free."""
    one = np.uint64(1)
    last_slot = np.uint64(len(slots) - 1)
    count = 0
    for position in range(len(rows)):
        row = rows[position]
        value = values[row]
        slot = np.uint64(value) * _MULTIPLIER >> shift
        while slots[slot] and entries[slots[slot] - one] != value:
            slot = (slot + one) & last_slot
        if not slots[slot]:
            if count == len(entries):
                return 0
            entries[count] = value
            count += 1
            slots[slot] = count
        codes[row] = slots[slot] - one
    return count


@kernel
def _pack(codes: Positions, rows: Positions, width: np.uint64, words: Positions) -> None:
    pending = np.uint64(0)
    filled = np.uint64(0)
    word = np.uint64(0)
    for position in range(len(rows)):
        pending |= np.uint64(codes[rows[position]]) << filled
        filled += width
        # Storing every time is faster than asking whether the word is full.
        words[word] = np.uint32(pending)
        word += filled // _WORD_BITS
        pending >>= filled & _WORD_BITS
        filled %= _WORD_BITS
    words[word] = np.uint32(pending)
