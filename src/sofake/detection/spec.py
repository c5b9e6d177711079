"""What `--model` and its options stand for. It is resolved once, and no weights are loaded for it."""

import functools
import importlib.util
import inspect
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sofake.core.errors import BadInput, SofakeError, check_choice
from sofake.core.files import MARKER
from sofake.core.hashing import digest, file_digest
from sofake.core.imports import import_named
from sofake.core.names import DEFAULT_PANEL, PROVENANCE
from sofake.data.readers.text_encoding import text_encoding
from sofake.detection.panel_file import PanelFile, SourceEntry
from sofake.imaging.boxes import Frame
from sofake.models.checkpoints import HEAD_FOLDER
from sofake.models.downloads import ModelFiles, model_files

# The revision of each, and the files to fetch.
_PINNED = {
    "OwensLab/commfor-model-384": ("6076002bf0d9dd37537f965ee2f06f826c333b61", ["model.safetensors"]),
    "haywoodsloan/ai-image-detector-deploy": (
        "4ae1822603cb1ec980c217cfde1ef1b8e0477a16",
        ["config.json", "preprocessor_config.json", "model.safetensors"],
    ),
}
DEFAULT_SOURCES = [SourceEntry(source=repository) for repository in _PINNED]
"""The default panel's sources of pixels."""

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*[.:][A-Za-z_][\w.]*")


def is_keyword(name: str, path: Path) -> bool:
    """Whether `name` stands for built-in sources. A model at `path` that happens to have that name comes first."""
    return name in (DEFAULT_PANEL, PROVENANCE) and not (path / "config.json").exists()


@dataclass(frozen=True)
class SourceSpec:
    """One entry of a panel, with the folder in which its paths and modules are looked for."""

    entry: SourceEntry
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / Path(self.entry.source).expanduser()

    @property
    def keyword(self) -> str | None:
        """`default` or `provenance`, where the entry is one of those."""
        return self.entry.source if not self.entry.endpoint and is_keyword(self.entry.source, self.path) else None

    @property
    def is_code(self) -> bool:
        """Whether the entry is a dotted path into a user's Python."""
        if self.entry.endpoint or self.path.exists() or not _DOTTED.fullmatch(self.entry.source):
            return False
        package = re.split("[.:]", self.entry.source)[0]
        nearby = any(self.folder.glob(f"{package}*")) or any(Path().glob(f"{package}*"))
        return ":" in self.entry.source or nearby or importlib.util.find_spec(package) is not None

    @property
    def name(self) -> str:
        """A local model goes by its folder's name, which says nothing of the machine."""
        is_folder = not self.entry.endpoint and not self.keyword and self.path.is_dir()
        return self.entry.name or (self.path.resolve().name if is_folder else self.entry.source)

    @functools.cached_property
    def files(self) -> ModelFiles | None:
        """Its model, which is fetched if need be. None for an entry that has no model on this machine."""
        if self.entry.endpoint or self.keyword or self.is_code:
            return None
        if self.path.is_dir():
            return model_files(self.path)
        if self.entry.source in _PINNED:
            revision, names = _PINNED[self.entry.source]
            return model_files(self.entry.source, self.entry.revision or revision, names)
        return model_files(self.entry.source, self.entry.revision)

    def revision(self) -> str | None:
        """A Hub model's commit, or a hash of a local model's files or of a user's module."""
        if not self.is_code:
            return self.files.revision() if self.files else None
        module = inspect.getmodule(import_named(self.entry.source, self.folder))
        file = getattr(module, "__file__", None)
        revision = file and file_digest(Path(file))
        return digest(revision, self.entry.options) if self.entry.options else revision

    def settings(self) -> list[object]:
        """What decides its answers beside its revision."""
        entry = self.entry
        files = self.files if self.path.is_dir() else None  # a Hub commit covers every file
        served_model = entry.source if entry.endpoint else None
        reading = [entry.label_map, vars(entry.conventions), entry.max_tokens, entry.options]
        return [served_model, self.prompt(), *reading, files and files.processing_digest()]

    def prompt(self) -> str | None:
        """The entry's prompt itself, or the text of the file that it names."""
        if not self.entry.prompt:
            return self.entry.prompt
        file = self.folder / self.entry.prompt
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a long prompt)
            data = file.read_bytes()
            try:
                text = data.decode(text_encoding(data))
            except BadInput as error:
                raise SofakeError(f"Cannot read the prompt {file}: {error}.") from error
            return "\n".join(text.strip().splitlines())
        if re.fullmatch(r"\S+\.(txt|md)", self.entry.prompt):
            raise SofakeError(f"There is no file {file}. Check the path, or give the prompt itself.")
        return self.entry.prompt


