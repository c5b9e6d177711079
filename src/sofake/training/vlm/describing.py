"""Describing the rows that enter a training view. Every reply is stored as it comes, so a stopped run goes on."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from sofake.core.hashing import digest
from sofake.core.secrets import without_secrets
from sofake.forge.recipe import ChatModel
from sofake.forge.stages.describe import ask, open_chat
from sofake.forge.stages.scene import OPENING_REQUEST, look_at
from sofake.forge.stages.teach import teach
from sofake.imaging.boxes import convert_box
from sofake.models.checkpoints import local_version
from sofake.models.services.client import Ledger
from sofake.models.vlm import Chat
from sofake.schema.scenes import OPENING, SCENE_PROMPT, SCENE_TOKENS
from sofake.storage.disk_dict import DiskDict, open_disk_dict
from sofake.training.corpus import Corpus
from sofake.training.vlm.examples import Fits, PolicyExample
from sofake.training.vlm.originals import Originals
from sofake.training.vlm.recipe import PrepareRecipe


@dataclasses.dataclass(frozen=True)
class RowDescriber:
    """Gives examples what their targets will say. It asks no model about a row whose own explanation can be kept."""

    describer: Chat | None
    scene_prompt: str
    teacher: Chat | None
    originals: Originals

    def __call__(self, examples: Sequence[PolicyExample], fits: Fits) -> list[PolicyExample]:
        examples = [self._taught(example, fits) for example in examples]
        if self.describer is None:
            return examples
        lacking = [row for row, example in enumerate(examples) if not example.keeps_explanation(fits)]
        for row, described in zip(lacking, self._described([examples[row] for row in lacking]), strict=True):
            examples[row] = described
        return examples

    def _taught(self, example: PolicyExample, fits: Fits) -> PolicyExample:
        if self.teacher is None or example.keeps_explanation(fits):
            return example
        original = self.originals.of(example.sample)
        reply = teach(self.teacher, example.image, example.facts, original, lambda text: example.fault_of(text, fits))
        notes = (reply.note, "edits were shown to the teacher beside their original") if original else (reply.note,)
        return dataclasses.replace(example, taught=reply.text, notes=example.notes + notes)

    def _described(self, examples: Sequence[PolicyExample]) -> Iterator[PolicyExample]:
        images = [example.image for example in examples]
        unnamed = (None if example.facts.subject else example.facts.box for example in examples)
        boxes = [box and convert_box(box, (1, 1), image.size) for box, image in zip(unnamed, images, strict=True)]
        for example, seen in zip(examples, look_at(self._describe, images, boxes), strict=True):
            named = example.naming(seen.scene, example.facts.subject or seen.subject)
            yield dataclasses.replace(named, notes=(*example.notes, *seen.notes))

    def _describe(self, images: Sequence[Image.Image]) -> list[str]:
        assert self.describer
        return ask(self.describer, images, [self.scene_prompt] * len(images), SCENE_TOKENS)


@contextlib.contextmanager
def open_describer(recipe: PrepareRecipe, corpus: Corpus, cache: Path) -> Iterator[RowDescriber]:
    """With the recipe's `describer` and `teacher`, whose replies are kept in the folder `cache`."""
    describer, teacher = recipe.describer_settings, recipe.teacher
    ledger = Ledger(cache / "requests", recipe.max_requests)
    with open_disk_dict(cache / "replies.sqlite" if describer or teacher else None) as replies:
        yield RowDescriber(
            describer=_CachedChat(describer, replies, ledger, OPENING) if describer else None,
            scene_prompt=SCENE_PROMPT + (OPENING_REQUEST if describer and describer.base_url else ""),
            teacher=_CachedChat(teacher, replies, ledger) if teacher else None,
            originals=Originals(corpus),
        )


class _CachedChat:
    """A `Chat` that loads its model only for a question that it has not answered before."""

    def __init__(self, settings: ChatModel, replies: DiskDict, ledger: Ledger, opening: str = "") -> None:
        self._replies = replies
        self._load = functools.cache(functools.partial(open_chat, settings, ledger, opening))
        address = without_secrets(settings.base_url)
        self._identity = digest(settings.model, local_version(settings.model), address, settings.image_size, opening)

    def __call__(self, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]:
        questions = zip(images, prompts, strict=True)
        keys = [digest(self._identity, image.size, image.tobytes(), prompt, max_tokens) for image, prompt in questions]
        if new := [row for row, key in enumerate(keys) if self._replies.get(key) is None]:
            replies = self._load()([images[row] for row in new], [prompts[row] for row in new], max_tokens)
            for row, reply in zip(new, replies, strict=True):
                self._replies.put(keys[row], reply)
        return [self._replies.get(key) for key in keys]
