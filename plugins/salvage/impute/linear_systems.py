"""Solving one small linear system for each row of a table.

Rows with the same pattern of gaps share a system, so it is factored once. Systems of the same size are stacked and
solved in one numpy call.
"""

from typing import NamedTuple

import numpy as np

from salvage.core.tables import Array, Flags

_BATCH_CELLS = 1 << 18  # a batch of this size stays in the processor's cache


class _Batch(NamedTuple):
    """Patterns of the same size. The first axis of each array is the pattern."""

    rows: Array
    """The rows with each pattern, padded by repeating the last one. Shape (patterns, 1, rows)."""
    columns: Array
    """Shape (patterns, size, 1)."""
    row_counts: Array
    """Without the padding. Shape (patterns, 1, 1)."""


class RowSystems:
    """For each row, the system `matrix[chosen, chosen] @ x = right[chosen]` on that row's chosen columns."""

    def __init__(self, chosen: Flags) -> None:
        packed = np.ascontiguousarray(np.packbits(chosen, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        order = np.argsort(keys, kind="stable")
        _, starts, row_counts = np.unique(keys[order], return_index=True, return_counts=True)
        patterns = chosen[order[starts]]
        sizes = patterns.sum(axis=1)
        # Row counts are rounded up to a power of 4, so that there are few batches and padding wastes little.
        padded_counts = 4 ** np.ceil(np.log2(row_counts) / 2).astype(int)
        shapes = set(zip(sizes[sizes > 0].tolist(), padded_counts[sizes > 0].tolist(), strict=True))

        self.work = float(np.sum(sizes.astype(float) ** 3))
        self.batches: list[_Batch] = []
        for size, padded_count in sorted(shapes):
            same_shape = np.flatnonzero((sizes == size) & (padded_counts == padded_count))
            per_batch = max(1, _BATCH_CELLS // (size * max(size, padded_count)))
            for start in range(0, len(same_shape), per_batch):
                members = same_shape[start : start + per_batch]
                counts = row_counts[members, None]
                rows = order[starts[members, None] + np.minimum(np.arange(counts.max()), counts - 1)]
                columns = patterns[members].nonzero()[1].reshape(-1, size, 1)
                self.batches.append(_Batch(rows[:, None, :], columns, counts[:, :, None]))

    def solve(self, matrix: Array, right: Array, inverse_sum: Array | None = None) -> Array:
        """Return each row's solution, with 0 outside its chosen columns.

        If `inverse_sum` is given, the inverse of every row's system is added to it.
        """
        # `take` and `put` would copy an array that is not in C order, once for every batch.
        matrix = np.ascontiguousarray(matrix)
        right = np.ascontiguousarray(right)
        solved = np.zeros(right.shape)
        width = len(matrix)
        for rows, columns, row_counts in self.batches:
            matrix_cells = columns * width + columns.mT
            right_cells = rows * width + columns
            if inverse_sum is None:
                solved.put(right_cells, np.linalg.solve(matrix.take(matrix_cells), right.take(right_cells)))
            else:
                inverse = np.linalg.inv(matrix.take(matrix_cells))
                solved.put(right_cells, inverse @ right.take(right_cells))
                np.add.at(inverse_sum.ravel(), matrix_cells.ravel(), (inverse * row_counts).ravel())
        return solved
