"""Content Credentials (C2PA), read and verified without any network access."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import c2pa

from sofake.core.errors import SofakeError, first_line
from sofake.detection.provenance.claims import OriginClaim, excerpt, source_type
from sofake.schema.labels import TAMPERED

MARK = "Content Credentials"

_TRUST = Path(__file__).with_name("trust")
_CARRIERS = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "AVIF": "avif", "HEIF": "heif"}
_CARRIERS |= {"TIFF": "tiff", "GIF": "gif"}
# By default the library fetches a manifest, or a certificate's status, from an address that the image names.
_OFFLINE = {"verify": {"remote_manifest_fetch": False, "ocsp_fetch": False}, "core": {"allowed_network_hosts": []}}
_CONTENT_HASHES = ("assertion.dataHash.", "assertion.boxesHash.", "assertion.bmffHash.")

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Credentials:
    """The outcome of verifying a file's Content Credentials."""

    signer: str | None = None
    trusted: bool = False
    expired: bool = False
    pixels_changed: bool | None = None
    """Whether the signed part of the file, which holds the pixels, has changed since. None if that is unknown."""
    signature_broken: bool = False
    """The credentials themselves have changed since they were signed."""
    failures: list[str] = field(default_factory=list)
    """The validation's own failure codes."""
    claims: list[OriginClaim] = field(default_factory=list)
    unread: str | None = None
    """Why credentials that the file has, or points at, were not read."""


class CredentialsReader:
    """Verifies against the official C2PA trust lists, and against the user's PEM files in `trust_lists`."""

    def __init__(self, trust_lists: Sequence[Path] = ()) -> None:
        signers = [_TRUST / "C2PA-TRUST-LIST.pem", *trust_lists]
        anchors = [{"trust_kind": "manifest", "trust_anchors": "".join(map(_certificates, signers))}]
        anchors.append({"trust_kind": "tsa", "trust_anchors": _certificates(_TRUST / "C2PA-TSA-TRUST-LIST.pem")})
        self.settings = _OFFLINE | {"trust": {"anchors": anchors}}
        self._context = c2pa.Context.from_dict(self.settings)

    def read(self, data: bytes, image_format: str | None) -> Credentials | None:
        """The credentials in a file of that Pillow format, or None where it has none."""
        if image_format not in _CARRIERS:
            return None
        try:
            reader = c2pa.Reader.try_create(_CARRIERS[image_format], io.BytesIO(data), context=self._context)
            if reader is None:
                return None
            with reader:
                return _verified(json.loads(reader.json()))
        except (c2pa.C2paError, KeyError, TypeError, AttributeError, ValueError) as error:
            if str(error).startswith("Remote"):  # the library's own prefix; it does not raise its class for this
                return Credentials(unread="they are kept at a remote address, which sofake never contacts")
            if b"c2pa" not in data:  # the library is stricter about a file's structure than image decoders are
                return None
            return Credentials(unread=f"they are damaged ({excerpt(first_line(error))})")


def _certificates(path: Path) -> str:
    """Parsed here, because the library passes over a list that it cannot read."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SofakeError(f"Cannot read the trust list {path}. Give a PEM file of certificates.") from error
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def _verified(store: Json) -> Credentials:
    """Real files are often "Invalid" only because a certificate has expired, so this goes by the codes."""
    results = store.get("validation_results", {})
    own = results.get("activeManifest", {})
    failures, passed = _codes(own, "failure"), _codes(own, "success")
    for ingredient in results.get("ingredientDeltas", ()):
        failures += _codes(ingredient["validationDeltas"], "failure")
    mismatches = [code for code in failures if code.endswith(".mismatch")]
    changed = any(code.startswith(_CONTENT_HASHES) for code in mismatches)
    broken = any(not code.startswith(_CONTENT_HASHES) for code in mismatches)
    unchanged = not broken and any(code.startswith(_CONTENT_HASHES) for code in passed)
    active = store["manifests"][store["active_manifest"]]
    return Credentials(
        signer=_signer(active),
        trusted=store.get("validation_state") == "Trusted",
        expired="signingCredential.expired" in failures,
        pixels_changed=changed if changed or unchanged else None,
        signature_broken=broken,
        failures=sorted(set(failures)),
        claims=list(_all_claims(store)),
    )


def _codes(results: Json, kind: str) -> list[str]:
    return [entry["code"] for entry in results.get(kind, ())]


def _all_claims(store: Json) -> Iterator[OriginClaim]:
    """The claims of the active manifest, and of every ingredient that it was made from."""
    pending = [(store["active_manifest"], True, store.get("validation_state") == "Trusted")]
    seen = set()
    while pending:
        name, whole_image, trusted = pending.pop()
        if name in seen or name not in store["manifests"]:
            continue
        seen.add(name)
        manifest = store["manifests"][name]
        yield from _claims(manifest, whole_image, trusted)
        for ingredient in manifest.get("ingredients", ()):
            is_parent = ingredient.get("relationship") == "parentOf"
            recorded = ingredient.get("validation_results", {}).get("activeManifest", {})
            passed = not recorded.get("failure") and not ingredient.get("validation_status")
            pending.append((ingredient.get("active_manifest"), whole_image and is_parent, trusted and passed))


def _claims(manifest: Json, whole_image: bool, trusted: bool) -> Iterator[OriginClaim]:
    for assertion in manifest.get("assertions", ()):
        if not assertion["label"].startswith("c2pa.actions"):
            continue
        for action in assertion["data"].get("actions", ()):
            if not isinstance(action.get("digitalSourceType"), str):
                continue
            name, label = source_type(action["digitalSourceType"])
            # AI that made one component, or did a later step, did not make the whole image.
            if label and not (whole_image and action.get("action") == "c2pa.created"):
                label = TAMPERED
            yield OriginClaim(
                MARK, label, name, _tool(action, manifest), _signer(manifest), signed=True, trusted=trusted
            )


def _tool(action: Json, manifest: Json) -> str | None:
    agents = [action.get("softwareAgent"), *manifest.get("claim_generator_info", ()), manifest.get("claim_generator")]
    names = (excerpt(agent.get("name") if isinstance(agent, dict) else agent) for agent in agents)
    return next(filter(None, names), None)


def _signer(manifest: Json) -> str | None:
    signature = manifest.get("signature_info", {})
    return excerpt(signature.get("issuer") or signature.get("common_name"))
