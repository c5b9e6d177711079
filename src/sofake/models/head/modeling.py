"""The evidence head: small networks on a frozen vision backbone and pixel residuals.

It is an ensemble. Each member is trained without one fold of the data, so every training row has a member that never
saw it. Those out-of-fold findings are what a guided policy is trained on.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel

from sofake.core.hashing import digest
from sofake.models.head.backbones import IMAGENET_MEAN, IMAGENET_STD, blank_backbone, run_backbone, shape_of
from sofake.models.head.members import Features, Member, average
from sofake.models.head.reduction import Reducer
from sofake.models.head.residuals import residual_energy
from sofake.models.head.smoothing import smooth_heat
from sofake.models.loading import inference
from sofake.schema.labels import LABELS

_NEIGHBOURS = 10


class EvidenceConfig(PreTrainedConfig):  # type: ignore[misc]
    """The defaults are those of the first heads that were stored, whose files lack the later keys."""

    model_type = "sofake-evidence"

    def __init__(
        self,
        features: dict[str, Any] | None = None,
        layers: Sequence[int] = (3, 6, 9, 12),
        image_size: int = 336,
        width: int = 48,
        folds: int = 3,
        calibration: list[list[float]] | None = None,
        mask_threshold: float = 0.5,
        real_quantiles: list[float] | None = None,
        classes: Sequence[str] = LABELS,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        residual_size: int | None = None,
        pooled_channels: int | None = None,
        components: int | None = None,
        maps: int = 1,
        collection_folds: dict[str, int] | None = None,
        sure_threshold: float | None = None,
        references: int = 0,
        familiar_distance: float | None = None,
        smoothing: float = 0,
        **options: Any,
    ) -> None:
        self.features = features or {"model_type": "dinov2"}
        """The backbone's own config."""
        self.layers, self.image_size, self.width, self.folds = list(layers), image_size, width, folds
        self.classes = list(classes)
        """The three labels, or real and fake."""
        self.pixel_mean, self.pixel_std = list(pixel_mean), list(pixel_std)
        self.residual_size = residual_size
        """The side of the square on which residuals are measured. Without it, they are at the image's own size."""
        self.pooled_channels = pooled_channels
        """With it, an image's summary starts with the backbone's pooled output; without, with the class tokens."""
        self.components = components
        """How many principal components of each layer are kept. Without it, every channel is."""
        self.maps = maps
        """With 2, where an edit would be is mapped apart from whether there is one."""
        self.collection_folds = collection_folds or {}
        """The fold of each collection that was held out whole. Other rows go by their group."""
        self.calibration = calibration or np.eye(len(LABELS), len(LABELS) + 1).tolist()
        """One row for each class: weights on the three logits, then a bias."""
        self.mask_threshold = mask_threshold
        self.real_quantiles = real_quantiles or []
        """Evenly spaced quantiles of the chance of forgery that held-out real images were given."""
        self.sure_threshold = sure_threshold
        """The chance of forgery above which an image is flagged without doubt."""
        self.references = references
        """How many training images' summaries are kept, to compare new images with."""
        self.familiar_distance = familiar_distance
        """An image that is further than this from every reference is unlike the training data."""
        self.smoothing = smoothing
        """The share of a patch's heat that it takes from similar patches."""
        super().__init__(**options)


class Judgement(NamedTuple):
    """One entry for each image of a batch."""

    probabilities: Tensor
    heat: Tensor
    """Logits, on the backbone's grid."""
    unfamiliar: Tensor
    resembles_photographs: Tensor
    """Whether any of the most similar training images is real."""


