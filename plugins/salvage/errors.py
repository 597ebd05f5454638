"""Errors in the data or the settings. Storage and network faults stay `OSError`, and are retried."""

from collections.abc import Iterable
from difflib import get_close_matches


class SalvageError(Exception):
    """The message names what went wrong and the way out, and is shown without a traceback."""


class InputError(SalvageError, ValueError):
    """The data or the settings cannot be used as they are."""


class ConnectionNotFoundError(InputError):
    """Airflow gave no connection of this id. It says the same when a secrets backend is down, so tasks retry."""


class GuardError(SalvageError):
    """An expectation of severity `fail` was not met."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> str:
    """Say that there is no such `kind`, and which valid name is nearest."""
    by_lowercase = {str(candidate).lower(): candidate for candidate in known}
    nearest = get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0)
    message = f"there is no {kind} {name!r}"
    if nearest:
        message += f"; the nearest is {by_lowercase[nearest[0]]!r}"
    return message


def require_columns(wanted: Iterable[object], known: Iterable[object], setting: str) -> None:
    """Raise `InputError` if the setting names a column that the table lacks."""
    names = set(known)
    for name in wanted:
        if name not in names:
            raise InputError(f"{setting}: {unknown_name('column', name, names)}")
