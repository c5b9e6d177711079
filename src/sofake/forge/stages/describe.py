"""Captions, categories, the object to change and what to put in its place."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from sofake.core.errors import BadInput
from sofake.data.readers.photos import PhotoDetails
from sofake.forge.recipe import ChatModel
from sofake.imaging.images import shrink
from sofake.models.services.client import Ledger, PaidService
from sofake.models.vlm import Chat, EndpointChat, LocalChat

logger = logging.getLogger(__name__)

_KEYWORDS = {
    "face": "face portrait selfie headshot",
    "human": "man men woman women person people boy girl child children baby player astronaut skier surfer chef",
    "animal": "animal cat kitten dog puppy bird horse cow sheep elephant bear zebra giraffe fish insect butterfly",
    "food": "food pizza cake sandwich fruit banana apple bread salad meal coffee vegetable",
    "vehicle": "car truck bus train airplane plane boat ship bicycle motorcycle rocket",
    "building": "building house church tower bridge temple pagoda castle city wall",
    "signage": "sign billboard poster banner",
    "plant": "plant flower tree leaf leaves grass",
    "artwork": "painting sculpture statue drawing mural artwork",
    "event": "concert wedding parade festival crowd party",
    "landscape": "landscape mountain beach sea ocean lake river forest field sky sunset desert",
    "object": "",
}
CATEGORIES = tuple(_KEYWORDS)
_CATEGORY_OF = {word: category for category, words in _KEYWORDS.items() for word in words.split()}

_PROMPTS = {
    "caption": ("Describe this photograph in one short sentence.", 28),
    "full": (
        'Describe this photograph as one JSON object with these keys. "caption": one sentence. '
        f'"category": one of {", ".join(CATEGORIES)}. "object": a short name for one clearly visible object, '
        'never a face. "replacement": another object that could plausibly stand in its place, never a named person.',
        200,
    ),
}


@dataclass(frozen=True)
class Description:
    caption: str | None = None
    category: str | None = None
    object: str | None = None
    replacement: str | None = None


def open_chat(settings: ChatModel, ledger: Ledger) -> Chat:
    if settings.base_url:
        service = PaidService(settings.base_url, settings.key_env, ledger)
        return EndpointChat(settings.model, service, settings.image_size)
    return LocalChat(settings.model, settings.device, settings.image_size)


def ask(chat: Chat, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]:
    """The replies, with an empty one where a service turns an image down."""
    try:
        return chat([shrink(image, 1024) for image in images], prompts, max_tokens)
    except BadInput as error:
        if len(images) == 1:
            logger.warning("An image got no text: %s", error)
            return [""]
        return [ask(chat, [image], [prompt], max_tokens)[0] for image, prompt in zip(images, prompts, strict=True)]


def describe(chat: Chat, mode: str, images: Sequence[Image.Image]) -> list[str]:
    prompt, max_tokens = _PROMPTS[mode]
    return ask(chat, images, [prompt] * len(images), max_tokens)


def parse_description(reply: str, known: PhotoDetails) -> Description:
    """What the source already knew stands. A small model cannot write JSON, so plain text is taken as the caption."""
    try:
        stated = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
    except (ValueError, RecursionError):
        stated = {"caption": re.split(r"(?<=\.)\s", reply)[0]}
    said = {key: " ".join(value.split()) for key, value in stated.items() if isinstance(value, str) and value.strip()}
    caption = known.caption or said.get("caption")
    keyword = next((word for word in words_of(caption or "") if word in _CATEGORY_OF), None)
    category: str | None = said.get("category", "").lower()
    if category not in CATEGORIES:
        category = _CATEGORY_OF.get(keyword or "", "object") if caption else None
    return Description(caption, known.category or category, said.get("object") or keyword, said.get("replacement"))


def words_of(text: str) -> list[str]:
    """Each word, followed by its singular if it looks plural."""
    return [form for word in re.findall(r"[a-z]+", text.lower()) for form in (word, word.removesuffix("s"))]
