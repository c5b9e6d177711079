"""Asking a vision-language model about images, here or behind an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from sofake.imaging.images import encode, resize, shrink
from sofake.models.services.client import PaidService
from sofake.models.services.completions import Completions
from sofake.models.vlm_families import FAMILIES


class Chat(Protocol):
    def __call__(self, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]: ...


class LocalChat:
    """Greedy replies from a transformers model. With `side`, each image is first squeezed into a square of it.

    Args:
        model: the model at `name`, where the caller has already loaded it.
        adapter: the folder of a PEFT adapter to put on it.
    """

    def __init__(
        self,
        name: str | Path,
        device: str | None = None,
        side: int | None = None,
        model: Any = None,
        adapter: Path | None = None,
    ) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        from sofake.models.loading import fast_dtype, pick_device, pretrained, weights, with_adapter

        where = pick_device(device)
        self._model = model or weights(AutoModelForImageTextToText, name, where, dtype=fast_dtype(where))
        if adapter:
            self._model = with_adapter(self._model, adapter)
        self._processor = pretrained(AutoProcessor, name)
        self._processor.tokenizer.padding_side = "left"
        self._side = side
        self.family = FAMILIES.get(self._model.config.model_type)
        if side and self.family:
            self.family.set_image_size(self._processor, self._model.config, side)

    def __call__(self, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]:
        turns = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in prompts]
        inputs = self._processor(
            text=self._processor.apply_chat_template(turns, add_generation_prompt=True),
            images=[[resize(image, (self._side, self._side)) if self._side else image] for image in images],
            padding=True,
            return_tensors="pt",
        ).to(self._model.device)
        tokens = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, use_cache=True)
        replies = self._processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [reply.strip() for reply in replies]


class EndpointChat:
    def __init__(self, name: str, service: PaidService, side: int | None = None) -> None:
        self._complete, self._side = Completions(service, name), side

    def __call__(self, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]:
        return [self._ask(image, prompt, max_tokens) for image, prompt in zip(images, prompts, strict=True)]

    def _ask(self, image: Image.Image, prompt: str, max_tokens: int) -> str:
        sent = encode(resize(image, (self._side, self._side)) if self._side else shrink(image, 1024))
        return self._complete(sent, prompt, max_tokens)
