"""Captions, categories, the object to change and what to put in its place."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from sofake.core.errors import BadInput
from sofake.data.readers.photos import PhotoDetails
from sofake.forge.recipe import ChatModel, Describer
from sofake.imaging.images import shrink
from sofake.models.services.client import Ledger, PaidService
from sofake.models.vlm import Chat, EndpointChat, LocalChat
from sofake.models.vlm_families import FAMILIES
from sofake.schema.scenes import SCENE_PROMPT
from sofake.schema.vocabulary import CATEGORIES, category_of, main_object, names_a_face, names_a_person

logger = logging.getLogger(__name__)

_PROMPTS = {
    "caption": ("Describe this photograph in one short sentence.", 28),
    "full": (
        'Describe this photograph as one JSON object with these keys. "caption": one sentence. '
        f'"category": one of {", ".join(CATEGORIES)}. "object": a short name for one clearly visible object, '
        'never a face. "replacement": another object that could plausibly stand in its place, never a named person.',
        200,
    ),
}
_REQUESTS = (SCENE_PROMPT, *(prompt for prompt, _ in _PROMPTS.values()))
_REFUSAL = re.compile(r"(i m |i am )?sorry\b|i (can t|cannot|won t)\b|i (m|am) (unable|not able)\b")
"""How the words of a reply start when a model declines, as hosted ones do for some pictures of people."""
_ECHOED_WORDS = 5
_LOOP_WORDS, _LOOP_TURNS = 3, 3
_LONGEST_NAME = 6


@dataclass(frozen=True)
class Description:
    caption: str | None = None
    category: str | None = None
    object: str | None = None
    replacement: str | None = None


def open_chat(settings: ChatModel, ledger: Ledger, opening: str = "") -> Chat:
    """A model that runs here begins each reply with `opening`."""
    if settings.base_url:
        service = PaidService(settings.base_url, settings.key_env, ledger)
        return EndpointChat(settings.model, service, settings.image_size)
    return LocalChat(settings.model, settings.device, settings.image_size, opening=opening)


def ask(chat: Chat, images: Sequence[Image.Image], prompts: Sequence[str], max_tokens: int) -> list[str]:
    """The replies, with an empty one where a service turns an image down."""
    try:
        return chat([shrink(image, 1024) for image in images], prompts, max_tokens)
    except BadInput as error:
        if len(images) == 1:
            logger.warning("An image got no text: %s", error)
            return [""]
        return [ask(chat, [image], [prompt], max_tokens)[0] for image, prompt in zip(images, prompts, strict=True)]


def describe(chat: Chat, describer: Describer, images: Sequence[Image.Image]) -> list[str]:
    """A reply for each image. Where the request for JSON gives a faulty caption, a plain one is asked for."""

    def ask_in(mode: str, batch: Sequence[Image.Image]) -> list[str]:
        prompt, max_tokens = _PROMPTS[mode]
        return ask(chat, batch, [prompt] * len(batch), max_tokens)

    if describer.mode == "caption" or _is_smolvlm(chat, describer):
        return ask_in("caption", images)
    replies = ask_in("full", images)
    for number, reply in enumerate(replies):
        if reply and "caption" in _stated(reply) and caption_fault(reply):
            [replies[number]] = ask_in("caption", [images[number]])
    return replies


def caption_fault(reply: str) -> str | None:
    """Why the caption in a reply cannot be used, if it cannot."""
    caption = _stated(reply).get("caption", "")
    words = _words(caption)
    if not words:
        return "the caption is empty"
    if "{" in caption:
        return f"the reply is broken JSON: {caption}"
    if is_refusal(caption):
        return f"the model declined: {caption}"
    if _echoes_a_prompt(caption) or any(_spaced(caption) in _spaced(text) for text in _REQUESTS):
        return f"the caption repeats the prompt: {caption}"
    if max(Counter(_runs(words, _LOOP_WORDS)).values(), default=0) >= _LOOP_TURNS:
        return f"the caption loops: {caption}"
    return None


def is_refusal(reply: str) -> bool:
    return bool(_REFUSAL.match(" ".join(_words(reply))))


def parse_description(reply: str, known: PhotoDetails) -> Description:
    """What the source already knew stands. What the reply lacks, or says unsoundly, is read from the caption."""
    stated = _stated(reply)
    if "caption" in stated and caption_fault(reply):
        stated = {}  # whoever wrote that was not looking at the picture
    caption = known.caption or stated.get("caption")
    category: str | None = stated.get("category", "").lower()
    is_unfounded = category in ("face", "human") and caption and not (names_a_person(caption) or names_a_face(caption))
    if category not in CATEGORIES or is_unfounded:
        category = category_of(caption) if caption else None
    target, replacement = _object_name(stated.get("object")), _object_name(stated.get("replacement"))
    if replacement and (names_a_person(replacement) or replacement != replacement.lower()):
        replacement = None  # a capital may start someone's name
    return Description(caption, known.category or category, target or main_object(caption or ""), replacement)


def _is_smolvlm(chat: Chat, describer: Describer) -> bool:
    """Asked for JSON, it writes about the words of the request and not the picture, often too fluently to be caught."""
    return "smolvlm" in describer.model.lower() or (isinstance(chat, LocalChat) and chat.family is FAMILIES["smolvlm"])


def _stated(reply: str) -> dict[str, str]:
    """The texts in a reply's JSON. Of plain text, the first sentence is the caption; broken JSON is kept whole."""
    try:
        stated = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])
    except (ValueError, RecursionError):
        stated = {"caption": reply if "{" in reply else re.split(r"(?<=\.)\s", reply)[0]}
    return {key: " ".join(value.split()) for key, value in stated.items() if isinstance(value, str)}


def _object_name(text: str | None) -> str | None:
    if not text or len(text.split()) > _LONGEST_NAME or names_a_face(text) or _echoes_a_prompt(text):
        return None
    may_name_someone = any(word.istitle() for word in text.split()[1:])
    return None if may_name_someone else text


def _echoes_a_prompt(text: str) -> bool:
    runs = set(_runs(_words(text), _ECHOED_WORDS))
    return any(runs.intersection(_runs(_words(prompt), _ECHOED_WORDS)) for prompt in _REQUESTS)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _spaced(text: str) -> str:
    return f" {' '.join(_words(text))} "


def _runs(words: Sequence[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]
