"""The evidence head over three seeds, and with one editor left out of training.

    python benchmarks/quality/head_seeds.py WORKSPACE [--recipe NAME] [--leave-out EDITOR]

The seeds are scored on the validation split; an interval is that of their mean, resampled by group. The head that
lacks an editor is scored on that editor's rows in held-out groups of train. The work resumes.
"""

import argparse
from pathlib import Path

import numpy as np

import sofake
from sofake.core.text import figure
from sofake.storage.results import Result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--leave-out", action="append", default=[])
    parser.add_argument("--recipe", default="evidence")
    arguments = parser.parse_args()
    out, results, heads = arguments.workspace, [], []
    for seed in range(3):
        folder = f"runs/{Path(arguments.recipe).stem}-seed-{seed}"
        heads.append(sofake.train(arguments.recipe, out=out, overrides={"seed": seed, "output": folder}))
        results.append(Result.read(Path(sofake.evaluate(folder, out=out, config="set")["folder"])))
    for key in ("balanced_accuracy", "iou", "iou_ungated", "auroc", "ece"):
        each = [result.scores[key] for result in results]
        means = np.nanmean(np.array([result.replicates[key] for result in results], dtype=float), axis=0)
        print(
            key,
            figure(np.mean(each), list(np.percentile(means, [2.5, 97.5]))),
            "seeds:",
            *map(figure, each),
            flush=True,
        )
    for editor in arguments.leave_out:
        without = sofake.train(
            arguments.recipe, out=out, overrides={"leave_out": [editor], "output": f"runs/head-without-{editor}"}
        )
        for name, head in (("with", heads[0]), ("without", without)):
            scores = head["held_out"]["by_generator"][editor]
            print(
                name,
                editor,
                {key: scores.get(key) for key in ("rows", "recall_tampered", "recall_full_synthetic", "iou")},
            )


if __name__ == "__main__":
    main()
