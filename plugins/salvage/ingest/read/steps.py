"""Reading that pauses between its steps, so that many small files can take each step together.

Reading a file runs more code than the processor's caches hold. Taking one step for many files before the next keeps
that step's code there, which is twice as fast. Each file is still judged alone, by the same functions.
"""

import gc
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from salvage.ingest.read.delimited import TextBlock
from salvage.ingest.read.raw_table import Block, Floats

T = TypeVar("T")
Request = tuple[Block, Floats]
Steps = Generator[Request | None, pa.Table | None, T]
"""Yields at each pause, and returns its result. Where it yields a block, it may be sent that block's table."""


def in_turns(jobs: Sequence[Steps[T]]) -> list[T]:
    """Take one step of each job in turn until all have ended, and return their results in order."""
    running = dict(enumerate(jobs))
    results = {}
    tables: dict[int, pa.Table] = {}
    # The collector would take what the jobs hold between steps for long-lived, and search the whole heap in vain.
    pauses_collector = len(jobs) > 1 and gc.isenabled()
    try:
        if pauses_collector:
            gc.disable()
        while running:
            requests = {}
            for place, job in list(running.items()):
                try:
                    requests[place] = job.send(tables.pop(place, None))
                except StopIteration as end:
                    results[place] = end.value
                    del running[place]
            tables = dict(_split_together(requests))
    finally:
        if pauses_collector:
            gc.enable()
        for job in running.values():
            job.close()
    return [results[place] for place in range(len(jobs))]


def _split_together(requests: Mapping[int, Request | None]) -> Iterator[tuple[int, pa.Table]]:
    """Split the blocks of one layout in one call, since starting Arrow's reader takes longer than a small block."""
    alike: dict[tuple[object, Floats], dict[int, TextBlock]] = defaultdict(dict)
    for place, request in requests.items():
        if request and isinstance(request[0], TextBlock) and request[0].can_be_joined():
            alike[request[0].text.layout, request[1]][place] = request[0]
    for (_, floats), blocks in alike.items():
        if floats.columns and len(blocks) > 1:
            yield from zip(blocks, TextBlock.split_all(list(blocks.values()), floats), strict=False)
