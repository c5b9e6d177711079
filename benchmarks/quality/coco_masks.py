"""The builder's masks, from DETR and SAM 2, against the outlines that COCO's annotators drew.

    python benchmarks/quality/coco_masks.py IMAGES INSTANCES_JSON [CAPTIONS_JSON]

For each photograph the builder picks one object. Its mask is scored against the outline of that class that fits it
best, and scores 0 if the annotators outlined no object of that class.
"""

import argparse

import numpy as np
from tqdm import tqdm

from sofake.core.text import figure
from sofake.data.readers.photos import PhotoSource, read_photos
from sofake.forge.recipe import Masker
from sofake.forge.stages.describe import parse_description
from sofake.forge.stages.mask import open_masker, outlined_regions
from sofake.imaging.images import open_image
from sofake.imaging.masks import mask_iou
from sofake.metrics.bootstrap import percentiles, replicates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("annotations")
    parser.add_argument("captions", nargs="?")
    photos = list(read_photos(PhotoSource(kind="coco", **vars(parser.parse_args()))))
    find, ious = open_masker(Masker(kind="detr_sam2")), []
    for photo in tqdm(photos):
        image = open_image(photo.content)
        if ours := find(image, parse_description("", photo.details), photo.details):
            theirs = (region for region in outlined_regions(photo.details, image.size) if region.name == ours.name)
            ious.append(max((mask_iou(ours.mask, region.mask) for region in theirs), default=0))
    values = np.array(ious)
    interval = percentiles(replicates(lambda rows: {"mean": values[rows].mean()}, np.arange(len(values))))["mean"]
    print(f"masked {len(values)} of {len(photos)} photographs")
    print(
        f"mean IoU {figure(values.mean(), interval)}, median {np.median(values):.3f}, {np.sum(values > 0.5)} over 0.5"
    )


if __name__ == "__main__":
    main()
