"""Detection: the speed of provenance, the head against its bare backbone, and memory over many and large files.

    python benchmarks/detect.py HEAD [--only provenance|speed|memory]

HEAD is a trained head's folder. The speed comparison alternates the two three times, and takes the median of each.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import isolated, picture, timed

import sofake


def photographs(folder, count, size):
    """Copies of one made-up photograph, since drawing a large one takes longer than judging it."""
    folder.mkdir()
    picture(0, size).save(folder / "0.jpg", quality=90)
    for number in range(1, count):
        shutil.copyfile(folder / "0.jpg", folder / f"{number}.jpg")
    return folder


def judge_all(model, folder):
    if any(row["error"] for row in sofake.detect(folder, model=model, explain="never")):
        raise SystemExit("An image was not judged.")


def time_provenance(folder):
    return timed(judge_all, "provenance", folder), "torch" in sys.modules


def provenance(head, scratch):
    for count, size in ((1000, (1024, 768)), (200, (4000, 3000))):
        (seconds, has_torch), _ = isolated(time_provenance, photographs(scratch / f"marks-{count}", count, size))
        print(f"provenance, {size[0]}x{size[1]}: {count / seconds:.0f} files a second; torch imported: {has_torch}")


def speed(head, scratch, count=32):
    import torch

    from sofake.imaging.images import open_image
    from sofake.models.head.predictor import HeadPredictor
    from sofake.models.loading import inference

    folder, detector, bare = (
        photographs(scratch / "speed", count, (1024, 768)),
        sofake.load_detector(head),
        HeadPredictor(head),
    )
    pixels = bare.prepare(open_image(folder / "0.jpg")).tensors[0]
    batch = torch.cat([pixels] * bare.batch_size).to(bare.model.device)

    def backbone_alone():
        with inference(bare.model.device):
            for _ in range(count // bare.batch_size):
                bare.model.backbone(batch).last_hidden_state.sum().item()

    def from_files():
        return list(sofake.detect(folder, model=detector))

    runs = [(timed(backbone_alone), timed(from_files)) for _ in range(3)]
    backbone, whole = (count / statistics.median(seconds) for seconds in zip(*runs, strict=True))
    print(f"bare backbone {backbone:.2f} images a second, files to verdicts {whole:.2f}, ratio {whole / backbone:.2f}")


def memory(head, scratch):
    small, medium, large = (1024, 768), (4000, 3000), (8660, 5774)
    for number, (count, size) in enumerate(((20, small), (200, small), (16, medium), (16, large))):
        _, peak = isolated(judge_all, head, photographs(scratch / f"memory-{number}", count, size))
        print(f"peak memory, {count} files of {size[0] * size[1] / 1e6:.1f} megapixels: {peak:.0f} MB", flush=True)


def main():
    parts = {part.__name__: part for part in (provenance, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("head", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](arguments.head, Path(scratch))


if __name__ == "__main__":
    main()
