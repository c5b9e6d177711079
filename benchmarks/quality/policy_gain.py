"""GRPO against the SFT model that it started from, on groups that neither was trained on.

    python benchmarks/quality/policy_gain.py WORKSPACE [--recipe NAME] [--dataset PATH] [--split NAME] [--samples N]

Both models answer the same prompts, greedily as in `detect`, and sampled at the recipe's temperature with the same
random numbers. The reward is the recipe's own weighted sum. Intervals are 95%, paired, and resampled by group.
Answers are kept in runs/<recipe>/<split>/, so a stopped run goes on.
"""

import argparse
import collections
import contextlib
import json
from pathlib import Path

import datasets
import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoModelForImageTextToText, AutoProcessor
from trl import prepare_multimodal_messages

import sofake
from sofake.core.files import write_file
from sofake.core.imports import import_callable
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.explanation.faithfulness import COLUMNS, check_claims, count_claims
from sofake.metrics.scores import BESIDE_FAITHFULNESS, tallied_scores
from sofake.models.loading import pick_device, weights
from sofake.models.vlm_families import FAMILIES
from sofake.schema.answers import parse_answer
from sofake.schema.facts import ImageFacts
from sofake.storage.models import PolicyRecord
from sofake.training.vlm.speedups.cpu_decoding import CpuDecoder, can_decode
from sofake.training.vlm.speedups.prompt_sharing import shared_prompts
from sofake.training.vlm.speedups.vision_cache import VisionCache

STAGES = ("sft", "grpo")
BATCH = 12


def held_out_view(workspace, recipe, dataset, folder):
    """The rows of the split that `folder` is named for, with their prompts and facts, made as the training view's."""
    data = {"dataset": dataset, "config": None} if dataset else {}
    every_row = {"balance": False, "limit": None, "augment": 0}
    located = {"data": data | {"split": folder.name}, "output": str(folder.relative_to(workspace))}
    sofake.prepare(recipe, out=workspace, overrides=every_row | located)
    return datasets.load_dataset(str(folder / "view"), split="train")


def answers_of(model_folder, view, kept, samples, grpo, encoders):
    """For each row, its greedy answer and then its sampled ones."""
    model = weights(AutoModelForImageTextToText, model_folder, pick_device())
    processor = AutoProcessor.from_pretrained(model_folder, padding_side="left")
    core = model.base_model
    if not encoders:
        VisionCache(core)
        encoders.append(core.get_image_features)
    core.get_image_features = encoders[0]  # the vision tower is frozen, so both models have the same
    tower = getattr(core, FAMILIES[core.config.model_type].text_tower)
    head = model.get_output_embeddings()
    decoding = CpuDecoder(tower, head).decoding() if can_decode(tower, head) else contextlib.nullcontext()

    def generate(rows, copies, **options):
        turns = [
            prepare_multimodal_messages(row["prompt"], images=[row["image"]]) for row in rows for _ in range(copies)
        ]
        inputs = processor.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", padding=True
        ).to(model.device)
        tokens = model.generate(**inputs, max_new_tokens=grpo["max_completion_length"], **options)
        texts = processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [texts[start : start + copies] for start in range(0, len(texts), copies)]

    answers = json.loads(kept.read_text()) if kept.exists() else []
    with decoding, shared_prompts(tower, own_tokens=1):
        for start in tqdm(range(len(answers), len(view), BATCH), desc=model_folder.name):
            rows = list(view.select(range(start, min(start + BATCH, len(view)))))
            greedy = generate(rows, 1, do_sample=False)
            torch.manual_seed(start)
            sampled = generate(rows, samples, do_sample=True, temperature=grpo["temperature"], top_k=0)
            answers += [first + rest for first, rest in zip(greedy, sampled, strict=True)]
            write_file(kept, json.dumps(answers))
    return answers


