"""Taking credentials and local paths out of values that are stored or published."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

REMOVED = "REMOVED"

# A name is judged by its last word, so `max_tokens`, `tokenizer` and `api_key_env` name no credential.
_CREDENTIAL_NAME = re.compile(
    r"(?:(?:^|_)(?:key|auth|pass|pwd|sig|sas|jwt|pat|bearer|session|session_?id|headers?|login)"
    r"|(?:api|access|secret|private|subscription|app|auth)_?key(?:s|_id)?"
    r"|token|secrets?|passwords?|passwd|passphrase|authori[sz]ation|authentication|credentials?|signature|cookies?"
    r")(?:_?\d+|_value)?$"
)
# A tokenizer's special tokens, the baseline that looks only at files' headers, and two kinds of lighting.
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:bos|eos|pad|unk|sep|cls|mask|image|video|stop|start|end|per)_token$|^file_headers$|^(?:low|high)_key$"
)

_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|r8|gsk|gh[pousr]|api_org)_[A-Za-z0-9]{20,}|xai-[A-Za-z0-9]{20,}"
    r"|(?:sk|nvapi|glpat|xox[a-z])-(?=[\w-]{0,200}[A-Z0-9])[\w-]{16,}|sk-[a-z]{20,}"
    r"|(?:github_pat|[sr]k_live|[sr]k_test)_\w{16,}"
    r"|AIza[\w-]{30,}|ya29\.[\w-]{20,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*"
    r"|Bearer (?=[\w.~+/-]{0,200}[\d=_])[\w.~+/=-]{12,}"
    r"|Basic (?=[\w+/]{0,200}[\d=_])[\w+/=]{12,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?"
    r")"
)
# `name=value`, `"name": "value"`, `--name value`, and `long_name: value`. A plain `word: text` is prose.
_NAME_AND_SIGN = re.compile(
    r"""(?<![\w-])(?:([\w-]+)=|([\w-]+)["']\s*:\s*|--([\w-]+) +|([^\W_]+[_-][\w-]+|Authorization): *)"""
)
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|\{[^{}]*\}|(?:(?:Bearer|Basic|Key|Token) )?[^\s,;&)}\]"']+""")

_LINK = re.compile(r"""(?<![A-Za-z0-9+])(?!file:)([A-Za-z][A-Za-z0-9+]*://)([^\s"<>]*[^\s"<>.,;:)\]'])""")
# Every service names the parts of its signatures differently, so only those known to say which page it is are kept.
_ORDINARY_QUERY_NAMES = {
    *("id", "v", "p", "page", "post", "post_id", "photo_id", "image_id", "illust_id", "fbid", "story_fbid", "set"),
    *("title", "curid", "oldid", "img_index", "index", "lang", "version", "api-version", "revision"),
    *("format", "name", "size", "w", "h", "width", "height"),
}
_ORDINARY_QUERY_VALUE = re.compile(r"[\w .:(),+-]{0,100}")
_SIGNATURE_IN_PATH = re.compile(r";[\w-]+=[^/]*|/s--[\w-]+--(?=/)")

_PATH_START = (
    r"(?:file:/*"
    r"|~(?:[^\W\d][\w.-]*)?[/\\]"  # a home folder, and not "~1/3 of the image"
    r"|\.\.[/\\]"
    r"|[A-Za-z]:(?:\\+|/(?!/))|\\{2,}(?=\w)"  # a Windows drive or share
    r"|/{1,2}(?![\d.]+/[\d.]+(?![\w/]))(?=[\w.-]{2,}/(?!\s))"  # from the root; not "/03/2020" or "/stress/ on a word"
    r")"
)
_PATH_WORD = r"""[^\s/\\"<>|]+"""
_WHOLE_PATH = re.compile(rf"{_PATH_START}[^\n]*")
# A folder's name may hold a space or two, but a word with a file's extension ends the path.
_FOLDER = rf"""(?![^\s/\\]*\.\w+['",;:)]* ){_PATH_WORD}(?: {_PATH_WORD}){{0,2}}[/\\]+"""
_PATH_IN_TEXT = re.compile(rf"(?<![\w./\\<>)\]~-]){_PATH_START}(?:{_FOLDER})*(?:{_PATH_WORD})?")
_PATH_TO_HOME = re.compile(r"(?:^|/)(?:home|Users)/[^/]+$|^~[\w.-]*$")


def without_secrets(value: Any) -> Any:
    """A copy of a JSON-like value that says nothing of its owner's accounts or machine.

    Entries whose key names a credential are left out. In every text, links lose their user, password and signature,
    what looks like a token becomes `REMOVED`, and a local path is cut to its last name. Cleaning twice changes nothing.
    """
    if isinstance(value, Mapping):
        kept = {key: item for key, item in value.items() if not _is_credential(key, item)}
        return {without_secrets(key): without_secrets(item) for key, item in kept.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if isinstance(value, tuple):
        return tuple(without_secrets(item) for item in value)
    if isinstance(value, os.PathLike):
        return _clean_text(os.fspath(value))
    return _clean_text(value) if isinstance(value, str) else value


def names_credential(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    return bool(_CREDENTIAL_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _is_credential(key: object, value: object) -> bool:
    is_switch = value is None or isinstance(value, bool)
    return isinstance(key, str) and names_credential(key) and not is_switch


def _clean_text(text: str) -> str:
    if _WHOLE_PATH.fullmatch(text) and "://" not in text.removeprefix("file://"):
        text = _last_name(text)
    pieces = []
    position = 0
    for link in _LINK.finditer(text):
        pieces += [_without_paths(text[position : link.start()]), link[1], _plain_address(link[2])]
        position = link.end()
    pieces.append(_without_paths(text[position:]))
    return _TOKEN.sub(REMOVED, _without_assigned_credentials("".join(pieces)))


def _plain_address(address: str) -> str:
    """What follows a link's `://`, with only the parts that say which page it is."""
    address = re.sub(r"^[^/]*@|^[^/:]*:(?!\d+/)[^@]*@", "", address)  # a password may hold a slash
    address, _, fragment = address.partition("#")
    address, _, query = address.partition("?")
    address = _SIGNATURE_IN_PATH.sub("", address)
    kept = "&".join(part for part in query.split("&") if _is_ordinary_query_part(part))
    if kept:
        address += f"?{kept}"
    if fragment and "=" not in fragment and len(fragment) < 20:  # a longer one may be the key to a shared file
        address += f"#{fragment}"
    return address


def _is_ordinary_query_part(part: str) -> bool:
    name, _, value = part.partition("=")
    return name.lower() in _ORDINARY_QUERY_NAMES and bool(_ORDINARY_QUERY_VALUE.fullmatch(unquote(value)))


def _without_assigned_credentials(text: str) -> str:
    pieces = []
    position = 0
    for assignment in _NAME_AND_SIGN.finditer(text):
        name = next(filter(None, assignment.groups()))
        if assignment.start() < position or not names_credential(name):
            continue
        if value := _ASSIGNED_VALUE.match(text, assignment.end()):
            quote = value[0][0] if value[0][0] in "\"'" else ""
            pieces += [text[position : value.start()], quote + REMOVED + quote]
            position = value.end()
    return "".join(pieces) + text[position:]


def _without_paths(text: str) -> str:
    return _PATH_IN_TEXT.sub(lambda path: _last_name(path[0]), text)


def _last_name(path: str) -> str:
    path = re.sub(r"[/\\]+", "/", path).rstrip("/")
    return "home" if _PATH_TO_HOME.search(path) else path.rsplit("/", 1)[-1]
