"""Which encoding a user's text is in."""

import io
import re

from sofake.core.errors import BadInput

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# What Excel and Notepad save on Windows. A code page that is left out here would be taken for one that is listed.
_CODE_PAGES = ("cp874", "cp932", "cp936", "cp949", "cp950", *(f"cp{number}" for number in range(1250, 1258)))
_LATIN_CODE_PAGES = ("cp1250", "cp1252", "cp1254", "cp1257")
# chardet gives a few words a confidence of about 0.05. Its choice must lead by this much over any other text.
_LEAST_LEAD = 0.01
_LEAST_WESTERN_LEAD = 0.002  # most such files are Western


def text_encoding(data: bytes) -> str:
    """The encoding that chardet finds.

    Raises:
        BadInput: chardet finds another text about as likely.
    """
    import chardet

    sample = _sample_lines(data)
    # Lone accents are Latin: chardet would take the French word "à" for the Russian one that has its byte.
    code_pages = _CODE_PAGES if re.search(rb"[\x80-\xff]{2}", sample) else _LATIN_CODE_PAGES
    best, *others = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_UNICODE + code_pages
    )
    encoding = best["encoding"] or "utf-8"

    def reading(name: str | None) -> str:
        return sample.decode(name or encoding, errors="replace")

    lead = _LEAST_WESTERN_LEAD if reading(encoding) == reading("cp1252") else _LEAST_LEAD
    close = (other["encoding"] for other in others if other["confidence"] > best["confidence"] - lead)
    is_unsure = best["confidence"] < lead or any(reading(name) != reading(encoding) for name in close)
    if is_unsure and best["encoding"] and not data.isascii():
        raise BadInput("it is not Unicode, and has too little text to tell its code page; save it as UTF-8")
    return encoding


def _sample_lines(data: bytes) -> bytes:
    """The first line and those that are not ASCII. Much English makes chardet take any code page for Western."""
    if b"\0" in data:  # UTF-16, which cannot be cut at single bytes
        return data
    return b"".join(line for number, line in enumerate(io.BytesIO(data)) if number == 0 or not line.isascii())
