"""Where suites run: in this process, or in a second one that imports Great Expectations while this one reads data.

A thread would not do, since importing holds the interpreter's lock.
"""

import gc
import os
import pickle
import select
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from salvage.guard.evidence import Evidence
    from salvage.guard.results import Check
    from salvage.guard.suite import Suite
    from salvage.store.attempt import Attempt

_MAX_SENT_BYTES = 1 << 27
"""A larger mask is not worth a second copy: its run takes far longer than the import."""
_PIPE_BYTES = 1 << 20
_STORE_CLIENTS = ("azure", "boto3", "botocore", "google", "psycopg2", "pyathena", "pyspark", "snowflake", "sqlalchemy")
"""Great Expectations imports each that is installed. The second process opens no store, so it hides them."""

_process: ContextVar[Popen[bytes] | None] = ContextVar("guard_process", default=None)


@contextmanager
def second_process() -> Iterator[None]:
    """Run the enclosed code's suites in a second process. Start it early, before the data libraries are loaded."""
    process = None if "great_expectations" in sys.modules else _start()
    token = _process.set(process)
    try:
        yield
    finally:
        _process.reset(token)
        if process:
            _stop(process)


def is_starting() -> bool:
    """Return whether the first suite would have to wait for the second process."""
    process = _process.get()
    if not process or not process.stdout or process.returncode is not None:
        return False
    has_answered, _, _ = select.select([process.stdout], [], [], 0)
    return not has_answered


def validate(
    suite: "Suite", parameters: dict[str, Any], evidence: "Evidence", subject: str, attempt: "Attempt | None" = None
) -> list["Check"]:
    """Run each rule whose parameters are set. The result also goes to the project that the attempt's Dataset names."""
    process = _process.get()
    if process and process.returncode is None:
        has_project = attempt and attempt.dataset.export.great_expectations
        if not has_project and evidence.mask.bits.nbytes <= _MAX_SENT_BYTES:
            # However that fails, the suite is run here, where a fault of its own is raised in the usual way.
            with suppress(Exception):
                return _ask(process, suite, parameters, evidence, subject)
        _stop(process)
    from salvage.guard import validation

    return validation.validate(suite, parameters, evidence, subject, attempt)


def _start() -> Popen[bytes] | None:
    # -P keeps the user's working folder from hiding a library. Any fault there recurs here, where it is shown.
    command = [sys.executable, "-P", "-m", __name__]
    try:
        return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pipesize=_PIPE_BYTES)
    except OSError:
        return None


def _ask(
    process: Popen[bytes], suite: "Suite", parameters: dict[str, Any], evidence: "Evidence", subject: str
) -> list["Check"]:
    assert process.stdin
    assert process.stdout
    _send(process.stdin, (suite, parameters, replace(evidence, read=_read_from_parent), subject))
    while True:
        kind, content = pickle.load(process.stdout)
        if kind == "checks":
            return content
        if kind == "read":
            _send(process.stdin, evidence.read(content))


def _stop(process: Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:  # closes the pipes and waits
        pass


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _answer(kind: str, content: Any) -> None:
    assert sys.__stdout__
    _send(cast(IO[bytes], sys.__stdout__.buffer), (kind, content))


def _read_from_parent(names: Sequence[str]) -> Any:
    _answer("read", names)
    return pickle.load(sys.stdin.buffer)


def _serve() -> None:
    """Answer the parent until it closes the pipe, as it also does by dying."""
    sys.stdout = sys.stderr  # nothing that a library prints may mix with the answers
    sys.modules.update(dict.fromkeys(name for name in _STORE_CLIENTS if name not in sys.modules))  # type: ignore[arg-type]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, on cores that the first process needs
    gc.disable()
    from salvage.guard import validation

    gc.freeze()
    gc.enable()
    _answer("ready", None)
    while True:
        checks = validation.validate(*pickle.load(sys.stdin.buffer))
        _answer("checks", checks)


if __name__ == "__main__":
    _serve()
