"""A server, or a user's function, may repeat a credential in its error, where nothing marks it as one."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from sofake.core.secrets import REMOVED, without_secrets

_WORD = re.compile(r"[^\s/?&=:@#]{6,}")


def without_echoes(message: str, given: object) -> str:
    """The message without secrets, and without any word that `without_secrets` takes out of what was `given`."""
    hidden = _words(given) - _words(without_secrets(given))
    for word in sorted(hidden, key=len, reverse=True):
        message = message.replace(word, REMOVED)
    cleaned: str = without_secrets(message)
    return cleaned


def texts_in(value: object) -> Iterator[str]:
    """Each text among the values of nested mappings and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def _words(value: object) -> set[str]:
    return {word for text in texts_in(value) for word in _WORD.findall(f"{text} {unquote(text)}")}
