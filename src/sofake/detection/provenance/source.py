"""Provenance as a source of evidence: who claims what, whether it is signed and trusted, and what changed since."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from sofake.core.hashing import digest
from sofake.core.version import __version__
from sofake.detection.inputs import Input
from sofake.detection.provenance.claims import OriginClaim, excerpt
from sofake.detection.provenance.credentials import Credentials, CredentialsReader
from sofake.detection.provenance.tags import read_tags
from sofake.detection.sources.base import PanelSource
from sofake.imaging.images import opened
from sofake.schema.labels import FULL_SYNTHETIC
from sofake.schema.verdicts import Evidence

_NO_MARK = "No mark of origin was found. Most sites strip them, so that says nothing about the image."
_UNREAD = "The file's Content Credentials were not read: {}."
_TOO_LARGE = "The file's tag '{}' is too large to read, so any mark of origin in it was passed over."
_DECODED = "The image was passed already decoded, so Content Credentials could not be read. Pass its path or bytes."


class ProvenanceSource(PanelSource):
    """It speaks only where a file claims AI. A camera's claim is reported, and never vouches for the pixels."""

    batch_size = 16
    reads_pixels = False

    def __init__(self, name: str, trust_lists: Sequence[Path] = ()) -> None:
        self.name = name
        self._reader = CredentialsReader(trust_lists)
        self.revision = digest(__version__, self._reader.settings)

    def prepare(self, entry: Input) -> Evidence:
        credentials = self._reader.read(entry.data, entry.format) if entry.data else None
        with opened(entry.original) as image:
            tags = read_tags(image, entry.data)
        claims = [*(credentials.claims if credentials else ()), *tags.claims]
        warnings = list(_warnings(credentials)) if credentials else []
        warnings += [_TOO_LARGE.format(excerpt(name)) for name in tags.too_large]
        if entry.data is None and entry.format:
            warnings.append(_DECODED)
        claim = _strongest(claims)
        verified = credentials and {name: value for name, value in vars(credentials).items() if name != "claims"}
        altered = credentials is not None and bool(credentials.pixels_changed or credentials.signature_broken)
        return Evidence(
            label=claim.label if claim else None,
            declared=claim is not None and not claim.tentative,
            uncertain=altered or (claim is not None and claim.tentative),
            summary=_summary(claim, credentials, claims),
            details={"claims": [asdict(each) for each in claims], "content_credentials": verified},
            warnings=tuple(warnings),
        )

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        return [entry.derive(self.prepare) for entry in inputs]


def _strongest(claims: Sequence[OriginClaim]) -> OriginClaim | None:
    """Of the claims of AI, the best attested. An image that was generated and then edited is still generated."""
    of_ai = [claim for claim in claims if claim.label or claim.tentative]
    return max(
        of_ai,
        key=lambda claim: (claim.trusted, claim.signed, not claim.tentative, claim.label == FULL_SYNTHETIC),
        default=None,
    )


def _summary(claim: OriginClaim | None, credentials: Credentials | None, claims: Sequence[OriginClaim]) -> str:
    if claim:
        return _claim_summary(claim, credentials)
    if credentials and credentials.unread:
        return _UNREAD.format(credentials.unread)
    if credentials:
        signature = _signature(credentials.signer, credentials.trusted, credentials)
        return f"The file's Content Credentials make no claim of AI, and are {signature}."
    if claims:
        return f'The file gives its source as "{claims[0].value}", unsigned, which is no claim of AI.'
    return _NO_MARK


def _claim_summary(claim: OriginClaim, credentials: Credentials | None) -> str:
    if claim.tentative:
        return f"The file's {claim.mark} marks it as {claim.value} by AI, unsigned."
    verb = "made" if claim.label == FULL_SYNTHETIC else "edited"
    tool = f' with "{claim.tool}"' if claim.tool else ""
    attested = "unsigned and so unverified"
    if claim.signed and credentials:
        attested = _signature(claim.signer, claim.trusted, credentials)
    return f"The file says that it was {verb} by AI{tool} ({claim.mark}, {attested})."


def _signature(signer: str | None, trusted: bool, credentials: Credentials) -> str:
    """Anyone can put any name in a certificate, so only a trusted signer is said to have signed."""
    name = f'"{signer}"' if signer else "an unnamed signer"
    if credentials.signature_broken:
        return f"signed in the name of {name} but altered since"
    if credentials.pixels_changed:
        return f"signed in the name of {name}, but the image has changed since it was signed"
    unchanged = "; the pixels are unchanged since" if credentials.pixels_changed is False else ""
    if trusted:
        return f"signed by {name}, a trusted signer{unchanged}"
    expired = "expired, " if credentials.expired else ""
    return f"signed in the name of {name} with an {expired}untrusted certificate{unchanged}"


def _warnings(credentials: Credentials) -> Iterator[str]:
    if credentials.unread:
        yield _UNREAD.format(credentials.unread)
    if credentials.pixels_changed:
        yield "The pixels, or other signed parts of the file, have changed since its Content Credentials were signed."
    if credentials.signature_broken:
        yield "The Content Credentials do not match their signature, so they may not describe these pixels."
