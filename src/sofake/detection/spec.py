"""What a user asks for by `--model` and its options, and the panel that it stands for."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError, first_line, suggest
from sofake.core.files import MARKER
from sofake.core.folders import real_path
from sofake.core.hashing import digest
from sofake.core.names import DEFAULT_PANEL, PROVENANCE
from sofake.core.version import __version__
from sofake.detection.detector import Detector, PanelDetector
from sofake.detection.fusion import Fusion
from sofake.detection.loading import DEFAULT_SOURCES, RunOptions, SourceLoader, is_keyword, read_prompt
from sofake.detection.panel import Panel
from sofake.detection.panel_file import Calibration, PanelFile, SourceEntry
from sofake.detection.sources.base import MissingSource, PanelSource
from sofake.detection.sources.language import PolicySource
from sofake.detection.sources.user import DetectorSource
from sofake.imaging.boxes import Frame
from sofake.models.checkpoints import HEAD_FOLDER
from sofake.models.downloads import ModelFiles

logger = logging.getLogger(__name__)

_CHOICES = {"explain": ("never", "flagged", "always"), "mask_from": (None, "sam2", "heat_map")}
_NO_PIXELS = "'{}' reads only a file's marks, and this command passes pixels alone. Name a model that looks at pixels."


@dataclass(frozen=True)
class Identity:
    """What a result records of the model that it scored."""

    name: str
    revision: str | None


@dataclass(frozen=True)
class DetectorSpec:
    """Everything needed to load a detector, in a form that can be sent to another process.

    `sofake.load_detector` describes the options.

    Attributes:
        scoring: the verdicts are to be scored. Sources then get pixels alone, one that cannot run stops the run,
            masks are kept whatever the label, and explanations are left as they were written.
        calibrating: the panel is to be calibrated, so any calibration that it has is set aside.
    """

    model: str
    device: str | None = None
    explain: str = "always"
    false_alarm_rate: float | None = None
    mask_from: str | None = None
    endpoint: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    box_frame: Frame | None = None
    predicted_mask_color: str | None = None
    heat_maps: bool = False
    max_tokens: int = 256
    pixels_only: bool = False
    trust_lists: Sequence[str] = ()
    prompt: str | None = None
    scoring: bool = False
    calibrating: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise SofakeError(f"Unknown {name} '{value}'. {suggest(str(value), filter(None, choices))}")

    @property
    def is_file(self) -> bool:
        """Whether `model` names a panel's YAML."""
        path = Path(self.model)
        return not self.endpoint and path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()

    @property
    def may_change_unseen(self) -> bool:
        """Whether the model can change while its revision stays the same, as a service or a user's code can."""
        loader = self._loader()
        return any(entry.endpoint or loader.is_code(entry) for entry in self._entries())

    def chosen_options(self) -> dict[str, object]:
        """The options that were given and that change verdicts, for a result to record."""
        default = DetectorSpec(self.model)
        names = ("explain", "false_alarm_rate", "mask_from", "label_map", "predicted_mask_color", "heat_maps")
        chosen = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(default, name)}
        if self.prompt:
            chosen["prompt"] = digest(read_prompt(self.prompt, Path()))[:8]
        return chosen

    def panel_file(self) -> PanelFile:
        """The panel that `model` stands for. Any single model is a panel of one."""
        if not self.is_file:
            entry = {
                "source": self.model,
                "endpoint": self.endpoint,
                "label_map": self.label_map,
                "box_frame": self.box_frame,
                "mask_color": self.predicted_mask_color,
                "heat_maps": self.heat_maps,
                "prompt": self.prompt,
                "max_tokens": self.max_tokens,
            }
            return PanelFile.parse({"sources": [entry]})
        if self.false_alarm_rate is not None:
            raise SofakeError(f"A panel's threshold is set by `sofake calibrate {self.model} --false-alarm-rate`.")
        if self.label_map or self.box_frame or self.prompt or self.predicted_mask_color or self.heat_maps:
            raise SofakeError(
                "Give label_map, box_frame, mask_color, heat_maps and prompt "
                f"under their source in {self.model}, and not as flags."
            )
        return PanelFile.load(Path(self.model))

    def folder(self) -> Path:
        """Where the panel's paths and modules are looked for."""
        return Path(self.model).parent / self.panel_file().folder if self.is_file else Path()

    def identity(self) -> Identity:
        """The model's name and revision. It fetches a Hub model's files, and loads no weights."""
        loader, entries = self._loader(), self._entries()
        if not entries:
            raise SofakeError(_NO_PIXELS.format(self.model))
        if not self._is_panel:
            return Identity(loader.name(entries[0]), loader.revision(entries[0]))
        revisions = [loader.revision(entry) for entry in entries]
        return Identity(Path(self.model).stem, digest(self.panel_file().model_dump(mode="json"), revisions))

    def calibration(self) -> Calibration | None:
        return None if self.calibrating else self.panel_file().calibration

    def source_settings(self, without: Collection[str] = ()) -> str:
        """A hash of what decides the sources' answers beside their revisions, leaving out those named in `without`."""
        loader = self._loader()
        entries = [entry for entry in self._pixel_entries() if loader.name(entry) not in without]
        return digest({loader.name(entry): loader.settings(entry) for entry in entries})

    def own_models(self) -> dict[str, ModelFiles]:
        """The panel's models that sofake trained, with each guided policy's head, by their sources' names."""
        return {name: files for name, files in self._models().items() if (files.folder / MARKER).exists()}

    def check_unchanged(self, panel: Panel) -> None:
        """Refuse a loaded panel whose models' files have changed since: its scores would be filed under theirs."""
        models = self._models()
        for source in panel.sources:
            if source.reads_pixels and source.name in models and models[source.name].revision() != source.revision:
                raise SofakeError(f"'{source.name}' has changed since this detector was loaded. Load it again.")

    def load(self, loaded: Any = None) -> PanelDetector:
        """Load the panel. `loaded` is the model itself, where a transformers pipeline has already read it."""
        loader, panel_file = self._loader(loaded), self.panel_file()
        if self._is_panel and not self.is_file and (self.false_alarm_rate is not None or self.mask_from or self.prompt):
            raise SofakeError(
                "The default panel takes no --false-alarm-rate, --mask-from or --prompt. "
                "`sofake calibrate` sets a false-alarm rate for any panel."
            )
        sources: list[PanelSource] = []
        weights = {}
        for entry in self._entries():
            for source in self._load_entry(loader, entry):
                if source.name in weights:
                    raise SofakeError(f"{self.model} has two sources called '{source.name}'. Give each a `name`.")
                sources.append(source)
                weights[source.name] = entry.weight
        if not sources:
            raise SofakeError(_NO_PIXELS.format(self.model))
        # A false-alarm rate is a promise about the head's decisions, so with one the head has the last word.
        leads = not self._is_panel and self.false_alarm_rate is None
        lead = next((source.name for source in sources if leads and isinstance(source, PolicySource)), None)
        fusion = Fusion(panel_file.fusion, weights, self.calibration(), lead)
        revisions = [(source.name, source.revision) for source in sources]
        options = vars(self) | {"device": None} | self.chosen_options()
        settings = self.source_settings(without=[each.name for each in sources if isinstance(each, MissingSource)])
        fingerprint = digest(revisions, settings, options, panel_file.model_dump(mode="json"), __version__)
        if fusion.calibration:
            self._check_calibration(fusion.calibration, sources, settings)
        panel = Panel(sources, fusion, fingerprint, self.pixels_only)
        return self.for_scoring(panel) if self.scoring else PanelDetector(panel, self)

    def for_scoring(self, panel: Panel) -> PanelDetector:
        """A detector as `sofake eval` runs it, from this spec's panel that is already loaded."""
        for source in panel.sources:
            if isinstance(source, MissingSource):
                raise SofakeError(
                    f"The source '{source.name}' is missing, so the panel cannot be scored. {source.cause}"
                )
        sources = [source for source in panel.sources if source.reads_pixels]
        if not sources:
            raise SofakeError(_NO_PIXELS.format(self.model))
        # A policy draws a mask only for an edit, and that is what is scored.
        ungated = not any(isinstance(source, PolicySource) for source in sources)
        scored = replace(panel, sources=sources, fusion=replace(panel.fusion, ungated=ungated))
        return PanelDetector(scored, replace(self, scoring=True))

    @property
    def _is_panel(self) -> bool:
        """As against one model, whose failure to load is a refusal."""
        return self.is_file or (not self.endpoint and is_keyword(self.model, DEFAULT_PANEL, Path()))

    def _loader(self, loaded: Any = None) -> SourceLoader:
        trust_lists = [real_path(Path(path)) for path in self.trust_lists]
        options = RunOptions(self.device, self.explain, self.false_alarm_rate, self.mask_from, trust_lists)
        return SourceLoader(self.folder(), options, in_panel=self.is_file, loaded=loaded)

    def _entries(self) -> list[SourceEntry]:
        """With `default` spelt out, and provenance first or not at all."""
        folder = self.folder()
        provenance, others = SourceEntry(source=PROVENANCE), []
        for entry in self.panel_file().sources:
            if entry.endpoint:
                others.append(entry)
            elif is_keyword(entry.source, PROVENANCE, folder):
                provenance = entry
            elif is_keyword(entry.source, DEFAULT_PANEL, folder):
                others += DEFAULT_SOURCES
            else:
                others.append(entry)
        return others if self.pixels_only or self.scoring else [provenance, *others]

    def _pixel_entries(self) -> list[SourceEntry]:
        return replace(self, pixels_only=True)._entries()

    def _models(self) -> dict[str, ModelFiles]:
        loader, models = self._loader(), {}
        for entry in self._pixel_entries():
            if files := loader.model_files(entry):
                models[loader.name(entry)] = files
                if (files.folder / HEAD_FOLDER / MARKER).exists():
                    models[f"{loader.name(entry)}/{HEAD_FOLDER}"] = ModelFiles(files.folder / HEAD_FOLDER, files.commit)
        return models

    def _check_calibration(self, calibration: Calibration, sources: Sequence[PanelSource], settings: str) -> None:
        """A calibration holds only for the very sources that it was fitted on."""
        revisions = {source.name: source.revision for source in sources if source.reads_pixels}
        if cause := calibration.mismatch(revisions, settings):
            panel = shlex.quote(self.model)
            raise SofakeError(
                f"The calibration in {self.model} no longer holds: {cause}. Undo that, or calibrate it again: "
                f"sofake calibrate {panel} DATASET --to {panel} --replace"
            )

    def _load_entry(self, loader: SourceLoader, entry: SourceEntry) -> list[PanelSource]:
        try:
            return loader.load(entry)
        except Exception as error:  # a user's own code may fail in any way
            if not self._is_panel or self.scoring or entry.source == PROVENANCE:
                raise
            name, cause = loader.name(entry), first_line(error)
            if self.calibration():
                raise SofakeError(
                    f"{self.model} is calibrated, so it cannot go on without its source '{name}': {cause}"
                ) from error
            logger.warning("Going on without the source '%s': %s", name, cause)
            return [MissingSource(name, cause)]


def as_panel(detector: Detector) -> PanelDetector:
    """The detector itself, or for a user's own subclass of `Detector`, a panel of one."""
    if isinstance(detector, PanelDetector):
        return detector
    name = f"{type(detector).__module__}:{type(detector).__qualname__}"
    panel = Panel([DetectorSource(name, detector)], Fusion(), fingerprint=digest(name))
    return PanelDetector(panel, DetectorSpec(name))
