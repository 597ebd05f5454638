"""One small linear system for each row, factored once for each pattern of gaps and solved in batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from salvage.core.tables import Flags

Matrix = NDArray[Any]

_BATCH_CELLS = 1 << 18


class Systems:
    """For each row, the system that a square matrix has on that row's chosen columns."""

    def __init__(self, chosen: Flags) -> None:
        packed = np.ascontiguousarray(np.packbits(chosen, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        order = np.argsort(keys, kind="stable")
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        patterns = chosen[order[starts]]
        # Patterns of one size and about as many rows form a batch. Short ones are padded with their last row.
        sizes, depths = patterns.sum(axis=1), 4 ** np.ceil(np.log2(counts) / 2).astype(int)
        self.work = float(np.sum(sizes.astype(float) ** 3))
        self.batches = []
        for size, depth in sorted({*zip(sizes[sizes > 0].tolist(), depths[sizes > 0].tolist(), strict=True)}):
            alike = np.flatnonzero((sizes == size) & (depths == depth))
            step = max(1, _BATCH_CELLS // (size * max(size, depth)))
            for start in range(0, len(alike), step):
                some = alike[start : start + step]
                count = counts[some, None]
                rows = order[starts[some, None] + np.minimum(np.arange(count.max()), count - 1)]
                columns = patterns[some].nonzero()[1].reshape(-1, size, 1)
                self.batches.append((rows[:, None, :], columns, count[:, :, None]))

    def solve(self, matrix: Matrix, right: Matrix, inverses: Matrix | None = None) -> Matrix:
        """Each row's solution, zero off its chosen columns. Adds every row's inverse into `inverses`, if given."""
        # `take` and `put` would copy an array that is not in C order, once for every batch.
        matrix, right = np.ascontiguousarray(matrix), np.ascontiguousarray(right)
        solved, width = np.zeros(right.shape), len(matrix)
        for rows, columns, counts in self.batches:
            square, cells = columns * width + columns.mT, rows * width + columns
            if inverses is None:
                solved.put(cells, np.linalg.solve(matrix.take(square), right.take(cells)))
            else:
                inverse = np.linalg.inv(matrix.take(square))
                solved.put(cells, inverse @ right.take(cells))
                np.add.at(inverses.ravel(), square.ravel(), (inverse * counts).ravel())
        return solved
