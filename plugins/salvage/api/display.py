"""Where a job tells what it is doing."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar


class Display:
    """Writes to the logger `salvage`. The command line's subclass prints, draws progress bars and asks."""

    def show(self, lines: Iterable[str]) -> None:
        logging.getLogger("salvage").info("%s", "\n".join(lines))

    def stage(self, title: str) -> AbstractContextManager[None]:
        return nullcontext()

    def confirm(self, question: str) -> bool:
        return False


current_display: ContextVar[Display] = ContextVar("display", default=Display())  # noqa: B039
