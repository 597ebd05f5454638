"""How far the current stage is, for whoever shows it."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)


def report_progress(done: int, total: int) -> None:
    show = listener.get()
    if show:
        show(done, total)
