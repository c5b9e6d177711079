"""SAM 2: from a box to a mask."""

import numpy as np
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from sofake.imaging.boxes import Box, convert_box
from sofake.imaging.images import shrink
from sofake.imaging.masks import Mask, resize_mask
from sofake.models.loading import inference, pick_device, pretrained, weights


class Segmenter:
    def __init__(self, name: str, device: str | None = None) -> None:
        self._processor = pretrained(Sam2Processor, name)
        self._model = weights(Sam2Model, name, pick_device(device))

    def __call__(self, image: Image.Image, box: Box) -> Mask:
        small = shrink(image, 1024)  # all that SAM 2 sees
        corners = list(convert_box(box, image.size, small.size))
        inputs = self._processor(images=small, input_boxes=[[corners]], return_tensors="pt").to(self._model.device)
        with inference(self._model.device):
            logits = self._model(**inputs, multimask_output=False).pred_masks
        masks = self._processor.post_process_masks(logits.float().cpu(), inputs["original_sizes"].cpu())
        return resize_mask(np.asarray(masks[0][0, 0]), image.size)