def rewards_of(answers, columns, grpo):
    """By name, an array of rows by answers. `total` is the weighted sum."""
    found = {}
    for name in grpo["reward_funcs"]:
        reward = import_callable(name)
        each = [reward(completions=list(texts), **columns) for texts in zip(*answers, strict=True)]
        found[reward.__name__] = np.nan_to_num(np.array(each, dtype=float).T)
    return found | {
        "total": sum(weight * each for weight, each in zip(grpo["reward_weights"], found.values(), strict=True))
    }


def with_intervals(statistic, groups):
    bounds = percentiles(replicates(statistic, groups))
    figures = statistic(np.arange(len(groups)))
    shown = (name for name, value in figures.items() if value is not None)
    return "; ".join(f"{name} {figures[name]:.3f} ({bounds[name][0]:.3f} to {bounds[name][1]:.3f})" for name in shown)


def print_gain(title, before, after, groups):
    def statistic(rows):
        return {"SFT": before[rows].mean(), "GRPO": after[rows].mean(), "gain": (after - before)[rows].mean()}

    print(f"{title}: {with_intervals(statistic, groups)}")


def faithfulness_scores(counts):
    """As `sofake eval` scores these rows of `count_claims`."""
    sums = {f"claims_{column}": total for column, total in zip(COLUMNS, counts.sum(0)[:, None], strict=True)}
    rows = np.array([len(counts)], float)
    scores = tallied_scores(sums | {"rows": rows, "has_text": rows})
    return {
        key: None if np.isnan(scores[key][0]) else scores[key][0]
        for key in ("explanation_faithfulness", *BESIDE_FAITHFULNESS)
    }


def print_faithfulness(stage, answers, truths, groups):
    texts = [parse_answer(each[0]).reasoning or "" for each in answers]
    counts = count_claims(texts, truths)
    print(f"{stage}, greedy: {with_intervals(lambda rows: faithfulness_scores(counts[rows]), groups)}")
    kinds = collections.defaultdict(list)
    for text, truth in zip(texts, truths, strict=True):
        for claim in check_claims(text, truth):
            kinds[claim.kind].append(claim.true)
    print("  true claims: " + ", ".join(f"{kind} {sum(each)} of {len(each)}" for kind, each in kinds.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--recipe", default="smolvlm-256m-long")
    parser.add_argument("--dataset", help="in place of the workspace's `set`")
    parser.add_argument("--grpo", help="the merged GRPO model, if it is not runs/<recipe>/grpo-merged")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--samples", type=int, default=2)
    arguments = parser.parse_args()
    workspace, recipe = arguments.workspace, arguments.recipe
    folder = workspace / "runs" / recipe / arguments.split
    view = held_out_view(workspace, recipe, arguments.dataset, folder)
    tuned = workspace / arguments.grpo if arguments.grpo else folder.with_name("grpo-merged")
    models = {"sft": folder.with_name("sft-merged"), "grpo": tuned}
    grpo = PolicyRecord.read(tuned).recipes["grpo"]
    columns, encoders, answers = view.remove_columns("image")[:], [], {}
    for stage, model in models.items():
        kept = folder / f"{stage}-{PolicyRecord.read(model).fingerprint}-{arguments.samples}.json"
        answers[stage] = answers_of(model, view, kept, arguments.samples, grpo, encoders)
    groups, truths = np.array(columns["group"]), [ImageFacts.from_dict(json.loads(facts)) for facts in columns["facts"]]
    print(f"{len(view)} rows in {len(set(groups))} groups")
    before, after = (rewards_of(answers[stage], columns, grpo) for stage in STAGES)
    for name in before:
        print_gain(f"{name}, sampled", before[name][:, 1:], after[name][:, 1:], groups)
        print_gain(f"{name}, greedy", before[name][:, 0], after[name][:, 0], groups)
    for stage in STAGES:
        print_faithfulness(stage, answers[stage], truths, groups)


if __name__ == "__main__":
    main()
