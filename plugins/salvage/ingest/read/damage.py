"""Tells a damaged file, which no retry mends, from a fault of the storage, which a retry may."""

import csv
import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from salvage.errors import InputError
from salvage.ingest.read import limits

_DECODERS = {"pyarrow", "zipfile", "gzip", "_compression", "compression"}


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Name the file in every refusal, and refuse a file that a decoder cannot read."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None
    except csv.Error:
        raise InputError(f"{file}: {limits.LONG_CELL}") from None
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(cause := error.__context__, OSError) and not _is_damage(cause):
            raise cause from None  # zipfile reports a failed read as a bad archive
        if not _is_damage(error):
            raise
        why = str(error).partition("\n")[0][:120]
        raise InputError(f"{file}: it is cut short or damaged ({why}); copy or export it again") from None


def _is_damage(error: Exception) -> bool:
    # Decoders raise errors of every type, OSError too, so what counts is who raised it.
    if number := getattr(error, "errno", None):
        return bool(number == errno.EINVAL)  # a seek to before the start, as a bad zip directory asks for
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return packages[-1] in _DECODERS and "fsspec" not in packages  # some filesystems are Arrow's, under fsspec
