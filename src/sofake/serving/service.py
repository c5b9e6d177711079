"""A detector behind queues: one lane for verdicts, and another for a language model's slow explanations."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from sofake.detection.detector import Detector
from sofake.detection.inputs import PartlyJudged
from sofake.schema.verdicts import NO_SIGN, Verdict
from sofake.serving.queues import BatchQueue, Busy

_UNEXPLAINED = "The language model was busy, so this verdict has no explanation. Send the image again for one."


class QueuedDetector:
    """Judges uploads. An image that waits for its explanation holds up no other image's verdict.

    Attributes:
        lanes: by name: `verdicts`, and `explanations` if the panel has a guided language model.
    """

    def __init__(self, detector: Detector, queue_size: int) -> None:
        self.detector, self.queue_size = detector, queue_size
        self._explainers = [source for source in detector.sources if source.explains]
        quick = replace(detector, sources=[source for source in detector.sources if not source.explains])
        self.lanes = {"verdicts": BatchQueue(quick, queue_size)}
        if self._explainers:
            self.lanes["explanations"] = BatchQueue(detector, queue_size)

    def submit(self, files: Sequence[bytes], *, explain: bool) -> list["asyncio.Task[Verdict]"]:
        """A task for each file's verdict. Cancelling one gives up its place.

        Args:
            files: the images' bytes.
            explain: False leaves out the language model, however the detector was loaded.

        Raises:
            Busy: there is no room for all of them, so none was admitted.
        """
        explains_all = explain and any(not source.only_if_flagged for source in self._explainers)
        if explains_all and not self.lanes["explanations"].has_room(len(files), sum(map(len, files))):
            raise Busy
        futures = self.lanes["verdicts"].submit([PartlyJudged(data) for data in files])
        tasks = []
        for data, future in zip(files, futures, strict=True):
            tasks.append(asyncio.create_task(self._verdict(data, future, explain)))
            tasks[-1].add_done_callback(lambda _, future=future: future.cancel())  # type: ignore[misc]
        return tasks

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.close()

    async def _verdict(self, data: bytes, future: Future[Verdict], explain: bool) -> Verdict:
        verdict = await asyncio.wrap_future(future)
        if not (explain and self._wants_explanation(verdict)):
            return verdict
        masks = [verdict.mask, *(evidence.mask for evidence in verdict.evidence)]
        held = sum(mask.nbytes for mask in masks if mask is not None)
        try:
            [explained] = self.lanes["explanations"].submit([PartlyJudged(data, verdict.evidence)], held)
        except Busy:
            return replace(verdict, warnings=[*verdict.warnings, _UNEXPLAINED])
        return await asyncio.wrap_future(explained)

    def _wants_explanation(self, verdict: Verdict) -> bool:
        if verdict.status is None:
            return False
        unflagged = verdict.status == NO_SIGN
        return any(not (source.only_if_flagged and unflagged) for source in self._explainers)
