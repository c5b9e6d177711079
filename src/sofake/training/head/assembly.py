"""An untrained head around a pretrained backbone."""

import torch

from sofake.core.errors import SofakeError
from sofake.models.checkpoints import local_version, portable_model
from sofake.models.head.backbones import load_backbone, pixel_statistics, run_backbone, shape_of
from sofake.models.head.modeling import EvidenceConfig, EvidenceModel
from sofake.models.loading import inference, revision_of
from sofake.training.head.recipe import HeadRecipe

# Within the sizes that levelling gives, so that a large photograph's residuals are like those seen in training.
_LEVELLED_RESIDUAL_SIZE = 384


def backbone_identity(name: str) -> tuple[object, ...]:
    """For the key of a cache: it changes when the backbone's weights do."""
    return portable_model(name), revision_of(name), local_version(name)


def new_model(recipe: HeadRecipe, device: torch.device) -> EvidenceModel:
    backbone = load_backbone(recipe.backbone, device)
    depth, channels, patch = shape_of(backbone)
    layers = recipe.layers or sorted({max(depth * quarter // 4, 1) for quarter in (1, 2, 3, 4)})
    if max(layers) > depth or recipe.image_size % patch:
        raise SofakeError(f"{recipe.backbone} needs layers from 1 to {depth}, and an image_size that {patch} divides.")
    if (recipe.components or 0) > channels:
        raise SofakeError(f"{recipe.backbone} has {channels} channels, so `components` can be at most that.")
    pooled_channels = None
    if recipe.components:
        blank = torch.zeros(1, 3, recipe.image_size, recipe.image_size, device=device)
        with inference(device):
            pooled_channels = run_backbone(backbone, blank, layers).pooled.shape[1]
    mean, deviation = pixel_statistics(recipe.backbone, backbone)
    config = EvidenceConfig(
        features={key: value for key, value in backbone.config.to_dict().items() if not key.startswith("_")},
        layers=layers,
        image_size=recipe.image_size,
        width=recipe.width,
        folds=recipe.folds,
        pixel_mean=mean,
        pixel_std=deviation,
        residual_size=_LEVELLED_RESIDUAL_SIZE if recipe.level else None,
        pooled_channels=pooled_channels,
        components=recipe.components,
        maps=2 if recipe.subject_prior else 1,
        smoothing=recipe.smoothing,
    )
    model = EvidenceModel(config)
    model.backbone = backbone
    model.to(device).eval()
    return model
