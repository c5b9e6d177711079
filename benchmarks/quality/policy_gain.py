"""A policy's rationales against baselines, its label against its head's, and GRPO against more SFT.

    python benchmarks/quality/policy_gain.py WORKSPACE [--recipe NAME] [--config NAME] [--split NAME] [--per-class N]

The rows are a seeded sample with as many of each class; its edits are among those that have a region. Every answer is
the greedy one that `sofake detect` gives. The rationales of `--policy` are set against these,
by `explanation_quality` and by `explanation_crosscheck`, which no model was trained on:

    template         the colour template of the last release, filled in from the head's finding
    shuffled         the policy's own texts, dealt anew among the rows that it gave the same label
    caption          the base model's plain description, followed by the policy's label in words
    best caption     the same, under the prompt that scored best on training rows
    placed caption   the best caption, followed by the head's label and the place of its box, which the policy is told

Its reward, the weighted sum of the recipe's grpo.yaml, is set against that of each `--rival`. Intervals are 95%,
paired, and resampled by group. Answers, scores and contact sheets go to runs/cache/gain/, so a stopped run goes on, and
a takedown deletes them. Delete that folder after a change to the code. The sheets show the first 40 rows, and the
first 40 edits of the split that the head flags, whether or not they have a region.
"""

import argparse
import dataclasses
import functools
import itertools
from pathlib import Path

import numpy as np
from contact_sheets import write_sheets
from tqdm import tqdm

import sofake
from sofake.core.batching import batched
from sofake.core.config import read_yaml
from sofake.core.hashing import digest, seeded
from sofake.core.imports import import_callable
from sofake.detection.inputs import PartlyJudged
from sofake.forge.stages.explain import RowFacts, conclusion
from sofake.imaging.boxes import convert_box
from sofake.imaging.images import resize
from sofake.jobs.workspace import locate_recipe
from sofake.metrics.bootstrap import percentiles, replicates
from sofake.metrics.explanation.checks import CROSSCHECK, QUALITY, load_check
from sofake.metrics.scores import METRIC_VERSION
from sofake.models.checkpoints import HEAD_FOLDER
from sofake.models.vlm import LocalChat
from sofake.schema.claims import place_name
from sofake.schema.colour_notes import main_colour, size_name
from sofake.schema.facts import ImageFacts
from sofake.schema.labels import FULL_SYNTHETIC, LABELS, REAL, TAMPERED
from sofake.schema.scenes import SCENE_PROMPT, SCENE_TOKENS
from sofake.storage.disk_dict import open_disk_dict
from sofake.storage.models import ModelRecord, PolicyRecord
from sofake.training.corpus import TrainingSplit, picture_of, samples
from sofake.training.vlm.examples import PolicyExample
from sofake.training.vlm.originals import Originals
from sofake.training.vlm.speedups.vision_cache import VisionCache

BATCH = 12
ROWS_TO_READ = 40
CAPTION_PROMPTS = {"caption": "Describe this photograph in one short sentence.", "best caption": SCENE_PROMPT}
FOUND = {REAL: "no sign of forgery", FULL_SYNTHETIC: "signs of generation", TAMPERED: "signs of editing"}


def shuffled_rows(corpus):
    """In an order that is the same in every run."""
    rows = (row for part in corpus.parts() for row in samples(part))
    return sorted(rows, key=lambda row: digest("policy_gain", row.id))


def balanced(rows, per_class):
    """The classes take turns, so any first few rows are balanced too."""
    usable = [row for row in rows if row.label != TAMPERED or row.mask or row.bbox]
    by_label = ([row for row in usable if row.label == label][:per_class] for label in LABELS)
    return list(itertools.chain.from_iterable(zip(*by_label, strict=False)))


