"""How often a true, specific explanation scores above worse ones, and how many rows a second are scored.

    python benchmarks/quality/explanation_ranking.py MIRROR [--rows FILE] [--score explanation_crosscheck]

MIRROR holds the `wild` corpus under its URLs' paths. The rows are model-labelled images of its train split:

    good         true and specific
    vague        true and empty
    wrong_thing  names something that is not there
    wrong_place  blames something that is there, and was not edited
    caption      a true caption, with the label added
    padded       `good`, with a false clause
    fuller       `good`, with a true clause

The rules were tuned on explanations.jsonl. The texts of explanations_held_out.jsonl, which is the default, were written
without sight of the rules: tune nothing on them.
"""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import fmean
from urllib.parse import unquote, urlsplit

from sofake.imaging.images import open_image
from sofake.metrics.explanation.checks import CROSSCHECK, QUALITY, load_check
from sofake.schema.facts import ImageFacts

KINDS = ("good", "vague", "wrong_thing", "wrong_place", "caption", "padded", "fuller")
GUESSES = {
    "list": "The picture shows a person, a table, a tree, a wall, the sky, a dog, a cup, a car and a plant.",
    "list_without_commas": "The picture shows person table tree wall sky dog cup car plant.",
    "generic": "The picture shows a close-up view of an everyday setting.",
}
"""Texts that are written without a look at the image."""


def score_row(check, row, mirror):
    """Each text's score, and the seconds of clock and of CPU that it took to open the image and score the first."""
    start, cpu_start = time.perf_counter(), time.process_time()
    image = open_image(mirror / unquote(urlsplit(row["url"]).path).lstrip("/"))
    facts = ImageFacts(row.get("label", "tampered"), row["box"])
    scores = {"good": check(row["good"], image, facts)}
    seconds = (time.perf_counter() - start, time.process_time() - cpu_start)
    texts = {kind: row[kind] for kind in KINDS[1:] if kind in row} | GUESSES
    return scores | {kind: check(text, image, facts) for kind, text in texts.items()}, seconds


def report(name, scored):
    print(f"{name}: {len(scored)} rows; good scores {fmean(row['good'] for row in scored):.2f}")
    for kind in list(scored[0])[1:]:
        wins, mean = fmean(row["good"] > row[kind] for row in scored), fmean(row[kind] for row in scored)
        print(f"  good above {kind:<20} {wins:.2f}   its mean {mean:.2f}")
    for kind in ("wrong_thing", "wrong_place"):
        if kind in scored[0]:
            print(f"  vague above {kind:<19} {fmean(row['vague'] > row[kind] for row in scored):.2f}")
    if "fuller" in scored[0]:
        print(f"  fuller above padded             {fmean(row['fuller'] > row['padded'] for row in scored):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mirror", type=Path)
    parser.add_argument("--rows", type=Path, default=Path(__file__).with_name("explanations_held_out.jsonl"))
    parser.add_argument("--score", choices=(QUALITY, CROSSCHECK), default=QUALITY)
    options = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the `sofake` command does
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    check = load_check(options.score)
    scored, seconds = zip(*(score_row(check, row, options.mirror) for row in rows), strict=True)
    for name, is_edit in (("edits", True), ("real and synthetic", False)):
        if chosen := [scores for row, scores in zip(rows, scored, strict=True) if bool(row["box"]) == is_edit]:
            report(name, chosen)
    clock, cpu = map(fmean, zip(*seconds, strict=True))
    print(f"{1 / clock:.2f} rows a second, and {cpu:.2f} s of CPU a row, each a new image and a new text")


if __name__ == "__main__":
    main()
