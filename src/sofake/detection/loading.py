"""From one entry of a panel to the sources that it names."""

import functools
import importlib.util
import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sofake.core.errors import BadInput, SofakeError, first_line
from sofake.core.files import MARKER, read_json
from sofake.core.hashing import digest, file_digest
from sofake.core.imports import import_named
from sofake.core.names import PROVENANCE
from sofake.data.readers.text_encoding import text_encoding
from sofake.detection.panel_file import SourceEntry
from sofake.detection.sources.base import EvidenceSource, PanelSource
from sofake.detection.sources.language import PolicySource, Question, ZeroShotSource
from sofake.detection.sources.user import FunctionSource, UserSource
from sofake.imaging.boxes import Frame
from sofake.models.checkpoints import HEAD_FOLDER, read_model, training_note
from sofake.models.downloads import ModelFiles, model_files
from sofake.models.services.client import PaidService
from sofake.models.vlm import EndpointChat, LocalChat
from sofake.models.vlm_families import FAMILIES
from sofake.storage.models import PolicyRecord


@dataclass(frozen=True)
class _Pinned:
    revision: str
    files: tuple[str, ...]


_COMMUNITY_FORENSICS = "OwensLab/commfor-model-384"
_PINNED = {
    _COMMUNITY_FORENSICS: _Pinned("6076002bf0d9dd37537f965ee2f06f826c333b61", ("model.safetensors",)),
    "haywoodsloan/ai-image-detector-deploy": _Pinned(
        "4ae1822603cb1ec980c217cfde1ef1b8e0477a16", ("config.json", "preprocessor_config.json", "model.safetensors")
    ),
}
DEFAULT_SOURCES = [SourceEntry(source=repository) for repository in _PINNED]
"""The default panel's sources of pixels."""

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*[.:][A-Za-z_][\w.]*")
_QWEN_2_5 = re.compile(r"qwen[-_ ]?2[._]?5[-_ ]?vl", re.IGNORECASE)
_ZERO_SHOT_SIDE = 448  # a multiple of every family's patch size
_THOUSANDTHS = (1000, 1000)


def is_keyword(name: str, keyword: str, folder: Path) -> bool:
    """A model in a folder that happens to be called `default` is still that model."""
    return name == keyword and not (folder / name / "config.json").exists()


@dataclass(frozen=True)
class RunOptions:
    """The options that are given on the command line, and not in a panel's file."""

    device: str | None
    explain: str
    false_alarm_rate: float | None
    mask_from: str | None
    trust_lists: Sequence[Path]


