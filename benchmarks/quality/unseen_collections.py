"""The evidence head, over three seeds, on real forgeries from collections that it never saw.

    python benchmarks/quality/unseen_collections.py WORKSPACE TEST DATA... [--recipe NAME]

The recipe is trained on DATA. The test split of TEST is pulled with `--normalize`, which gives every class one
size and one encoding, and is scored as `sofake detect --pixels-only` would judge it. The seeds share a backbone, so it
runs once for each image. An interval is that of the seeds' mean, resampled by group. Training resumes.

The header baseline is a forest on the files' size, shape, JPEG tables and bytes for each pixel. Unlike the head, it is
fitted on the test collections themselves, in five folds of their groups.
"""

import argparse
from pathlib import Path

import numpy as np

import sofake
from sofake.core.text import figure
from sofake.data.audit.headers import guess_labels, header_features
from sofake.data.readers.dispatch import open_source
from sofake.imaging.images import open_image
from sofake.imaging.masks import fit_mask, mask_iou, read_mask, resize_mask
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.ranking import ranking_scores
from sofake.models.head.predictor import HeadPredictor
from sofake.schema.labels import FULL_SYNTHETIC, REAL, TAMPERED
from sofake.training.corpus import samples

SEEDS = (0, 1, 2)
OUTCOME = [("forged", float), ("flagged", bool), ("inconclusive", bool), ("iou", float)]


def test_rows(dataset, config=None):
    return [row for part in open_source(dataset, config).parts("test") for row in samples(part)]


def iou(row, mask, size):
    return mask_iou(resize_mask(mask, size), fit_mask(read_mask(row.mask), size)) if row.mask else np.nan


def judge(heads, rows):
    """An outcome for each head and row."""
    outcomes, extract = np.zeros((len(heads), len(rows)), OUTCOME), heads[0].model.extract
    for column, row in enumerate(rows):
        prepared = heads[0].prepare(open_image(row.image))
        features = extract(*prepared.tensors)
        for line, head in enumerate(heads):
            head.model.extract = lambda *inputs, features=features: features
            [finding] = head.find([prepared])
            doubt = finding.uncertain
            flagged = finding.label != REAL and not doubt
            outcomes[line, column] = 1 - finding.scores[REAL], flagged, doubt, iou(row, finding.mask, prepared.size)
    return outcomes


def baseline(rows):
    """The headers' guess, and a centred disc over half of the image."""
    labels, groups = np.array([(row.label, row.group) for row in rows]).T
    chances = guess_labels(np.array([header_features(row.image) for row in rows]), labels, groups)
    outcomes = np.zeros((1, len(rows)), OUTCOME)
    outcomes["forged"] = 1 - chances[:, list(np.unique(labels)).index(REAL)]
    disc = np.hypot(*np.mgrid[-0.5:0.5:256j, -0.5:0.5:256j]) < np.sqrt(0.5 / np.pi)
    outcomes["iou"] = [iou(row, disc, open_image(row.image).size) for row in rows]
    return outcomes


def scores(outcomes, labels, with_flags):
    found = {"iou_ungated": np.nanmean(outcomes["iou"][labels == TAMPERED])}
    for label in (FULL_SYNTHETIC, TAMPERED):
        pair = np.isin(labels, (REAL, label))
        found[f"auroc, real against {label}"] = ranking_scores(labels[pair] != REAL, outcomes["forged"][pair])["auroc"]
    for name in ("flagged", "inconclusive") if with_flags else ():
        for label in (REAL, FULL_SYNTHETIC, TAMPERED):
            found[f"{name}, of {label}"] = outcomes[name][labels == label].mean()
    return found


def report(title, outcomes, rows, with_flags=False):
    labels, groups = np.array([(row.label, row.group) for row in rows]).T

    def mean_scores(chosen):
        each = [scores(seed[chosen], labels[chosen], with_flags) for seed in outcomes]
        return {key: np.mean([seed[key] for seed in each]) for key in each[0]}

    intervals = percentiles(replicates(mean_scores, groups))
    print(title)
    for key, mean in mean_scores(np.arange(len(rows))).items():
        seeds = [figure(scores(seed, labels, with_flags)[key]) for seed in outcomes]
        print(f"  {key}: {figure(mean, intervals[key])}", *seeds if len(seeds) > 1 else (), sep="  ")


def report_collections(outcomes, rows):
    print("By collection, the mean of the seeds")
    for source, label in sorted({(row.source, row.label) for row in rows}):
        chosen = outcomes[:, [(row.source, row.label) == (source, label) for row in rows]]
        means = [f"{key} {chosen[key].mean():.2f}" for key in ("flagged", "inconclusive")]
        means += [f"iou_ungated {np.nanmean(chosen['iou']):.2f}"] if label == TAMPERED else []
        print(f"  {source}, {chosen.shape[1]} {label}:", ", ".join(means))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("test")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--recipe", default="evidence-large")
    arguments = parser.parse_args()
    out = arguments.workspace
    folders = [f"runs/head-seed-{seed}" if seed else "sofake-evidence" for seed in SEEDS]
    for seed, folder in zip(SEEDS, folders, strict=True):
        sofake.train(arguments.recipe, out=out, overrides={"data": arguments.data, "seed": seed, "output": folder})
    sofake.pull(arguments.test, out=out, config="unseen", split="test", normalize=True)
    rows, originals = test_rows(out / "sofake", "unseen"), test_rows(arguments.test)
    outcomes = judge([HeadPredictor(out / folder) for folder in folders], rows)
    report(f"The head, on {len(rows)} levelled images", outcomes, rows, with_flags=True)
    report("Headers and a disc, on the levelled images", baseline(rows), rows)
    report("Headers and a disc, on the files as they came", baseline(originals), originals)
    report_collections(outcomes, rows)


if __name__ == "__main__":
    main()
