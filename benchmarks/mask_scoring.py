"""Scoring 1024 px masks: speed against scikit-learn and torchmetrics, and memory from 1,000 to 10,000 masks."""

import statistics
import tempfile

import numpy as np
from measure import isolated, timed

import sofake
from sofake.metrics.comparison import compare
from sofake.metrics.scores import summarise
from sofake.metrics.table import tabulate


def rows(count, seed):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        mask, (x, y) = np.zeros((1024, 1024), dtype=bool), rng.integers(0, 400, 2)
        mask[y : y + 600, x : x + 600] = True
        yield {"label": "tampered", "mask": mask}


def ours(predictions, references):
    scores = summarise(tabulate(map(compare, predictions, references)))
    return scores["iou"], scores["pixel_f1"]


def each_pair(score, predictions, references):
    return np.mean([score(p["mask"], r["mask"]) for p, r in zip(predictions, references, strict=True)], axis=0)


def scikit_learn(predictions, references):
    from sklearn.metrics import f1_score, jaccard_score

    return each_pair(
        lambda p, r: [score(r.ravel(), p.ravel()) for score in (jaccard_score, f1_score)], predictions, references
    )


def torchmetrics(predictions, references):
    import torch
    from torchmetrics.functional.classification import binary_f1_score, binary_jaccard_index

    def score(*masks):
        return [
            float(each(*map(torch.from_numpy, masks), validate_args=False))
            for each in (binary_jaccard_index, binary_f1_score)
        ]

    return each_pair(score, predictions, references)


def stream(count, module):
    if module is None:
        return ours(rows(count, 0), rows(count, 1))[0]
    import evaluate

    return evaluate.load(module).compute(predictions=rows(count, 0), references=rows(count, 1))["iou"]


def main():
    pairs, seconds = (list(rows(20, 0)), list(rows(20, 1))), {}
    for scorer in (ours, scikit_learn, torchmetrics):
        assert np.allclose(scorer(*pairs), ours(*pairs))
        seconds[scorer] = statistics.median(timed(scorer, *pairs) for _ in range(3)) / 20
        print(f"{scorer.__name__}: {seconds[scorer] * 1000:.2f} ms a mask, ratio {seconds[scorer] / seconds[ours]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        sofake.init(folder)
        for name, module in (("library", None), ("evaluate module", f"{folder}/sofake-metrics")):
            small, large = (isolated(stream, count, module)[1] for count in (1_000, 10_000))
            print(f"{name}: peak {small:.0f} MB for 1,000, {large:.0f} MB for 10,000, ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
