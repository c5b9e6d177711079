"""Making one shard. Its rows depend on the recipe and its own inputs alone, whoever makes it and whenever."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from sofake.core.batching import batched
from sofake.core.errors import BadInput
from sofake.data.audit.duplicates import NearDuplicates, is_blank, perceptual_hash
from sofake.data.writing.staging import Staging
from sofake.forge.backends.base import Backend, BuildContext, GeneratedImage
from sofake.forge.plan.index import InputIndex
from sofake.forge.plan.tasks import PHOTOGRAPH, IndexedImage, RowTask
from sofake.forge.provenance import license_of, provenance_of
from sofake.forge.recipe import BuildRecipe
from sofake.forge.stages.annotate import Annotator, DescribedImage
from sofake.forge.stages.blend import paste_back
from sofake.forge.stages.check import edit_fault
from sofake.forge.stages.describe import open_chat
from sofake.forge.stages.draft import Draft, RowDropped, draft_edit, draft_image, final_framing
from sofake.forge.stages.explain import TEMPLATE, rationale, row_facts, taught
from sofake.imaging.images import encode, open_image, resize, shrink
from sofake.imaging.masks import mask_box, mask_png
from sofake.models.checkpoints import portable_model
from sofake.models.vlm import Chat
from sofake.schema.facts import ImageFacts
from sofake.schema.sample import Drop, DropReason, Sample

_CHEAP_ATTEMPTS = 3


@dataclass(frozen=True)
class _Shard:
    """What the rows of one shard share: their inputs, their possible donors, and the images generated so far."""

    sources: Mapping[IndexedImage, DescribedImage]
    photographs: Sequence[DescribedImage]
    generated: NearDuplicates


class ShardBuilder:
    def __init__(self, recipe: BuildRecipe, staging: Staging, context: BuildContext, cache: Path) -> None:
        self._recipe, self._staging, self._context = recipe, staging, context
        self._index = InputIndex(staging.work)
        self._annotate = Annotator(recipe, cache, context.ledger, self._index.photographs())
        self._backends: dict[tuple[str, str], Backend] = {}

    def __call__(self, name: str) -> None:
        items, tasks = self._index.read_shard(self._recipe, name)
        annotated = self._annotate(items)
        photographs = [entry for entry in annotated if entry.item.origin == PHOTOGRAPH]
        shard = _Shard({entry.item: entry for entry in annotated}, photographs, NearDuplicates())
        rows: list[Sample | Drop] = []
        with tqdm(total=len(tasks), desc="Making rows", unit="row", leave=False, delay=1) as bar:
            for batch in _batches(tasks):
                rows += self._make(batch, shard)
                bar.update(len(batch))
        # Ids are hashes, so this mixes the classes.
        self._staging.write(name, sorted(rows, key=lambda row: row.id if isinstance(row, Sample) else row.name))

    def _make(self, tasks: Sequence[RowTask], shard: _Shard, attempt: int = 0) -> Iterator[Sample | Drop]:
        """Rows for tasks of one label and one generator. An edit that costs nothing is tried again in another place."""
        generator, editing = tasks[0].generator, tasks[0].editing
        drafts, dropped = [], []
        for task in tasks:
            source = shard.sources[task.item]
            try:
                if editing:
                    drafts.append(draft_edit(self._recipe, task, source, shard.photographs, attempt))
                else:
                    drafts.append(draft_image(self._recipe, task, source))
            except RowDropped as error:
                dropped.append((task, _drop(task, error.reason)))
            except BadInput as error:  # the file changed after it was indexed
                yield Drop(task.item.name, DropReason.UNREADABLE, str(error))
        for draft, output in self._run(drafts):
            row = self._finish(draft, output, shard)
            if isinstance(row, Drop):
                dropped.append((draft.task, row))
            else:
                yield row
        if dropped and editing and generator and generator.cheap and attempt + 1 < _CHEAP_ATTEMPTS:
            yield from self._make([task for task, _ in dropped], shard, attempt + 1)
        else:
            yield from (drop for _, drop in dropped)

    def _run(self, drafts: list[Draft]) -> Iterator[tuple[Draft, GeneratedImage | BadInput]]:
        def size(draft: Draft) -> tuple[int, int]:
            return draft.request.size if draft.task.editing else (0, 0)

        for _, same_size in itertools.groupby(sorted(drafts, key=size), size):
            batch = list(same_size)
            yield from zip(batch, self._backend(batch[0].task)([draft.request for draft in batch]), strict=True)

    def _backend(self, task: RowTask) -> Backend:
        if task.generator is None:
            return lambda requests: [GeneratedImage(request.image) for request in requests]
        key = _batch_key(task)
        if key not in self._backends:
            self._backends[key] = task.generator.open(self._context, task.editing)
        return self._backends[key]

    def _finish(self, draft: Draft, output: GeneratedImage | BadInput, shard: _Shard) -> Sample | Drop:
        task, request, mask, framing = draft.task, draft.request, draft.mask, draft.framing
        if isinstance(output, BadInput):
            return _drop(task, DropReason.FILTERED, str(output))
        image = open_image(output.image)
        if is_blank(image):
            return _drop(task, DropReason.BLANK, image=image)
        if mask is not None and task.generator and framing:
            image = resize(image, request.image.size)
            if task.generator.paste_back:
                image = paste_back(request.image, image, mask)
            if fault := edit_fault(request.image, image, mask, self._recipe.quality):
                return _drop(task, fault, image=image)
        else:
            if request.prompt:
                value = perceptual_hash(image)
                if duplicate := next(shard.generated.matches(value), None):
                    return _drop(task, DropReason.NEAR_DUPLICATE, f"looks the same as the row {duplicate}", image)
                shard.generated.add(value, task.id)
            framing = final_framing(self._recipe, task, image)
            image = framing.image(image)
        item, description = task.item, draft.source.description
        generator = (item.details.generator or task.generator.recorded_name) if task.generator else None
        facts = row_facts(task.label, image, mask, subject=draft.subject, generator=generator)
        explanation, author = self._explain(image, facts)
        provenance = provenance_of(self._recipe, draft, output)
        provenance |= {"post_processing": self._recipe.encoding.post_processing(framing), "explained_by": author}
        return Sample(
            id=task.id,
            image=self._recipe.encoding.save(image),
            label=task.label,
            group=item.group,
            mask=None if mask is None else mask_png(mask),
            bbox=None if mask is None else mask_box(mask),
            generator=generator,
            source=item.details.source,
            category=description.category,
            caption=description.caption,
            explanation=explanation,
            license=license_of(draft),
            provenance=provenance,
        )

    @functools.cached_property
    def _teacher(self) -> Chat | None:
        return open_chat(self._recipe.teacher, self._context.ledger) if self._recipe.teacher else None

    def _explain(self, image: Image.Image, facts: ImageFacts) -> tuple[str, str]:
        if self._recipe.teacher and self._teacher and (text := taught(self._teacher, image, facts)):
            return text, f"model: {portable_model(self._recipe.teacher.model)}"
        return rationale(facts), TEMPLATE


def _batches(tasks: list[RowTask]) -> Iterator[list[RowTask]]:
    for _, group in itertools.groupby(sorted(tasks, key=_batch_key), _batch_key):
        alike = list(group)
        yield from batched(alike, alike[0].generator.batch if alike[0].generator else 1)


def _batch_key(task: RowTask) -> tuple[str, str]:
    settings = task.generator.model_dump(exclude={"device", "offload", "key_env"}) if task.generator else {}
    return task.label, str(settings)


def _drop(task: RowTask, reason: DropReason, detail: str = "", image: Image.Image | None = None) -> Drop:
    name = f"{task.item.name} ({task.generator.name if task.generator else task.label})"
    return Drop(name, reason, detail, encode(shrink(image, 512), "JPEG") if image else None)
