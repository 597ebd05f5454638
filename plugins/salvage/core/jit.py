"""Compiles plain Python loops with numba, which is imported only when there is enough work to repay loading it."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

ONE = np.uint64(1)
LITTLE_WORK = 150_000
"""The interpreter does this much work in a fraction of the time that loading numba takes."""

# Kernels allocate nothing, so they need no reference counts, which are slow both to compile and to run.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_unregistered: list[tuple[Callable[..., Any], Callable[..., Any]]] = []
_loading = Lock()
_work_left_to_interpret = 30 * LITTLE_WORK


def popcount(word: np.uint64) -> int:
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
            chosen = function if _may_interpret(work(*arguments)) else _compiled(function)
        return chosen(*arguments)

    # numba watches only a kernel's own file, so its cached name must change with the helpers in the files beside it.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
    _unregistered.append((run, function))
    return cast(Function, run)


def kernel_unless_small(work: Callable[..., float]) -> Callable[[Function], Function]:
    """A kernel that is interpreted while its calls are few and `work`, given their arguments, says they are small."""
    return lambda function: kernel(function, work)


@cache
def _checksum(folder: Path) -> int:
    return crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def _may_interpret(work: float) -> bool:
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
    import numba.extending

    @numba.extending.intrinsic
    def instruction(_context: Any, word: Any) -> Any:
        return numba.int64(numba.uint64), lambda _context, builder, _signature, words: builder.ctpop(words[0])

    numba.extending.overload(popcount)(lambda word: lambda word: instruction(word))  # type: ignore[call-arg]
    return numba


def _register(name: Callable[..., Any], body: Callable[..., Any]) -> None:
    _numba().extending.overload(name, jit_options=_OPTIONS, strict=False)(lambda *_: body)
