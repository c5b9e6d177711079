"""One statement in a file about how the image was made."""

from dataclasses import dataclass

from sofake.core.text import terminal_text
from sofake.schema.labels import FULL_SYNTHETIC, TAMPERED

# IPTC's digital source types that mean generative AI. Others look alike and do not, such as `algorithmicMedia`.
_GENERATIVE = {
    "trainedalgorithmicmedia": FULL_SYNTHETIC,
    "compositewithtrainedalgorithmicmedia": TAMPERED,
    "compositesynthetic": TAMPERED,
}


@dataclass(frozen=True)
class OriginClaim:
    mark: str
    """Where it stands, such as "Content Credentials" or "EXIF"."""
    label: str | None
    """`full_synthetic` or `tampered` where it claims that AI was used."""
    value: str | None = None
    """What the mark holds, such as a source type or a prompt."""
    tool: str | None = None
    signer: str | None = None
    signed: bool = False
    trusted: bool = False
    """The signature holds, and its certificate is on a trust list."""
    tentative: bool = False
    """It says only that AI may have been used."""


def source_type(value: str) -> tuple[str, str | None]:
    """An IPTC digital source type, given as its address or its name. Returns the name, and the label it claims."""
    name = value.strip().rsplit("/", 1)[-1].removeprefix("digsrctype:")
    return excerpt(name) or "", _GENERATIVE.get(name.lower())


def excerpt(value: object, longest: int = 100) -> str | None:
    """Text from a file, which anyone may have written, as one printable line of bounded length."""
    if not isinstance(value, str):
        return None
    return " ".join(terminal_text(value[:longest]).split()) or None
