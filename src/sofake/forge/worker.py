"""Making one shard. Its rows depend on the recipe and its own inputs alone, whoever makes it and whenever."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from sofake.core.errors import BadInput
from sofake.data.audit.duplicates import NearDuplicates, perceptual_hash
from sofake.data.writing.staging import Staging
from sofake.forge.backends.base import Backend, BuildContext, GeneratedImage
from sofake.forge.cache import AnnotationCache
from sofake.forge.plan.index import InputIndex
from sofake.forge.plan.tasks import PHOTOGRAPH, IndexedImage, RowTask
from sofake.forge.provenance import license_of, provenance_of
from sofake.forge.recipe import BuildRecipe
from sofake.forge.stages.annotate import Annotated, Annotator
from sofake.forge.stages.blend import paste_back
from sofake.forge.stages.check import edit_fault, is_blank
from sofake.forge.stages.describe import open_chat
from sofake.forge.stages.draft import Draft, Dropped, draft_edit, draft_image, final_framing
from sofake.forge.stages.explain import TEMPLATE, RowFacts, taught, templated
from sofake.imaging.images import encode, open_image, resize, shrink
from sofake.imaging.masks import mask_box, mask_png
from sofake.models.checkpoints import portable_model
from sofake.models.vlm import Chat
from sofake.schema.sample import Drop, DropReason, Sample

_CHEAP_ATTEMPTS = 3


@dataclass(frozen=True)
class _ShardContext:
    """What the rows of one shard share: their inputs, their possible donors, and the images generated so far."""

    sources: Mapping[IndexedImage, Annotated]
    photographs: Sequence[Annotated]
    generated: NearDuplicates


class ShardMaker:
    def __init__(self, recipe: BuildRecipe, staging: Staging, context: BuildContext, cache: Path) -> None:
        self._recipe, self._staging, self._workplace = recipe, staging, context
        self._index = InputIndex(staging.work)
        self._annotate = Annotator(recipe, AnnotationCache(cache), context.ledger, self._index.photographs())
        self._backends: dict[tuple[str, str], Backend] = {}

    def __call__(self, name: str) -> None:
        items, orders = self._index.read_shard(self._recipe, name)
        annotated = self._annotate(items)
        photographs = [entry for entry in annotated if entry.item.origin == PHOTOGRAPH]
        shard = _ShardContext({entry.item: entry for entry in annotated}, photographs, NearDuplicates())
        orders.sort(key=_batch_key)
        made: list[Sample | Drop] = []
        with tqdm(total=len(orders), desc="Making rows", unit="row", leave=False, delay=1) as bar:
            for _, alike in itertools.groupby(orders, _batch_key):
                queue = list(alike)
                size = queue[0].maker.batch if queue[0].maker else 1
                for start in range(0, len(queue), size):
                    made += self._make(queue[start : start + size], shard)
                    bar.update(len(queue[start : start + size]))
        shard.generated.close()
        # Ids are hashes, so this mixes the classes.
        self._staging.write(name, sorted(made, key=lambda row: row.id if isinstance(row, Sample) else row.name))

    def _make(self, orders: Sequence[RowTask], shard: _ShardContext, attempt: int = 0) -> Iterator[Sample | Drop]:
        """Rows for orders of one label and one maker. An edit that costs nothing is tried again in another place."""
        maker, editing = orders[0].maker, orders[0].editing
        drafts, dropped = [], []
        for order in orders:
            try:
                if editing:
                    drafts.append(
                        draft_edit(self._recipe, order, shard.sources[order.item], shard.photographs, attempt)
                    )
                else:
                    drafts.append(draft_image(self._recipe, order, shard.sources[order.item]))
            except Dropped as error:
                dropped.append((order, _drop(order, error.reason)))
            except BadInput as error:  # the file changed after it was indexed
                yield Drop(order.item.name, DropReason.UNREADABLE, str(error))
        for draft, output in self._run(drafts):
            row = self._finish(draft, output, shard)
            if isinstance(row, Drop):
                dropped.append((draft.order, row))
            else:
                yield row
        if dropped and editing and maker and maker.cheap and attempt + 1 < _CHEAP_ATTEMPTS:
            yield from self._make([order for order, _ in dropped], shard, attempt + 1)
        else:
            yield from (drop for _, drop in dropped)

    def _run(self, drafts: list[Draft]) -> Iterator[tuple[Draft, GeneratedImage | BadInput]]:
        def size(draft: Draft) -> tuple[int, int]:
            return draft.request.size if draft.order.editing else (0, 0)

        for _, same_size in itertools.groupby(sorted(drafts, key=size), size):
            batch = list(same_size)
            yield from zip(batch, self._backend(batch[0].order)([draft.request for draft in batch]), strict=True)

    def _backend(self, order: RowTask) -> Backend:
        if order.maker is None:
            return lambda requests: [GeneratedImage(request.image) for request in requests]
        key = _batch_key(order)
        if key not in self._backends:
            self._backends[key] = order.maker.open(self._workplace, order.editing)
        return self._backends[key]

    def _finish(self, draft: Draft, output: GeneratedImage | BadInput, shard: _ShardContext) -> Sample | Drop:
        order, request, mask, framing = draft.order, draft.request, draft.mask, draft.framing
        if isinstance(output, BadInput):
            return _drop(order, DropReason.FILTERED, str(output))
        image = open_image(output.image)
        if is_blank(image):
            return _drop(order, DropReason.BLANK, image=image)
        if mask is not None and order.maker and framing:
            image = resize(image, request.image.size)
            if order.maker.paste_back:
                image = paste_back(request.image, image, mask)
            if fault := edit_fault(request.image, image, mask, self._recipe.quality):
                return _drop(order, fault, image=image)
        else:
            if request.prompt:
                value = perceptual_hash(image)
                if twin := next(shard.generated.matches(value), None):
                    return _drop(order, DropReason.NEAR_DUPLICATE, f"looks the same as the row {twin}", image)
                shard.generated.add(value, order.id)
            framing = final_framing(self._recipe, order, image)
            image = framing.image(image)
        item, description = order.item, draft.source.description
        generator = (item.details.generator or order.maker.generator) if order.maker else None
        explanation, author = self._explain(RowFacts(order.label, image, mask, draft.subject, generator))
        provenance = provenance_of(self._recipe, draft, output)
        provenance |= {"post_processing": self._recipe.encoding.post_processing(framing), "explained_by": author}
        return Sample(
            id=order.id,
            image=self._recipe.encoding.save(image),
            label=order.label,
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
        return open_chat(self._recipe.teacher, self._workplace.ledger) if self._recipe.teacher else None

    def _explain(self, facts: RowFacts) -> tuple[str, str]:
        if self._recipe.teacher and self._teacher and (text := taught(self._teacher, facts)):
            return text, f"model: {portable_model(self._recipe.teacher.model)}"
        return templated(facts), TEMPLATE


def _batch_key(order: RowTask) -> tuple[str, str]:
    settings = order.maker.model_dump(exclude={"device", "offload", "key_env"}) if order.maker else {}
    return order.label, str(settings)


def _drop(order: RowTask, reason: DropReason, detail: str = "", image: Image.Image | None = None) -> Drop:
    name = f"{order.item.name} ({order.maker.name if order.maker else order.label})"
    return Drop(name, reason, detail, encode(shrink(image, 512), "JPEG") if image else None)
