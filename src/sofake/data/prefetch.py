"""Decoding rows in threads, ahead of the code that uses them."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_READERS = 4


def map_ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, with threads that stay a few items ahead of the caller, and no more."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_readers().submit(work, item))
            if len(pending) > 4 * _READERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for unwanted in pending:
            unwanted.cancel()


@functools.cache
def _readers() -> ThreadPoolExecutor:
    """One pool for the process. Each new thread may get a heap of its own, so a pool for each shard adds memory."""
    return ThreadPoolExecutor(_READERS)
