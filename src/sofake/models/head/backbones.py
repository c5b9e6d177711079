"""Vision transformers from transformers and from timm, behind the few calls that the evidence head needs."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedModel
from transformers.utils import cached_file

from sofake.core.errors import SofakeError
from sofake.core.files import read_json
from sofake.models.loading import pretrained, weights

_TIMM = "timm_wrapper"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Shape(NamedTuple):
    depth: int
    channels: int
    patch_size: int


class States(NamedTuple):
    layers: list[Tensor]
    """Each is (images, tokens, channels). Any class token and registers come before the patches."""
    pooled: Tensor
    """The backbone's own summary of each image, or else the mean of its last tokens."""


def load_backbone(name: str | Path, device: torch.device) -> PreTrainedModel:
    """A frozen vision transformer. Of an image and text model, such as SigLIP, it is the vision tower."""
    config = pretrained(AutoConfig, name)
    if config.model_type == _TIMM:
        config.model_args = (config.model_args or {}) | {"dynamic_img_size": True}
    refusal = SofakeError(
        f"{name} is not a vision transformer that takes square images. "
        "Choose SigLIP 2 at a fixed resolution, DINOv2, DINOv3, or a ViT from timm."
    )
    try:
        model = weights(AutoModel, name, torch.device("cpu"), config=config, dtype=torch.float32)
        backbone = getattr(model, "vision_model", model)
        shape = shape_of(backbone)
    except (AttributeError, TypeError) as error:
        raise refusal from error
    if not isinstance(shape.patch_size, int) or "spatial_shapes" in inspect.signature(backbone.forward).parameters:
        raise refusal
    _speed_up_pooling(backbone)
    return backbone.to(device)


def blank_backbone(settings: dict[str, Any]) -> PreTrainedModel:
    """A backbone with these settings of its own config, for stored weights to be loaded into."""
    backbone = AutoModel.from_config(AutoConfig.for_model(**settings))
    _speed_up_pooling(backbone)
    return backbone


def _speed_up_pooling(backbone: PreTrainedModel) -> None:
    """SigLIP pools its patches with torch's attention, which reads them patch by patch across the batch.

    If they are not in that order in memory, and the weights are frozen, torch repeats a weight matrix for each patch.
    For a large backbone in bfloat16 on a CPU, that takes 1 GB and a second for each batch.
    """
    for module in backbone.modules():
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:
            module.register_forward_pre_hook(_reorder_in_memory)


def _reorder_in_memory(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The same values in the same shapes, but patch by patch in memory."""
    return tuple(tensor.transpose(0, 1).contiguous().transpose(0, 1) for tensor in inputs)


def shape_of(backbone: PreTrainedModel) -> Shape:
    config = backbone.config
    if config.model_type == _TIMM:
        network = backbone.timm_model
        return Shape(len(network.blocks), network.embed_dim, network.patch_embed.patch_size[0])
    return Shape(config.num_hidden_layers, config.hidden_size, config.patch_size)


def pixel_statistics(name: str, backbone: PreTrainedModel) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and deviation that the backbone was trained with; ImageNet's where it states none."""
    stated = getattr(backbone.config, "pretrained_cfg", None) or {}
    if "mean" in stated:
        return stated["mean"], stated["std"]
    file = cached_file(name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False)
    stated = read_json(Path(file)) if file else {}
    return stated.get("image_mean", IMAGENET_MEAN), stated.get("image_std", IMAGENET_STD)


def run_backbone(backbone: PreTrainedModel, pixel_values: Tensor, layers: Sequence[int]) -> States:
    """The output of the given layers, counted from 1, for normalised square images."""
    if backbone.config.model_type == _TIMM:
        output = backbone(pixel_values, output_hidden_states=True, output_fmt="NLC", do_pooling=True)
        states = [output.hidden_states[layer - 1] for layer in layers]
    else:
        flexible = "interpolate_pos_encoding" in inspect.signature(backbone.forward).parameters
        options = {"interpolate_pos_encoding": True} if flexible else {}
        output = backbone(pixel_values, output_hidden_states=True, **options)
        states = [output.hidden_states[layer] for layer in layers]
    pooled = getattr(output, "pooler_output", None)
    if pooled is None:
        pooled = output.last_hidden_state.mean(1)
    return States([state.float() for state in states], pooled.float())