@dataclass(frozen=True)
class DetectorSpec:
    """Everything needed to load a detector, in a form that can be sent to another process.

    `sofake.load_detector` describes the options. Those of one source are in its entry in `panel`.

    Attributes:
        panel: what `model` stands for. Any single model is a panel of one.
        is_file: `model` names a panel's YAML, so an option that does not suit one source is meant for another.
        scoring: the verdicts are to be scored. Sources then get pixels alone, one that cannot run stops the run,
            masks are kept whatever the label, and explanations are left as they were written.
    """

    model: str
    panel: PanelFile
    is_file: bool
    device: str | None = None
    explain: str = "always"
    false_alarm_rate: float | None = None
    mask_from: str | None = None
    pixels_only: bool = False
    trust_lists: Sequence[Path] = ()
    scoring: bool = False

    @classmethod
    def resolve(
        cls,
        model: str,
        *,
        endpoint: str | None = None,
        label_map: Mapping[str, str] | None = None,
        box_frame: Frame | None = None,
        predicted_mask_color: str | None = None,
        heat_maps: bool = False,
        prompt: str | None = None,
        max_tokens: int = 256,
        **options: Any,
    ) -> Self:
        """Read a panel's YAML, or make a panel of the one model. The named options are that model's own."""
        keys = {
            "label_map": label_map or {},
            "box_frame": box_frame,
            "mask_color": predicted_mask_color,
            "heat_maps": heat_maps,
            "prompt": prompt,
        }
        path = Path(model)
        if endpoint or path.suffix.lower() not in (".yaml", ".yml") or path.is_dir():
            entry = {"source": model, "endpoint": endpoint, "max_tokens": max_tokens, **keys}
            return cls(model, PanelFile.parse({"sources": [entry]}), is_file=False, **options)
        if options.get("false_alarm_rate") is not None:
            raise SofakeError(f"A panel's threshold is set by `sofake calibrate {model} --false-alarm-rate`.")
        if any(keys.values()):
            raise SofakeError(f"Give {', '.join(keys)} under their source in {model}, and not as flags.")
        return cls(model, PanelFile.load(path), is_file=True, **options)

    def __post_init__(self) -> None:
        check_choice(self.explain, ("never", "flagged", "always"))
        check_choice(self.mask_from, ("sam2", "heat_map"))
        if not self.sources():
            raise SofakeError(
                f"'{self.model}' reads only a file's marks, and this command passes pixels alone. "
                "Name a model that looks at pixels."
            )

    @property
    def folder(self) -> Path:
        """Where the panel's paths and modules are looked for."""
        return Path(self.model).parent / self.panel.folder if self.is_file else Path()

    @property
    def single_entry(self) -> SourceEntry:
        """What the command line said of the one model. Of a panel's YAML it says nothing."""
        return SourceEntry(source=self.model) if self.is_file else self.panel.sources[0]

    @property
    def is_panel(self) -> bool:
        """As against one model, whose failure to load is a refusal."""
        return self.is_file or SourceSpec(self.single_entry, self.folder).keyword == DEFAULT_PANEL

    @property
    def name(self) -> str:
        return Path(self.model).stem if self.is_panel else self.pixel_sources()[0].name

    @property
    def may_change_unseen(self) -> bool:
        """Whether the model can change while its revision stays the same, as a service or a user's code can."""
        return any(source.entry.endpoint or source.is_code for source in self.pixel_sources())

    def pixel_sources(self) -> list[SourceSpec]:
        """With `default` spelt out."""
        sources = []
        for entry in self.panel.sources:
            source = SourceSpec(entry, self.folder)
            if source.keyword == DEFAULT_PANEL:
                sources += [SourceSpec(default, self.folder) for default in DEFAULT_SOURCES]
            elif source.keyword is None:
                sources.append(source)
        return sources

    def sources(self) -> list[SourceSpec]:
        """In the order that they are asked. Provenance comes first, whether it is listed or not."""
        if self.pixels_only or self.scoring:
            return self.pixel_sources()
        listed = [entry for entry in self.panel.sources if SourceSpec(entry, self.folder).keyword == PROVENANCE]
        provenance = listed[-1] if listed else SourceEntry(source=PROVENANCE)
        return [SourceSpec(provenance, self.folder), *self.pixel_sources()]

    def revision(self) -> str | None:
        """It fetches a Hub model's files."""
        revisions = [source.revision() for source in self.pixel_sources()]
        return digest(self.panel.model_dump(mode="json"), revisions) if self.is_panel else revisions[0]

    def chosen_options(self) -> dict[str, object]:
        """The options that were given and that change verdicts, for a result to record."""
        entry = self.single_entry
        prompt = SourceSpec(entry, self.folder).prompt()
        options = {
            "explain": None if self.explain == "always" else self.explain,
            "false_alarm_rate": self.false_alarm_rate,
            "mask_from": self.mask_from,
            "label_map": entry.label_map,
            "predicted_mask_color": entry.mask_color,
            "heat_maps": entry.heat_maps,
            "prompt": entry.prompt and digest(prompt)[:8],
        }
        return {name: value for name, value in options.items() if value}

    def source_settings(self, without: Collection[str] = ()) -> str:
        """A hash of what decides the sources' answers beside their revisions, leaving out those named in `without`."""
        return digest({source.name: source.settings() for source in self.pixel_sources() if source.name not in without})

    def models(self) -> dict[str, ModelFiles]:
        """The panel's models, with each guided policy's head, by their sources' names."""
        models = {}
        for source in self.pixel_sources():
            if files := source.files:
                models[source.name] = files
                if (files.folder / HEAD_FOLDER / MARKER).exists():
                    models[f"{source.name}/{HEAD_FOLDER}"] = ModelFiles(files.folder / HEAD_FOLDER, files.commit)
        return models

    def own_models(self) -> dict[str, ModelFiles]:
        """Those of `models` that sofake trained."""
        return {name: files for name, files in self.models().items() if (files.folder / MARKER).exists()}
