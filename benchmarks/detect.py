"""Detection: the head against a language model with SAM 2, overlapped decoding, and memory over many files.

python benchmarks/detect.py WORKSPACE
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from measure import isolated, picture, timed

import sofake
from sofake.core.images import open_image
from sofake.data.reader import open_source
from sofake.data.source import read_samples
from sofake.models.chat import LocalChat
from sofake.models.segmentation import Segmenter
from sofake.models.stored import Policy, read_description


def head_against_vlm(workspace, head):
    rows = read_samples(next(open_source(workspace / "sofake", "set").parts("validation")))
    images = [open_image(row.image) for row in rows if row.label == "tampered"][:6]
    policy = Policy.of(read_description(workspace / "sofake-r1"))
    chat, segment = LocalChat(workspace / "sofake-r1", side=policy.image_size), Segmenter(policy.segmenter)
    prompts = {id(image): policy.prompt(head(image), image.size) for image in images}

    def vlm_and_sam(image):
        chat([image], [prompts[id(image)]], policy.max_tokens)
        segment(image, (50, 50, 200, 200))

    fast, slow = (statistics.median([timed(way, image) for image in images][1:]) for way in (head, vlm_and_sam))
    print(f"one image: head {fast:.3f} s, VLM and SAM 2 {slow:.2f} s, ratio {slow / fast:.1f}")


def overlap(head, folder):
    files = [folder / f"{number}.jpg" for number in range(8)]
    for number, file in enumerate(files):
        picture(number, (4000, 3000)).save(file, quality=90)
    runs = [
        [timed(lambda n: sum(1 for _ in head.stream(files, readers=n)), n) / len(files) for n in (0, 2)]
        for _ in range(3)
    ]
    serial, ahead = (statistics.median(column) for column in zip(*runs, strict=True))
    print(f"12 megapixels: in turn {serial:.3f} s an image, overlapped {ahead:.3f} s, ratio {serial / ahead:.2f}")


def count_verdicts(model, folder):
    return sum(1 for _ in sofake.detect(folder, model=model))


def memory(model, folder):
    peaks = []
    for count in (20, 120):
        for number in range(count):
            picture(number, (1024, 768)).save(folder / f"{number}.jpg")
        peaks.append(isolated(count_verdicts, model, folder)[1])
    print(f"peak memory: {peaks[0]:.0f} MB for 20 files, {peaks[1]:.0f} MB for 120, ratio {peaks[1] / peaks[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    workspace = parser.parse_args().workspace
    head = sofake.load_detector(workspace / "sofake-evidence")
    head_against_vlm(workspace, head)
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as many:
        overlap(head, Path(large))
        memory(workspace / "sofake-evidence", Path(many))


if __name__ == "__main__":
    main()
