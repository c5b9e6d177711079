"""Reading images ahead of the models, with a bound on the pixels that are in memory at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from sofake.core.errors import BadInput
from sofake.detection.inputs import Input, PartlyJudged
from sofake.imaging.images import ImageSource

T = TypeVar("T")
InputBatch = list[Input | BadInput]

PIXELS_IN_FLIGHT = 64_000_000
"""An image larger than this is judged alone."""
_BYTES_A_PIXEL = 4


class _Reading(NamedTuple):
    pixels: int
    entry: Future[Input | BadInput]


def map_batches(
    judge: Callable[[InputBatch], Iterator[T]],
    images: Iterable[ImageSource | PartlyJudged],
    prepare: Callable[[Input], None],
    batch_size: int,
    readers: int,
) -> Iterator[T]:
    """Call `judge` on the images, batch by batch and in order, and yield what it yields.

    Args:
        judge: is given each image as an `Input`, or as the reason that it cannot be read.
        images: any iterable.
        prepare: is called on each `Input` first, in a reader thread.
        batch_size: the most images in a batch. A batch of large images has fewer.
        readers: the number of threads that work ahead of `judge`. With 0, nothing is done ahead.
    """
    queue: deque[_Reading] = deque()
    longest_queue = batch_size * 2 if readers else batch_size
    pool = ThreadPoolExecutor(max(readers, 1))
    try:
        for image in images:
            entry, pixels = _open(image)
            while queue and _pixels(queue) + pixels > PIXELS_IN_FLIGHT:
                yield from judge(_take(queue, batch_size))
            queue.append(_Reading(pixels, pool.submit(_prepared, entry, prepare)))
            if len(queue) >= longest_queue:
                yield from judge(_take(queue, batch_size))
        while queue:
            yield from judge(_take(queue, batch_size))
    finally:
        pool.shutdown(cancel_futures=True)


def _open(image: ImageSource | PartlyJudged) -> tuple[Input | BadInput, int]:
    """The input, and the memory that it will take, counted in pixels."""
    try:
        entry = Input(image)
    except BadInput as error:
        return BadInput(str(error)), 0
    width, height = entry.size
    return entry, width * height + len(entry.data or b"") // _BYTES_A_PIXEL


def _prepared(entry: Input | BadInput, prepare: Callable[[Input], None]) -> Input | BadInput:
    try:
        if isinstance(entry, Input):
            prepare(entry)
    except BadInput as error:
        return BadInput(str(error))  # without the traceback, whose frames hold the pixels
    return entry


def _take(queue: deque[_Reading], batch_size: int) -> InputBatch:
    """A batch takes at most half of the pixels, so that the readers can fill the other half meanwhile."""
    taken = [queue.popleft()]
    while queue and len(taken) < batch_size and _pixels([*taken, queue[0]]) <= PIXELS_IN_FLIGHT // 2:
        taken.append(queue.popleft())
    return [reading.entry.result() for reading in taken]


def _pixels(readings: Iterable[_Reading]) -> int:
    return sum(reading.pixels for reading in readings)
