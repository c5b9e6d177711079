"""Bounded queues in front of the models. Images from different clients are judged together in one batch."""

import asyncio
import itertools
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from starlette.exceptions import HTTPException

from sofake.core.errors import first_line
from sofake.detection.detector import Detector
from sofake.detection.inputs import PartlyJudged
from sofake.schema.verdicts import NO_SIGN, Verdict

BUSY = "The server is busy. Send the request again after the seconds in Retry-After."
_UNEXPLAINED = "The language model was busy, so this verdict has no explanation. Send the image again for one."
_MOST_WAITING_BYTES = 512 << 20
# A source that is down is left out for the rest of a run, so runs must end now and then for it to be tried again.
_LONGEST_RUN = 256


class Busy(HTTPException):
    """There is no room for more images now."""

    def __init__(self, status: int = 429) -> None:
        super().__init__(status, BUSY, {"Retry-After": "2"})


@dataclass(frozen=True)
class _Job:
    image: PartlyJudged
    size: int
    verdict: Future[Verdict] = field(default_factory=Future)


class BatchQueue:
    """One detector, the thread that runs it, and the images that wait for it.

    Attributes:
        waiting: how many images have been admitted and not yet answered.
    """

    def __init__(self, detector: Detector, capacity: int) -> None:
        self._detector, self._capacity = detector, capacity
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.waiting = self._waiting_bytes = 0
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def has_room(self, images: int = 1, size: int = 0) -> bool:
        return self.waiting + images <= self._capacity and self._waiting_bytes + size <= _MOST_WAITING_BYTES

    def submit(self, images: Sequence[PartlyJudged], also_held: int = 0) -> list[Future[Verdict]]:
        """Admit all of the images, or raise `Busy`. One whose future is cancelled before its turn is not judged.

        `also_held` is the bytes that the caller keeps for each image while it waits.
        """
        jobs = [_Job(image, len(image.data) + also_held) for image in images]
        size = sum(job.size for job in jobs)
        with self._lock:
            if not self.has_room(len(images), size):
                raise Busy
            self.waiting += len(images)
            self._waiting_bytes += size
        for job in jobs:
            self._queue.put(job)
        return [job.verdict for job in jobs]

    def close(self) -> None:
        """Finish what was admitted, and stop."""
        self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        while first := self._queue.get():
            self._run(itertools.chain([first], itertools.islice(self._already_waiting(), _LONGEST_RUN)))
            del first  # or an idle queue would hold the last upload

    def _already_waiting(self) -> Iterator[_Job]:
        while not self._queue.empty():
            job = self._queue.get()
            if job is None:
                self._queue.put(None)  # for `_work` to find
                return
            yield job

    def _run(self, jobs: Iterator[_Job]) -> None:
        started: deque[_Job] = deque()

        def images() -> Iterator[PartlyJudged]:
            for job in jobs:
                if job.verdict.set_running_or_notify_cancel():
                    started.append(job)
                    yield job.image
                else:
                    self._release(job)

        try:
            for verdict in self._detector.stream(images()):
                self._answer(started.popleft(), verdict)
        except (Exception, SystemExit):  # such as memory running out: one client's image must not fail the others'
            for job in started:
                self._answer(job, self._judge_alone(job))

    def _judge_alone(self, job: _Job) -> Verdict:
        try:
            [verdict] = self._detector.stream([job.image], readers=0)
        except (Exception, SystemExit) as error:
            return Verdict(error=f"the server failed on this image: {first_line(error)}", summary="It was not judged.")
        return verdict

    def _answer(self, job: _Job, verdict: Verdict) -> None:
        self._release(job)
        job.verdict.set_result(verdict)

    def _release(self, job: _Job) -> None:
        with self._lock:
            self.waiting -= 1
            self._waiting_bytes -= job.size


class QueuedDetector:
    """Judges uploads. An image that waits for its explanation holds up no other image's verdict.

    Attributes:
        queues: by name: `verdicts`, and `explanations` if the panel has a guided language model.
    """

    def __init__(self, detector: Detector, queue_size: int) -> None:
        self.detector, self.queue_size = detector, queue_size
        self._explainers = [source for source in detector.sources if source.explains]
        quick = replace(detector, sources=[source for source in detector.sources if not source.explains])
        self.queues = {"verdicts": BatchQueue(quick, queue_size)}
        if self._explainers:
            self.queues["explanations"] = BatchQueue(detector, queue_size)

    def submit(self, files: Sequence[bytes], *, explain: bool) -> list[Awaitable[Verdict]]:
        """Admit all of the files, or raise `Busy`. Await each verdict: cancelling the wait gives up its place."""
        explains_all = explain and any(not source.only_if_flagged for source in self._explainers)
        if explains_all and not self.queues["explanations"].has_room(len(files), sum(map(len, files))):
            raise Busy
        futures = self.queues["verdicts"].submit([PartlyJudged(data) for data in files])
        return [self._verdict(data, future, explain) for data, future in zip(files, futures, strict=True)]

    def close(self) -> None:
        for each in self.queues.values():
            each.close()

    async def _verdict(self, data: bytes, future: Future[Verdict], explain: bool) -> Verdict:
        verdict = await asyncio.wrap_future(future)
        wanted = any(verdict.status != NO_SIGN or not source.only_if_flagged for source in self._explainers)
        if not (explain and verdict.status and wanted):
            return verdict
        masks = [verdict.mask, *(evidence.mask for evidence in verdict.evidence)]
        held = sum(mask.nbytes for mask in masks if mask is not None)
        try:
            [explained] = self.queues["explanations"].submit([PartlyJudged(data, verdict.evidence)], held)
        except Busy:
            return replace(verdict, warnings=[*verdict.warnings, _UNEXPLAINED])
        return await asyncio.wrap_future(explained)
