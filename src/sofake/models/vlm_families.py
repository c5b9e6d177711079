"""What differs between families of vision-language models: the box frame, the towers, the image settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sofake.core.errors import SofakeError
from sofake.imaging.boxes import Size


@dataclass(frozen=True)
class Family:
    text_tower: str
    vision_modules: tuple[str, ...]
    side_multiple: int
    """The image's side must be a multiple of this."""
    box_frame: Callable[[int], Size]
    """The frame that boxes are written in, given the side of the square image."""
    fix_size: Callable[[Any, Any, int], None]
    """Sets a processor, given the model's config, to pass a square of that side through as one piece."""
    shares_prompts: bool = True

    def set_image_size(self, processor: Any, config: Any, side: int) -> None:
        if side % self.side_multiple:
            raise SofakeError(f"This model needs an image_size that is a multiple of {self.side_multiple}, not {side}.")
        self.fix_size(processor, config, side)


def _one_tile(processor: Any, config: Any, side: int) -> None:
    images = processor.image_processor
    images.do_image_splitting = False
    images.size = images.max_image_size = {"longest_edge": side}
    processor.image_seq_len = (side // config.vision_config.patch_size // config.scale_factor) ** 2


def _exact_pixels(processor: Any, config: Any, side: int) -> None:
    processor.image_processor.size = {"shortest_edge": side * side, "longest_edge": side * side}


# SmolVLM has no box convention of its own, and per cent takes the fewest tokens.
_SMOLVLM = Family("text_model", ("vision_model", "connector"), 64, lambda side: (100, 100), _one_tile)

FAMILIES = {
    "idefics3": _SMOLVLM,
    "smolvlm": _SMOLVLM,
    "qwen2_vl": Family("language_model", ("visual",), 28, lambda side: (1000, 1000), _exact_pixels),
    "qwen2_5_vl": Family("language_model", ("visual",), 28, lambda side: (side, side), _exact_pixels),
    # Qwen3-VL also feeds image features into the text tower's first layers, row by row.
    "qwen3_vl": Family("language_model", ("visual",), 32, lambda side: (1000, 1000), _exact_pixels, False),
}
"""Keyed by the `model_type` of a transformers config."""