class EvidenceModel(PreTrainedModel):  # type: ignore[misc]
    config_class = EvidenceConfig
    main_input_name = "pixel_values"

    def __init__(self, config: EvidenceConfig) -> None:
        super().__init__(config)
        self.backbone = blank_backbone(config.features)
        shape = shape_of(self.backbone)
        self.grid = int(config.image_size // shape.patch_size)
        stacked = len(config.layers) * shape.channels
        self.token_channels = len(config.layers) * config.components if config.components else stacked
        self.summary_channels = (config.pooled_channels or stacked) + stacked
        self.reducer = None
        if config.components:
            self.reducer = Reducer(len(config.layers), shape.channels, config.components, self.summary_channels)
        if config.references:
            count = config.references
            self.set_references(torch.zeros(count, self.summary_channels), torch.zeros(count, dtype=torch.bool))
        self.members = self.new_members(config.folds)
        self.post_init()

    def new_members(self, count: int) -> nn.ModuleList:
        sizes = self.token_channels, self.summary_channels, self.config.width, self.config.maps
        return nn.ModuleList(Member(*sizes) for _ in range(count))

    def set_references(self, summaries: Tensor, real: Tensor) -> None:
        self.config.references = len(summaries)
        self.register_buffer("reference_summaries", summaries)
        self.register_buffer("reference_is_real", real)

    def fold_of(self, group: str, collection: str | None = None) -> int:
        """The member that never saw a training row."""
        by_group = int(digest("fold", group), 16) % self.config.folds
        return int(self.config.collection_folds.get(collection, by_group))

    def preprocess(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """The arguments of `forward` for one image. The backbone sees all of it, squeezed into a square."""
        config = self.config
        mean, deviation = np.array([config.pixel_mean, config.pixel_std], dtype=np.float32)
        pixels = (np.asarray(_square(image, config.image_size), dtype=np.float32) / 255 - mean) / deviation
        measured = _square(image, config.residual_size) if config.residual_size else image
        return torch.from_numpy(pixels).permute(2, 0, 1)[None], residual_energy(measured, self.grid)[None]

    def encode(self, pixel_values: Tensor, residuals: Tensor) -> Features:
        """The backbone's features, whole. Gradients pass through this."""
        states = run_backbone(self.backbone, pixel_values.to(self.device), self.config.layers)
        stacked = torch.cat([functional.layer_norm(state, state.shape[-1:]) for state in states.layers], dim=-1)
        patches = stacked[:, -(self.grid**2) :]
        overall = states.pooled if self.config.pooled_channels else stacked[:, 0]
        summary = torch.cat([overall, patches.mean(1)], dim=-1)
        return Features(patches.unflatten(1, (self.grid, self.grid)), summary, residuals.to(self.device))

    def extract(self, pixel_values: Tensor, residuals: Tensor) -> Features:
        """The features that the members read, and that training stores."""
        with inference(self.device):
            features = self.encode(pixel_values, residuals)
        return features if self.reducer is None else self.reducer(features)

    def calibrate(self, logits: Tensor) -> Tensor:
        matrix = torch.tensor(self.config.calibration, device=logits.device)
        return (logits @ matrix[:, :-1].T + matrix[:, -1]).softmax(-1)

    def judge(self, pixel_values: Tensor, residuals: Tensor, fold: int | None = None) -> Judgement:
        """All that the head says of a batch; with `fold`, from the member that never saw that fold."""
        features = self.extract(pixel_values, residuals)
        members = self.members if fold is None else [self.members[fold]]
        logits = average([member(features) for member in members])
        heat = smooth_heat(logits.region, features.tokens, self.config.smoothing)
        return Judgement(self.calibrate(logits.classes), heat, *self._compare(features.summary))

    def forward(self, pixel_values: Tensor, residuals: Tensor, fold: int | None = None) -> tuple[Tensor, Tensor]:
        """Class probabilities and the heat map's logits."""
        judgement = self.judge(pixel_values, residuals, fold)
        return judgement.probabilities, judgement.heat

    def _compare(self, summary: Tensor) -> tuple[Tensor, Tensor]:
        if not self.config.references:
            return torch.zeros(len(summary), dtype=torch.bool), torch.ones(len(summary), dtype=torch.bool)
        distances = torch.cdist(summary, self.reference_summaries)
        nearest = distances.topk(min(_NEIGHBOURS, self.config.references), largest=False)
        return nearest.values[:, 0] > self.config.familiar_distance, self.reference_is_real[nearest.indices].any(1)


def _square(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)


AutoConfig.register(EvidenceConfig.model_type, EvidenceConfig, exist_ok=True)
AutoModel.register(EvidenceConfig, EvidenceModel, exist_ok=True)
