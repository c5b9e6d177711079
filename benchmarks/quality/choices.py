"""The two choices behind `sofake run`: a guided or a pixels-only policy, and masks from SAM 2 or from the heat map.

    python benchmarks/quality/choices.py WORKSPACE

WORKSPACE holds a dataset and a head from `sofake run`. Only its train split is read. The groups of the head's first
fold are held out: both policies are given SFT on the rest, and the guided one is then scored with the single member of
the head that never saw them. The work goes to WORKSPACE/choices, and resumes.
"""

import argparse
import shutil
from pathlib import Path

import sofake
from sofake.core.text import figure
from sofake.data.parquet_schema import features, to_row
from sofake.data.readers.dispatch import open_source
from sofake.data.shards import write_parquet
from sofake.data.source import read_samples
from sofake.models.head.modeling import EvidenceModel


def split_train(workspace, head, target):
    for split, held_out in (("train", False), ("validation", True)):
        rows = (row for part in open_source(workspace / "sofake", "set").parts("train") for row in read_samples(part))
        chosen = (to_row(row) for row in rows if (head.fold_of(row.group) == 0) == held_out)
        if not (target / f"{split}.parquet").exists():
            write_parquet(target / f"{split}.parquet", chosen, features().arrow_schema)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--per-class", type=int, default=30)
    arguments = parser.parse_args()
    workspace = arguments.workspace.resolve()
    out, head = workspace / "choices", EvidenceModel.from_pretrained(workspace / "sofake-evidence")
    split_train(workspace, head, out / "inner")
    data = {"data": {"dataset": "inner", "config": None}}
    for recipe, more in (
        ("smolvlm-256m", {"evidence": str(workspace / "sofake-evidence")}),
        ("smolvlm-256m-pixels", {}),
    ):
        sofake.prepare(recipe, out=out, overrides=data | more)
        sofake.train(f"{recipe}/sft", out=out)
        sofake.merge(f"runs/{recipe}/sft", out=out)
    guided = out / "runs/smolvlm-256m/sft-merged"
    shutil.move(guided / "evidence/sofake.json", out / "head.json")
    shutil.rmtree(guided / "evidence")  # its files are links to the workspace's own head
    head.members, head.config.folds = head.members[:1], 1
    head.save_pretrained(guided / "evidence")
    shutil.move(out / "head.json", guided / "evidence/sofake.json")
    for name, model, options in (
        ("head alone", guided / "evidence", {}),
        ("guided, heat map", guided, {"mask_from": "heat_map"}),
        ("guided, SAM 2", guided, {"mask_from": "sam2"}),
        ("pixels only, SAM 2", out / "runs/smolvlm-256m-pixels/sft-merged", {}),
    ):
        result = sofake.evaluate(model, out / "inner", out=out, per_class=arguments.per_class, **options)
        keys = ("balanced_accuracy", "iou", "box_iou", "unparsed")
        print(
            name,
            *(f"{key} {figure(result['scores'][key], result['intervals'].get(key))}" for key in keys),
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    main()
