"""Printing, and progress bars."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from salvage.api.display import Display, current_display
from salvage.pipeline.progress import listener


class _PlainConsole(Console):
    def print(self, *objects: Any, **kwargs: Any) -> None:
        # Names come from users' files, so neither markup nor a terminal's control codes may act.
        plain = [
            re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "?", each) if isinstance(each, str) else each for each in objects
        ]
        super().print(*plain, **kwargs)


output = _PlainConsole(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = _PlainConsole(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def show(lines: Iterable[str]) -> None:
    output.print("\n".join(lines))


@contextmanager
def progress_bar(title: str) -> Iterator[None]:
    """Show how far the enclosed stage is, on a terminal only."""
    columns = TextColumn(title), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bars:
        bar = bars.add_task(title, total=None)
        token = listener.set(lambda done, total: bars.update(bar, completed=done, total=total))
        try:
            yield
        finally:
            listener.reset(token)


class _Terminal(Display):
    def show(self, lines: Iterable[str]) -> None:
        show(lines)

    def stage(self, title: str) -> AbstractContextManager[None]:
        return progress_bar(title)

    def confirm(self, question: str) -> bool:
        return sys.stdin.isatty() and typer.confirm(question)


@contextmanager
def on_terminal() -> Iterator[None]:
    """Let the enclosed job print, draw progress bars and ask."""
    token = current_display.set(_Terminal())
    try:
        yield
    finally:
        current_display.reset(token)