class Answers:
    """Asks the head and the language models about rows, and keeps what they say. It holds one language model at a time.

    The models have the same head, and those of one base have the same frozen vision tower, so each sees an image once.
    """

    def __init__(self, stored, policy):
        self._stored, self._head_folder = stored, policy / HEAD_FOLDER
        self._evidence, self._encoders = {}, {}

    def of_head(self, rows):
        def ask(batch):
            return [{"label": each.label, "scores": each.scores, "box": each.bbox} for each in self._findings(batch)]

        return self.remembered(ModelRecord.read(self._head_folder).fingerprint, rows, ask)

    def of_policy(self, folder, rows):
        if ModelRecord.read(folder / HEAD_FOLDER).fingerprint != ModelRecord.read(self._head_folder).fingerprint:
            raise SystemExit(f"{folder} has another head than the policy. Train both from one `sofake prepare`.")

        @functools.cache
        def detector():
            loaded = sofake.load_detector(folder, explain="always")
            self._share_vision(loaded.sources[-1].chat, PolicyRecord.read(folder).base_model)
            return loaded

        def ask(batch):
            head = detector().sources[-2].name
            findings = (dataclasses.replace(finding, source=head) for finding in self._findings(batch))
            judged = [PartlyJudged(row.image, [finding]) for row, finding in zip(batch, findings, strict=True)]
            return [self._answer(verdict) for verdict in detector()(judged)]

        return self.remembered(PolicyRecord.read(folder).fingerprint, rows, ask)

    def captions(self, base, prompt, rows):
        record = PolicyRecord.read(base)

        @functools.cache
        def chat():
            return self._share_vision(LocalChat(base, side=record.policy.image_size), record.base_model)

        def ask(batch):
            replies = chat()([picture_of(row).image for row in batch], [prompt] * len(batch), 2 * SCENE_TOKENS)
            return [reply.partition(". ")[0].rstrip(".") + "." for reply in replies]

        return self.remembered((record.fingerprint, prompt), rows, ask)

    def scored(self, name, rows, texts_by_name, score):
        """`score` is given a row and all its texts together, so that its image is encoded once."""

        def ask(batch):
            return [score(row, texts) for row, texts in batch]

        def key(row_and_texts):
            row, texts = row_and_texts
            return digest(row.image, row.label, row.mask, row.bbox, texts)

        texts_by_row = list(zip(rows, zip(*texts_by_name.values(), strict=True), strict=True))
        return self.remembered(name, texts_by_row, ask, key)

    def remembered(self, name, rows, ask, key=lambda row: row.image):
        """`ask` is given, in batches, the rows that have no value under this name yet."""
        new = [row for row in rows if self._stored.get(digest(name, key(row))) is None]
        for batch in tqdm(list(batched(new, BATCH)), unit="batch", leave=False, delay=2):
            for row, value in zip(batch, ask(batch), strict=True):
                self._stored.put(digest(name, key(row)), value)
        return [self._stored.get(digest(name, key(row))) for row in rows]

    @functools.cached_property
    def _head(self):
        return sofake.load_detector(self._head_folder)

    def _findings(self, rows):
        new = [row for row in rows if row.id not in self._evidence]
        for row, verdict in zip(new, self._head([row.image for row in new]) if new else [], strict=True):
            self._evidence[row.id] = verdict.evidence[-1]
        return [self._evidence[row.id] for row in rows]

    def _share_vision(self, chat, base_model):
        core = chat.model.base_model
        if base_model not in self._encoders:
            VisionCache(core)
            self._encoders[base_model] = core.get_image_features
        core.get_image_features = self._encoders[base_model]
        return chat

    @staticmethod
    def _answer(verdict):
        if verdict.answer is None:
            raise SystemExit(f"The language model did not answer: {verdict.error or verdict.warnings}")
        return {"label": verdict.label, "text": verdict.explanation or "", "answer": verdict.answer}


def colour_template(row, finding):
    image, label = picture_of(row).image, finding["label"]
    colour = main_colour(image, (0, 0, 1, 1))
    text = f"Much of the picture is {colour}. " if colour else ""
    text += f"The detector found {FOUND[label]} ({finding['scores'][label]:.0%} sure)"
    if label != TAMPERED:
        return f"{text}. {placed_conclusion(row, finding)}"
    box = convert_box(finding["box"], image.size, (1, 1))
    text += f" in a {size_name(box)} region in the {place_name(box, (1, 1))}"
    if colour := main_colour(image, box):
        text += f", much of it {colour}"
    return f"{text}. {placed_conclusion(row, finding)}"


def placed_conclusion(row, finding):
    if finding["label"] != TAMPERED:
        return conclusion(RowFacts(finding["label"]))
    box = convert_box(finding["box"], picture_of(row).image.size, (1, 1))
    return conclusion(RowFacts(TAMPERED, box))


def joined(captions, conclusions):
    return [" ".join(sentences) for sentences in zip(captions, conclusions, strict=True)]


def shuffled_texts(answers):
    """No row keeps its own text, unless it alone has its label."""
    texts = {}
    for label in LABELS:
        ring = seeded("shuffle", label).permutation([n for n, each in enumerate(answers) if each["label"] == label])
        texts |= {row: answers[other]["text"] for row, other in zip(ring, np.roll(ring, 1), strict=True)}
    return [texts[row] for row in range(len(answers))]


def text_scores(answers, rows, texts_by_name, score):
    """By name of the texts, the score of each row."""
    check = load_check(score)

    def scores_of(row, texts):
        picture = picture_of(row)
        facts = ImageFacts.of(row.label, picture.box, picture.image.size)
        return [check(text, picture.image, facts) for text in texts]

    scores = answers.scored((score, check.name, METRIC_VERSION), rows, texts_by_name, scores_of)
    return dict(zip(texts_by_name, np.transpose(scores), strict=True))


