"""A trained model's folder, and the `sofake.json` that describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.core.answers import write_corners
from sofake.core.boxes import Size, convert_box, whole_box
from sofake.core.claims import place_name
from sofake.core.errors import Conflict, SofakeError, first_line
from sofake.core.files import MARKER, PathLike, check_ours, file_stamp, link, read_json
from sofake.core.folders import shareable_name
from sofake.core.verdicts import Verdict
from sofake.core.version import check_format

HEAD_FOLDER = "evidence"
"""Where a guided policy keeps its own head."""
SEGMENTER_FOLDER = "segmenter"
"""Where a policy keeps a SAM 2 that came from a local folder, and so cannot be named."""

_FEW_GROUPS = 5000


@dataclass(frozen=True)
class Policy:
    """How a policy is asked and read. It is saved with the weights, so inference cannot use another frame or prompt."""

    image_size: int
    box_frame: Size
    question: str
    guided: bool
    mask_from: str
    segmenter: str
    max_tokens: int

    @classmethod
    def of(cls, description: dict[str, Any]) -> "Policy":
        return cls(**description["policy"] | {"box_frame": tuple(description["policy"]["box_frame"])})

    def prompt(self, finding: Verdict | None, size: Size) -> str:
        if finding is None or finding.label is None or finding.scores is None:
            return self.question
        text = f"{self.question} Forensic finding: {finding.label.upper()}, {finding.scores[finding.label]:.0%} sure."
        if finding.bbox:
            corners = write_corners(whole_box(convert_box(finding.bbox, size, self.box_frame), self.box_frame))
            text += f" Suspect region in the {place_name(finding.bbox, size)}: {corners}."
        return text


def read_description(folder: Path) -> dict[str, Any]:
    description: dict[str, Any] = read_json(folder / MARKER)
    check_format(description.get("format_version"), str(folder))
    return description


def finished(folder: Path, fingerprint: str, *, replace: bool) -> dict[str, Any] | None:
    """The folder's description if this very job made it. What another job made is given up only with `replace`."""
    check_ours(folder)
    if replace or not (folder / MARKER).exists():
        return None
    if (description := read_description(folder)).get("fingerprint") != fingerprint:
        raise Conflict(f"{folder} was made from other data or settings. Pass --replace to make it again.")
    return description


def model_folder(name: PathLike) -> Path:
    """The model's files on this machine, without any pickle."""
    import httpx2
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    if str(name).count("/") != 1 or Path(name).parent.is_dir():
        raise SofakeError(f"There is no model at {name}. Give a folder or a Hub id; `sofake run` trains one.")
    try:
        return Path(
            snapshot_download(str(name), allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"])
        )
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise SofakeError(
            f"'{name}' is neither a folder nor a model that the Hub will send: {first_line(error)} "
            "Check the name; for a private model, log in with `hf auth login`."
        ) from error


def carry(model: Path, target: Path) -> None:
    """Put one model inside another's folder, so that the two travel together."""
    for pattern in ("*config.json", "*.safetensors*", MARKER):
        for file in model.glob(pattern):
            link(file.resolve(), target / file.name)


def local_version(name: str) -> list[object]:
    """Changes when a local model's weights do. It is empty for a Hub id."""
    return [file_stamp(file) for file in sorted(Path(name).glob("*.safetensors"))]


def training_note(description: dict[str, Any]) -> str:
    """What to say beside a verdict."""
    if (data := description.get("trained_on")) is None:
        return "This model has not been trained to find forgeries."
    makers = ", ".join(list(data["generators"])[:8]) + (" and others" if len(data["generators"]) > 8 else "")
    note = f"Trained on {data['rows']:,} images" + (f", with forgeries by {makers}." if makers else ".")
    if data["groups"] < _FEW_GROUPS:
        note += f" They come from only {data['groups']} source images, so expect errors on any other kind of image."
    return f"{note} A verdict is evidence, not proof."


def portable_model(name: str) -> str:
    """A Hub id as it is; a local model by its folder's name alone."""
    return Path(name).resolve().name if Path(name).exists() else shareable_name(name)
