"""A panel as a function from images to verdicts."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from sofake.core.errors import BadInput
from sofake.detection.batches import InputBatch, map_batches
from sofake.detection.explanation import evidence_summary, explanation, summary, warnings
from sofake.detection.inputs import Input, Resumed
from sofake.detection.panel import Panel, PanelRun
from sofake.imaging.images import ImageSource
from sofake.schema.verdicts import INCONCLUSIVE, Evidence, Verdict

if TYPE_CHECKING:
    from sofake.detection.spec import DetectorSpec


class Detector:
    """Call it with a path, bytes or a PIL image for a `Verdict`, or with several for a list of them.

    Get one from `sofake.load_detector`. An image that cannot be read gets a verdict whose `error` says why: it never
    raises for one.
    """

    batch_size = 1
    """The most images that are judged at once."""
    note: str | None = None
    """What its models were trained on."""

    @overload
    def __call__(self, images: ImageSource) -> Verdict: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[Verdict]: ...
    def __call__(self, images: Any) -> Verdict | list[Verdict]:
        several = isinstance(images, Iterable) and not isinstance(images, str | bytes | Mapping)
        if several and not hasattr(images, "shape"):
            return list(self.stream(images))
        [verdict] = self.stream([images], readers=0)
        return verdict

    def stream(self, images: Iterable[ImageSource], *, readers: int = 2) -> Iterator[Verdict]:
        """Judge any number of images, of any size, in bounded memory.

        Args:
            images: paths, bytes or PIL images, from any iterable.
            readers: how many threads decode the next images while the models work.

        Returns:
            A verdict for each image, in order.
        """
        raise NotImplementedError


class PanelDetector(Detector):
    """The detector that `load_detector` returns."""

    def __init__(self, panel: Panel, spec: "DetectorSpec") -> None:
        self.panel, self.spec = panel, spec
        self.note, self.batch_size = panel.note, panel.batch_size

    def stream(self, images: Iterable[ImageSource | Resumed], *, readers: int = 2) -> Iterator[Verdict]:
        judge = functools.partial(self._judge, PanelRun(self.panel, strict=self.spec.scoring))
        return map_batches(judge, images, self.panel.prepare, self.batch_size, readers)

    def _judge(self, panel_run: PanelRun, batch: InputBatch) -> Iterator[Verdict]:
        panel_run.gather([entry for entry in batch if isinstance(entry, Input)])
        for entry in batch:
            yield unreadable(entry) if isinstance(entry, BadInput) else self._verdict(entry)

    def _verdict(self, entry: Input) -> Verdict:
        """The verdict on an input whose evidence has been gathered."""
        evidence = [entry.evidence[source.name] for source in self.panel.sources if source.name in entry.evidence]
        fusion, size = self.panel.fusion, entry.size
        decision = fusion.decide(evidence, size)
        region = fusion.locate(evidence, decision.label, size)
        author = next((each for each in reversed(evidence) if each.explanation), Evidence())
        # What is scored is the model's own text, and not ours.
        words = author.explanation if self.spec.scoring else explanation(author, decision, region.box, size)
        return Verdict(
            label=decision.label,
            scores=decision.scores,
            bbox=region.box,
            mask=region.mask,
            heat=region.heat,
            explanation=words,
            error=self._failure(evidence, decision.label),
            uncertain=decision.status == INCONCLUSIVE,
            note=self.note,
            answer=next((each.answer for each in reversed(evidence) if each.answer is not None), None),
            status=decision.status,
            summary=summary(decision, region.box, size),
            evidence=[replace(each, summary=evidence_summary(each)) for each in evidence],
            warnings=list(warnings(entry, evidence, decision)),
        )

    def _failure(self, evidence: Sequence[Evidence], label: str | None) -> str | None:
        """What went wrong with this image. A source that never loaded is no fault of the image, and only warns."""
        loaded = {source.name for source in self.panel.sources if source.reads_pixels}
        errors = [each for each in evidence if each.error and each.source in loaded]
        failures = [each for each in errors if each.failed]
        if failures and (label is None or self.spec.scoring):  # a score is the whole panel's, or it is asked again
            return f"the detector failed on this image: {failures[0].error}"
        return errors[0].error if errors and label is None else None


def unreadable(cause: BadInput) -> Verdict:
    return Verdict(error=str(cause), summary=f"The file could not be read: {cause}.")
