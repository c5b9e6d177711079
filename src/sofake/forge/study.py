"""What the models make of a shard's inputs, before anything is forged."""

import base64
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tqdm import trange

from sofake.core.masks import mask_png, read_mask
from sofake.forge.cache import Cache
from sofake.forge.describe import Description, describe, open_chat, parse_description
from sofake.forge.index import PHOTOGRAPH, Item
from sofake.forge.masking import FindObject, Region, open_masker
from sofake.forge.quality import mask_fault
from sofake.forge.recipe import BuildRecipe
from sofake.models.chat import Chat
from sofake.models.services import Ledger

_BATCH = 4


@dataclass(frozen=True)
class Studied:
    item: Item
    description: Description
    object_name: str | None = None
    object_png: bytes | None = None

    @property
    def region(self) -> Region | None:
        return Region(self.object_name, read_mask(self.object_png)) if self.object_name else None


class Study:
    """Loads each model on first need, which is never when the cache holds every answer."""

    def __init__(self, recipe: BuildRecipe, cache: Cache, ledger: Ledger, photographs: int) -> None:
        self._recipe, self._cache, self._ledger = recipe, cache, ledger
        limit = recipe.masker and recipe.masker.limit
        self._masked_share = min(limit / photographs, 1) if limit else 1

    def __call__(self, items: Sequence[Item]) -> list[Studied]:
        photographs = sum(item.origin == PHOTOGRAPH for item in items)
        masks_wanted = (
            math.ceil(photographs * self._masked_share) if self._recipe.masker and self._recipe.editors else 0
        )
        prompted = any(maker.prompted for maker in self._recipe.generators)
        studied = []
        for start in trange(0, len(items), _BATCH, desc="Captions and masks", unit="batch", leave=False, delay=1):
            batch = items[start : start + _BATCH]
            for item, reply in self._replies(batch, needed=prompted or masks_wanted > 0).items():
                entry = Studied(item, parse_description(reply, item.facts))
                if masks_wanted and item.origin == PHOTOGRAPH and (masked := self._with_object(entry)):
                    entry = masked
                    masks_wanted -= 1
                studied.append(entry)
        return studied

    @functools.cached_property
    def _chat(self) -> Chat:
        assert self._recipe.describer
        return open_chat(self._recipe.describer, self._ledger)

    @functools.cached_property
    def _find_object(self) -> FindObject:
        assert self._recipe.masker
        return open_masker(self._recipe.masker)

    def _replies(self, items: Sequence[Item], *, needed: bool) -> dict[Item, str]:
        replies = dict.fromkeys(items, "")
        if (describer := self._recipe.describer) is None:
            return replies
        asked = [
            item
            for item in items
            if (describer.mode == "full" or "caption" not in item.facts)
            and (describer.when == "always" or (needed and item.origin == PHOTOGRAPH))
        ]
        settings = describer.model_dump(exclude={"device", "key_env", "when"})
        answers = self._cache.get(
            [(settings, item.key) for item in asked],
            lambda: describe(self._chat, describer.mode, [item.open() for item in asked]),
        )
        return replies | dict(zip(asked, answers, strict=True))

    def _with_object(self, entry: Studied) -> Studied | None:
        def compute() -> list[list[str] | None]:
            region = self._find_object(entry.item.open(), entry.description, entry.item.facts)
            return [[region.name, base64.b64encode(mask_png(region.mask)).decode()] if region else None]

        assert self._recipe.masker
        settings = self._recipe.masker.model_dump(exclude={"device", "limit"})
        key = (settings, entry.item.key, vars(entry.description), entry.item.facts.get("objects"))
        if (found := self._cache.get([key], compute)[0]) is None:
            return None
        png = base64.b64decode(found[1])
        if mask_fault(read_mask(png), self._recipe.quality):
            return None
        return replace(entry, object_name=found[0], object_png=png)