@dataclass(frozen=True)
class SourceLoader:
    """Loads the entries of one panel.

    Attributes:
        folder: where their paths and modules are looked for.
        in_panel: they come from a YAML file, so an option that does not suit one of them is meant for another.
        loaded: the model itself, where the caller has already read it.
    """

    folder: Path
    options: RunOptions
    in_panel: bool
    loaded: Any = None

    def is_code(self, entry: SourceEntry) -> bool:
        """Whether the entry is a dotted path into a user's Python."""
        if entry.endpoint or self._path(entry).exists() or not _DOTTED.fullmatch(entry.source):
            return False
        package = re.split("[.:]", entry.source)[0]
        nearby = any(self.folder.glob(f"{package}*")) or any(Path().glob(f"{package}*"))
        return ":" in entry.source or nearby or importlib.util.find_spec(package) is not None

    def name(self, entry: SourceEntry) -> str:
        """A local model goes by its folder's name, which says nothing of the machine."""
        is_folder = not entry.endpoint and not self._is_provenance(entry) and self._path(entry).is_dir()
        return entry.name or (self._path(entry).resolve().name if is_folder else entry.source)

    def revision(self, entry: SourceEntry) -> str | None:
        """A Hub model's commit, or a hash of a local model's files or of a user's module."""
        if entry.endpoint:
            return None
        if self.is_code(entry):
            file = getattr(inspect.getmodule(import_named(entry.source, self.folder)), "__file__", None)
            revision = file and file_digest(Path(file))
            return digest(revision, entry.options) if entry.options else revision
        return self._files(entry).revision()

    def settings(self, entry: SourceEntry) -> list[object]:
        """What decides the entry's answers beside its revision."""
        files = self.model_files(entry) if self._path(entry).is_dir() else None  # a Hub commit covers every file
        prompt = entry.prompt and read_prompt(entry.prompt, self.folder)
        served_model = entry.source if entry.endpoint else None
        reading = [entry.label_map, vars(entry.conventions), entry.max_tokens, entry.options]
        return [served_model, prompt, *reading, files and files.processing_digest()]

    def model_files(self, entry: SourceEntry) -> ModelFiles | None:
        """None for an entry that has no model on this machine."""
        has_files = not (entry.endpoint or self._is_provenance(entry) or self.is_code(entry))
        return self._files(entry) if has_files else None

    def load(self, entry: SourceEntry) -> list[PanelSource]:
        """The entry's sources: one, or for a guided policy its head and then its language model."""
        name = self.name(entry)
        if self._is_provenance(entry):
            from sofake.detection.provenance.source import ProvenanceSource

            own_lists = [self.folder / path for path in entry.trust_lists]
            return [ProvenanceSource(name, [*own_lists, *self.options.trust_lists])]
        files = self.model_files(entry)
        if files and (files.folder / MARKER).exists():
            _refuse_prompt(entry)
            return self._ours(name, files)
        if not self.in_panel and (self.options.false_alarm_rate is not None or self.options.mask_from):
            raise SofakeError(
                f"{entry.source} is not a sofake model. Leave out --false-alarm-rate and --mask-from; "
                "`sofake calibrate` sets a false-alarm rate for any model."
            )
        if files:
            return [self._outside(name, entry, files)]
        return [self._endpoint(name, entry) if entry.endpoint else self._code(name, entry)]

    def _is_provenance(self, entry: SourceEntry) -> bool:
        return not entry.endpoint and is_keyword(entry.source, PROVENANCE, self.folder)

    def _path(self, entry: SourceEntry) -> Path:
        return self.folder / Path(entry.source).expanduser()

    def _files(self, entry: SourceEntry) -> ModelFiles:
        if self._path(entry).is_dir():
            return model_files(self._path(entry))
        if pinned := _PINNED.get(entry.source):
            return model_files(entry.source, entry.revision or pinned.revision, pinned.files)
        return model_files(entry.source, entry.revision)

    def _question(self, entry: SourceEntry, usual_frame: Frame) -> Question:
        prompt = entry.prompt and read_prompt(entry.prompt, self.folder)
        return Question(entry.box_frame or usual_frame, prompt, entry.max_tokens)

    def _endpoint(self, name: str, entry: SourceEntry) -> PanelSource:
        chat = EndpointChat(entry.source, PaidService(entry.endpoint, "OPENAI_API_KEY"))
        asked = self._question(entry, "pixels" if _QWEN_2_5.search(entry.source) else _THOUSANDTHS)
        return ZeroShotSource(name, None, chat, asked)

    def _code(self, name: str, entry: SourceEntry) -> PanelSource:
        _refuse_prompt(entry)
        named, revision = import_named(entry.source, self.folder), self.revision(entry)
        if not isinstance(named, EvidenceSource):
            if not callable(named):
                raise SofakeError(f"'{entry.source}' is neither a function nor an EvidenceSource. Name one of those.")
            return FunctionSource(name, revision, functools.partial(named, **entry.options), entry.conventions)
        try:
            source = named(**entry.options) if inspect.isclass(named) else named
            return UserSource(name, revision, source, entry.conventions)
        except Exception as error:  # a user's own code may fail in any way
            raise SofakeError(f"'{entry.source}' failed to start: {first_line(error)}") from error

    def _outside(self, name: str, entry: SourceEntry, files: ModelFiles) -> PanelSource:
        from sofake.detection.sources.classifiers import CommunityForensics, TransformersClassifier

        folder, device = files.folder, self.options.device
        if _is_community_forensics(folder):
            _refuse_prompt(entry)
            return CommunityForensics(name, files.revision(), folder, device)
        if not (folder / "config.json").exists():
            raise SofakeError(f"{entry.source} holds no model: it has no config.json. Check the path.")
        config = read_json(folder / "config.json")
        if not isinstance(config, dict):
            raise SofakeError(f"{folder / 'config.json'} is not a model's config. Fetch it again.")
        if any("ImageClassification" in each for each in config.get("architectures") or ()):
            _refuse_prompt(entry)
            return TransformersClassifier(name, files, entry.label_map, device)
        if entry.box_frame == "pixels":
            raise SofakeError("The box frame `pixels` is not for a local model, whose frame is known. Leave it out.")
        family = FAMILIES.get(config.get("model_type", ""))
        asked = self._question(entry, family.box_frame(_ZERO_SHOT_SIDE) if family else _THOUSANDTHS)
        chat = LocalChat(folder, device, _ZERO_SHOT_SIDE, adapter=files.adapter)
        return ZeroShotSource(name, files.revision(), chat, asked)

    def _ours(self, name: str, files: ModelFiles) -> list[PanelSource]:
        record, options = read_model(files.folder), self.options
        if not isinstance(record, PolicyRecord):
            return [self._head(name, files, self.loaded)]
        policy, sources = record.policy, list[PanelSource]()
        if policy.guided:
            policy = replace(policy, mask_from=options.mask_from or policy.mask_from)
            carried = ModelFiles(files.folder / HEAD_FOLDER, files.commit)
            sources.append(self._head(f"{name}/{HEAD_FOLDER}", carried))
            if options.explain == "never":
                return sources
        elif not self.in_panel and (
            options.explain != "always" or options.false_alarm_rate or options.mask_from == "heat_map"
        ):
            raise SofakeError(
                f"{name} has no evidence head, so its language model and SAM 2 must always run. "
                "Leave out --explain, --false-alarm-rate and --mask-from, or use a guided model."
            )
        if files.adapter:  # it was trained on its base's view
            record = record.model_copy(update={"trained_on": record.data})
        load = functools.partial(LocalChat, files.folder, options.device, policy.image_size, self.loaded, files.adapter)
        speaker = PolicySource(name, files.folder, policy, sources[0].name if sources else None, options.device, load)
        speaker.revision, speaker.note = files.revision(), training_note(record)
        speaker.only_if_flagged = policy.guided and options.explain == "flagged"
        return [*sources, speaker]

    def _head(self, name: str, files: ModelFiles, loaded: Any = None) -> PanelSource:
        note = training_note(read_model(files.folder))
        from sofake.detection.sources.head import HeadSource
        from sofake.models.head.predictor import HeadPredictor

        head = HeadPredictor(files.folder, self.options.device, self.options.false_alarm_rate, loaded)
        return HeadSource(name, files.revision(), note, head)


def read_prompt(prompt: str, folder: Path) -> str:
    """The prompt itself, or the text of the file in `folder` that it names."""
    file = folder / prompt
    if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a long prompt)
        data = file.read_bytes()
        try:
            text = data.decode(text_encoding(data))
        except BadInput as error:
            raise SofakeError(f"Cannot read the prompt {file}: {error}.") from error
        return "\n".join(text.strip().splitlines())
    if re.fullmatch(r"\S+\.(txt|md)", prompt):
        raise SofakeError(f"There is no file {file}. Check the path, or give the prompt itself.")
    return prompt


def _is_community_forensics(folder: Path) -> bool:
    """It has no transformers config, so it is known by the names of its weights."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(folder / "model.safetensors", "numpy") as stored:
            return "vit.patch_embed.proj.weight" in stored.keys()  # noqa: SIM118 (it is not a dict)
    except (OSError, SafetensorError):
        return False


def _refuse_prompt(entry: SourceEntry) -> None:
    if entry.prompt:
        raise SofakeError(
            f"A prompt is for a VLM that sofake did not train, which {entry.source} is not. Leave it out."
        )
