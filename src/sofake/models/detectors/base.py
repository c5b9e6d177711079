"""What every detector shares: opening images ahead of the model, batching, and surviving a bad image."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, overload

from PIL import Image

from sofake.core.errors import BadInput, SofakeError, first_line
from sofake.core.images import ImageSource, open_image
from sofake.core.verdicts import Verdict


class Detector:
    """Call it with a path, bytes or a PIL image for a `Verdict`, or with several for a list of them.

    An image that cannot be read gets a verdict whose `error` says why. It never raises for one.
    """

    batch_size = 1
    note: str | None = None
    """What the model was trained on."""

    @overload
    def __call__(self, images: ImageSource) -> Verdict: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[Verdict]: ...
    def __call__(self, images: Any) -> Verdict | list[Verdict]:
        several = isinstance(images, Iterable) and not isinstance(images, str | bytes | Mapping)
        if several and not hasattr(images, "shape"):
            return list(self.stream(images))
        return next(self.stream([images], readers=0))

    def stream(self, images: Iterable[ImageSource], *, readers: int = 2) -> Iterator[Verdict]:
        """Verdicts in order, in constant memory. `readers` threads decode the next images while the model works."""
        prepared = _ahead(self._open, images, readers) if readers else map(self._open, images)
        while batch := list(itertools.islice(prepared, self.batch_size)):
            verdicts = iter(self._judge_safely([entry for entry in batch if not isinstance(entry, BadInput)]))
            for entry in batch:
                yield (
                    Verdict(error=str(entry))
                    if isinstance(entry, BadInput)
                    else replace(next(verdicts), note=self.note)
                )

    def _prepare(self, image: Image.Image) -> Any:
        """The work on one image that needs no model. It runs in a reader thread."""
        return image

    def _judge(self, batch: Sequence[Any]) -> list[Verdict]:
        raise NotImplementedError

    def _open(self, source: ImageSource) -> Any:
        try:
            return self._prepare(open_image(source))
        except BadInput as error:
            return error

    def _judge_safely(self, batch: Sequence[Any]) -> list[Verdict]:
        try:
            return self._judge(batch) if batch else []
        except Exception as error:  # a model may fail in any way on an odd image
            if isinstance(error, SofakeError) and not isinstance(error, BadInput):
                raise
            if len(batch) == 1:
                return [Verdict(error=f"the detector failed on this image: {first_line(error)}")]
            return [self._judge_safely([entry])[0] for entry in batch]


def _ahead(work: Any, items: Iterable[Any], threads: int) -> Iterator[Any]:
    with ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Future[Any]] = collections.deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
