"""Compiling every numba kernel ahead of its first use, by running each on a small simulated table."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from salvage.core.jit import always_compile
from salvage.impute import Imputer
from salvage.maximizer import maximize
from salvage.maximizer.greedy import greedy
from salvage.store.parquet.dictionary import compile_encoder
from salvage.training.trees import Trees

# Scattered gaps in this many columns cannot be proved, so the search goes through all its stages.
_SEARCHED_SHAPE = (300, 150)
_MISSING_SHARE = 0.02
_EFFORT = 0.05
_PACKED_SHAPE = (1024, 1024)  # smaller arrays are packed without a kernel


def compile_kernels() -> None:
    """Compile all inner loops into numba's cache, so that no later run waits for the compiler.

    Run it once after installing or upgrading, as the user who runs Salvage. The cache is beside the package, or in
    `NUMBA_CACHE_DIR` if that is set.

    Example:
        >>> compile_kernels()  # doctest: +SKIP
    """
    always_compile()
    random = np.random.default_rng(0)
    table = random.normal(size=_SEARCHED_SHAPE).cumsum(axis=0)
    table[random.random(table.shape) < _MISSING_SHARE] = np.nan
    maximize(table, effort=_EFFORT)

    # numba compiles once for each type of array, and pandas hands out read-only ones.
    for dtype in (np.float32, np.float64):
        for is_writeable in (True, False):
            values = np.zeros(_PACKED_SHAPE, dtype)
            values.flags.writeable = is_writeable
            greedy(values)

    compile_encoder()
    timed = np.column_stack([np.arange(len(table)), table[:, :3]])
    Imputer(time=0, causal=True).fit_transform(timed)
    _predict_with_trees(timed)


def _predict_with_trees(values: np.ndarray) -> None:
    forest = ExtraTreesRegressor(n_estimators=1, max_depth=1, random_state=0).fit(values, values[:, 0])
    Trees.of_forest(forest, classes=np.zeros(0, np.intp), baseline=np.zeros(1), share=1).predict(values)