def rewards_of(answers, rows, answers_by_name, policy, grpo):
    """By the name of a reward and of a model, a value for each row. `total` is the weighted sum."""
    rewards = [import_callable(path) for path in grpo["reward_funcs"]]

    def earned(row, completions):
        example = PolicyExample.of(row, picture_of(row), policy.box_frame)
        columns = example.row(policy.question, "", policy.image_size)
        columns["image"] = resize(example.image, (policy.image_size,) * 2)
        repeated = {name: [value] * len(completions) for name, value in columns.items()}
        return [reward(completions=completions, **repeated) for reward in rewards]

    completions = {name: [each["answer"] for each in said] for name, said in answers_by_name.items()}
    by_row = answers.scored((grpo["reward_funcs"], METRIC_VERSION), rows, completions, earned)
    found = np.nan_to_num(np.array(by_row, float)).transpose(1, 2, 0)  # as in TRL, None adds nothing
    by_reward = {reward.__name__: values for reward, values in zip(rewards, found, strict=True)}
    by_reward["total"] = np.tensordot(grpo["reward_weights"], found, 1)
    return {name: dict(zip(answers_by_name, values, strict=True)) for name, values in by_reward.items()}


def print_gains(title, values_by_name, groups):
    """The first entry's mean, and its lead over each of the others."""

    def with_interval(values):
        low, high = percentiles(replicates(lambda rows: {"mean": values[rows].mean()}, groups))["mean"]
        return f"{values.mean():.3f} ({low:.3f} to {high:.3f})"

    (first, ours), *others = ((name, np.array(values, float)) for name, values in values_by_name.items())
    print(f"{title}\n  {first}: {with_interval(ours)}")
    for name, theirs in others:
        print(f"  {name}: {with_interval(theirs)}; {first} leads by {with_interval(ours - theirs)}")


def flagged_edits(answers, rows):
    flagged = []
    for batch in batched((row for row in rows if row.label == TAMPERED), BATCH):
        flagged += [row for row, each in zip(batch, answers.of_head(batch), strict=True) if each["label"] == TAMPERED]
        if len(flagged) >= ROWS_TO_READ:
            break
    return flagged[:ROWS_TO_READ]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--recipe", default="smolvlm-256m-long")
    parser.add_argument("--policy", default="grpo-merged", help="a merged model in runs/<recipe>/, or a full path")
    parser.add_argument("--rival", nargs="*", default=["sft-continued-merged"], help="others there")
    parser.add_argument("--config", default="set")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--per-class", type=int, default=150)
    parser.add_argument("--no-sheets", action="store_true")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    runs = arguments.workspace / "runs" / arguments.recipe
    policy = runs / arguments.policy
    folder = arguments.workspace / "runs/cache/gain" / f"{arguments.recipe}-{arguments.config}-{arguments.split}"
    grpo = read_yaml(locate_recipe(f"{arguments.recipe}/grpo.yaml", arguments.workspace, "trl_recipes"))
    corpus = TrainingSplit(config=arguments.config, split=arguments.split).open(arguments.workspace)
    every_row = shuffled_rows(corpus)
    rows = balanced(every_row, arguments.per_class)
    groups = np.array([row.group for row in rows])
    print(f"{len(rows)} rows in {len(set(groups))} groups")

    with open_disk_dict(folder / "answers.sqlite") as stored:
        answers = Answers(stored, policy)
        findings = answers.of_head(rows)
        by_model = {name: answers.of_policy(runs / name, rows) for name in (arguments.policy, *arguments.rival)}
        ours = by_model[arguments.policy]
        if not arguments.no_sheets:
            edits, originals = flagged_edits(answers, every_row), Originals(corpus)
            write_sheets(folder / "rows", rows[:ROWS_TO_READ], ours[:ROWS_TO_READ], originals)
            write_sheets(folder / "flagged-edits", edits, answers.of_policy(policy, edits), originals)
        texts = {
            "policy": [answer["text"] for answer in ours],
            "template": [colour_template(*each) for each in zip(rows, findings, strict=True)],
            "shuffled": shuffled_texts(ours),
        }
        conclusions = [conclusion(RowFacts(answer["label"])) for answer in ours]
        captions = {name: answers.captions(runs / "base", prompt, rows) for name, prompt in CAPTION_PROMPTS.items()}
        texts |= {name: joined(each, conclusions) for name, each in captions.items()}
        placed_conclusions = [placed_conclusion(*each) for each in zip(rows, findings, strict=True)]
        texts["placed caption"] = joined(captions["best caption"], placed_conclusions)
        for score in (QUALITY, CROSSCHECK):
            print_gains(score, text_scores(answers, rows, texts, score), groups)
        rewards = rewards_of(answers, rows, by_model, PolicyRecord.read(policy).policy, grpo)

    labels = {"policy": ours, "head": findings}
    right = {
        name: [each["label"] == row.label for each, row in zip(said, rows, strict=True)]
        for name, said in labels.items()
    }
    print_gains("balanced accuracy", right, groups)
    for reward, values in rewards.items():
        print_gains(reward, values, groups)


if __name__ == "__main__":
    main()
