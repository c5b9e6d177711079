"""Making one shard. Its rows depend on the recipe and its own inputs alone, whoever makes it and whenever."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from sofake.core.errors import BadInput
from sofake.core.hashing import digest, seeded
from sofake.core.images import encode, open_image, resize, shrink
from sofake.core.labels import TAMPERED
from sofake.core.masks import mask_box, mask_png
from sofake.core.records import Drop, DropReason, Sample
from sofake.data.duplicates import NearDuplicates, perceptual_hash
from sofake.data.staging import Staging
from sofake.forge.annotate import Annotated, Annotator
from sofake.forge.backends import Backend, open_backend
from sofake.forge.cache import Cache
from sofake.forge.describe import open_chat
from sofake.forge.editors import paste_back
from sofake.forge.explain import Facts, taught, templated
from sofake.forge.index import PHOTOGRAPH, Index
from sofake.forge.orders import Draft, Dropped, Order, draft_edit, draft_image, plan_orders
from sofake.forge.provenance import license_of, provenance_of
from sofake.forge.quality import edit_fault, is_blank
from sofake.forge.recipe import BuildRecipe, Maker
from sofake.models.chat import Chat
from sofake.models.services import Ledger
from sofake.models.stored import portable_model

_FREE_ATTEMPTS = 3


@dataclass(frozen=True)
class _ShardContext:
    """What the rows of one shard share: their possible donors, and the images generated so far."""

    photographs: Sequence[Annotated]
    generated: NearDuplicates


class ShardMaker:
    def __init__(self, recipe: BuildRecipe, staging: Staging, cache: Path) -> None:
        self._recipe, self._staging, self._index = recipe, staging, Index(staging.work)
        self._ledger = Ledger(staging.folder / "requests", recipe.max_requests)
        self._annotate = Annotator(recipe, Cache(cache), self._ledger, self._index.photographs())
        self._backends: dict[str, Backend] = {}

    def __call__(self, name: str) -> None:
        annotated = self._annotate(self._index.items(name))
        shard = _ShardContext([entry for entry in annotated if entry.item.origin == PHOTOGRAPH], NearDuplicates())
        orders = sorted(plan_orders(self._recipe, name, annotated), key=_batch_key)
        made: list[Sample | Drop] = []
        with tqdm(total=len(orders), desc="Making rows", unit="row", leave=False, delay=1) as bar:
            for _, alike in itertools.groupby(orders, _batch_key):
                queue = list(alike)
                size = queue[0].maker.batch_size if queue[0].maker else 1
                for start in range(0, len(queue), size):
                    made += self._make(queue[start : start + size], shard)
                    bar.update(len(queue[start : start + size]))
        shard.generated.close()
        # Ids are hashes, so this mixes the classes.
        self._staging.write(name, sorted(made, key=lambda row: row.id if isinstance(row, Sample) else row.name))

    def _make(self, orders: Sequence[Order], shard: _ShardContext, attempt: int = 0) -> Iterator[Sample | Drop]:
        """Rows for orders of one label and one maker. An edit that costs nothing is tried again in another place."""
        maker, editing = orders[0].maker, orders[0].label == TAMPERED
        drafts, dropped = [], []
        for order in orders:
            try:
                if editing:
                    drafts.append(draft_edit(self._recipe, order, shard.photographs, attempt))
                else:
                    drafts.append(draft_image(self._recipe, order))
            except Dropped as error:
                dropped.append((order, _drop(order, error.reason)))
            except BadInput as error:  # the file changed after it was indexed
                yield Drop(order.source.item.name, DropReason.UNREADABLE, str(error))
        for draft, output in self._run(maker, editing, drafts):
            row = self._finish(draft, output, shard)
            if isinstance(row, Drop):
                dropped.append((draft.order, row))
            else:
                yield row
        free = editing and maker is not None and maker.backend in ("built-in", "autoencoder")
        if dropped and free and attempt + 1 < _FREE_ATTEMPTS:
            yield from self._make([order for order, _ in dropped], shard, attempt + 1)
        else:
            yield from (drop for _, drop in dropped)

    def _run(self, maker: Maker | None, editing: bool, drafts: list[Draft]) -> Iterator[tuple[Draft, Any]]:
        if maker is None or maker.backend == "folder" or not drafts:
            yield from ((draft, draft.request.image) for draft in drafts)
            return
        key = digest(maker.model_dump(), editing)
        if key not in self._backends:
            self._backends[key] = open_backend(maker, editing=editing, ledger=self._ledger, work=self._staging.work)

        def size(draft: Draft) -> tuple[int, int]:
            return draft.request.image.size if editing else (0, 0)

        for _, same_size in itertools.groupby(sorted(drafts, key=size), size):
            batch = list(same_size)
            yield from zip(batch, self._backends[key]([draft.request for draft in batch]), strict=True)

    def _finish(self, draft: Draft, output: Image.Image | BadInput, shard: _ShardContext) -> Sample | Drop:
        order, request, framing = draft.order, draft.request, draft.framing
        if isinstance(output, BadInput):
            return _drop(order, DropReason.FILTERED, str(output))
        image = open_image(output)
        if is_blank(image):
            return _drop(order, DropReason.BLANK, image=image)
        if request.mask is not None and order.maker and framing:
            image = resize(image, request.image.size)
            if order.maker.paste_back:
                image = paste_back(request.image, image, request.mask)
            if fault := edit_fault(request.image, image, request.mask, self._recipe.quality):
                return _drop(order, fault, image=image)
        else:
            if request.prompt:
                value = perceptual_hash(image)
                if twin := next(shard.generated.matches(value), None):
                    return _drop(order, DropReason.NEAR_DUPLICATE, f"looks the same as the row {twin}", image)
                shard.generated.add(value, order.id)
            framing = self._recipe.encoding.draw(image.size, seeded(order.id, "framing"))
            image = framing.image(image)
        item, description = order.source.item, order.source.description
        generator = (item.details.generator or order.maker.name) if order.maker else None
        explanation, author = self._explain(Facts(order.label, image, request.mask, draft.subject, generator), order.id)
        provenance = provenance_of(self._recipe, draft)
        provenance |= {"post_processing": self._recipe.encoding.post_processing(framing), "explained_by": author}
        return Sample(
            id=order.id,
            image=self._recipe.encoding.save(image),
            label=order.label,
            group=item.group,
            mask=None if request.mask is None else mask_png(request.mask),
            bbox=None if request.mask is None else mask_box(request.mask),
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
        return open_chat(self._recipe.teacher, self._ledger) if self._recipe.teacher else None

    def _explain(self, facts: Facts, row_id: str) -> tuple[str, str]:
        if self._recipe.teacher and self._teacher and (text := taught(self._teacher, facts)):
            return text, f"model: {portable_model(self._recipe.teacher.model)}"
        return templated(facts, seeded(row_id, "text")), "template"


def _batch_key(order: Order) -> tuple[str, str]:
    settings = order.maker.model_dump(exclude={"device", "offload", "key_env"}) if order.maker else {}
    return order.label, str(settings)


def _drop(order: Order, reason: DropReason, detail: str = "", image: Image.Image | None = None) -> Drop:
    name = f"{order.source.item.name} ({order.maker.name if order.maker else order.label})"
    return Drop(name, reason, detail, encode(shrink(image, 512), "JPEG") if image else None)
