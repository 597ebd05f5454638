"""Compiling plain Python loops with numba, which is imported only when there is enough work to repay loading it.

A kernel is a function that Python calls, and a helper is one that only kernels call. Neither may allocate an array.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np

from salvage.core.imports import deferred

Function = TypeVar("Function", bound=Callable[..., Any])

ONE = np.uint64(1)
"""For shifting and masking words. With a plain 1, numba would turn the result into a float."""

LITTLE_WORK = 150_000
"""The interpreter does this much work in a fraction of the time that loading numba takes."""

# Kernels allocate nothing, so they need no reference counts, which are slow both to compile and to run.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Pairs of the function that kernels call and the body to compile for it. numba learns of them once it is loaded.
_unregistered: list[tuple[Callable[..., Any], Callable[..., Any]]] = []
_loading = Lock()
_work_left_to_interpret = 30 * LITTLE_WORK  # after many small calls, loading numba pays too


def popcount(word: np.uint64) -> int:
    """Count the bits that are set. In a kernel, this is one processor instruction."""
    return int(word).bit_count()


def helper(function: Function) -> Function:
    """Let kernels call this function."""
    _unregistered.append((function, function))
    return function


def kernel(function: Function, work: Callable[..., float] = lambda *_: np.inf) -> Function:
    """Run this function as machine code, cached on disk and without the GIL. Other kernels may call it too."""

    @wraps(function)
    def run(*arguments: Any) -> Any:
        with _loading:
            chosen = function if may_interpret(work(*arguments)) else _compiled(function)
        return chosen(*arguments)

    # numba watches only a kernel's own file, so its cached name must change with the helpers in the files beside it.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
    _unregistered.append((run, function))
    return cast(Function, run)


def kernel_unless_small(work: Callable[..., float]) -> Callable[[Function], Function]:
    """Make a kernel that is interpreted while its calls are few and small. `work` sizes a call from its arguments."""
    return lambda function: kernel(function, work)


def always_compile() -> None:
    """Compile every kernel that this process calls from now on, however small the call."""
    _numba()


@cache
def _checksum(folder: Path) -> int:
    return crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def may_interpret(work: float) -> bool:
    """Return whether this much work is done sooner without numba, and count it against the allowance."""
    global _work_left_to_interpret
    _work_left_to_interpret -= int(min(work, LITTLE_WORK))
    return work <= LITTLE_WORK and _work_left_to_interpret > 0 and "numba" not in sys.modules


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    numba = _numba()
    while _unregistered:
        _register(*_unregistered.pop())
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the install nor the home folder can be written
        return numba.njit(function, nogil=True, **_OPTIONS)


@cache
def _numba() -> Any:
    """Import numba, and teach it `popcount`."""
    import numba.extending

    # This module imports scipy's linear algebra only to see that it is there.
    with deferred("scipy.linalg.cython_blas"):
        import numba.np.arraymath

    @numba.extending.intrinsic
    def count_bits(_typing_context: Any, word: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.ctpop(arguments[0])

        return numba.int64(numba.uint64), generate

    # `overload` takes a function from argument types to an implementation. Their signatures must be the same.
    numba.extending.overload(popcount)(lambda word: lambda word: count_bits(word))  # type: ignore[call-arg]
    return numba


def _register(called: Callable[..., Any], body: Callable[..., Any]) -> None:
    _numba().extending.overload(called, jit_options=_OPTIONS, strict=False)(lambda *_: body)
