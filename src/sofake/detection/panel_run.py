"""Asking a panel's sources, so that one's failure never takes the others with it."""

import errno
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sofake.core.errors import BadInput, SofakeError, first_line
from sofake.detection.fusion import Fusion
from sofake.detection.inputs import Input
from sofake.detection.sources.base import PanelSource
from sofake.schema.verdicts import NO_SIGN, Evidence

_MOST_REFUSALS = 3


class PanelRun:
    """One run of a panel over images.

    A source that refuses three images in a row, such as a service that is down, is not asked again in this run.

    Args:
        strict: raise at a source's first refusal, and where memory runs out. Neither may be scored as a wrong answer.
    """

    def __init__(self, sources: Sequence[PanelSource], fusion: Fusion, *, strict: bool = False) -> None:
        self._sources, self._fusion, self._strict = sources, fusion, strict
        self._refusals: defaultdict[str, list[str]] = defaultdict(list)

    def gather(self, inputs: Sequence[Input]) -> None:
        """Ask every source in turn, and add what it says to each input's `evidence`."""
        for source in self._sources:
            wanted = [entry for entry in inputs if self._should_ask(source, entry)]
            for start in range(0, len(wanted), source.batch_size):
                batch = wanted[start : start + source.batch_size]
                for entry, evidence in zip(batch, self._ask(source, batch), strict=True):
                    entry.evidence[source.name] = replace(evidence, source=source.name, revision=source.revision)

    def _should_ask(self, source: PanelSource, entry: Input) -> bool:
        if source.name in entry.evidence:
            return False
        if not source.only_if_flagged:
            return True
        so_far = self._fusion.judge_pixels(list(entry.evidence.values()), entry.size)
        return so_far.status != NO_SIGN

    def _ask(self, source: PanelSource, batch: Sequence[Input]) -> Sequence[Evidence]:
        refusals = self._refusals[source.name]
        if len(refusals) == _MOST_REFUSALS:
            return [Evidence(error=refusals[-1], failed=True)] * len(batch)
        try:
            found = source.examine(batch)
        except Exception as error:  # a model may fail in any way on an odd image
            refused = isinstance(error, SofakeError) and not isinstance(error, BadInput)
            if self._strict and refused:
                raise
            if self._strict and len(batch) == 1 and _is_out_of_memory(error):
                raise MemoryError(first_line(error)) from error
            if len(batch) == 1:
                refusals += [first_line(error)] if refused else []
                return [Evidence(error=first_line(error), failed=True)]
        else:
            refusals.clear()
            return found
        return [evidence for entry in batch for evidence in self._ask(source, [entry])]


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # torch has a class for it on accelerators alone, and OpenCV has none.
    return any(words in str(error).lower() for words in ("out of memory", "allocate memory", "insufficient memory"))
