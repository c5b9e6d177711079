"""What format version 1 stored must open in every later release. Never regenerate `v1/`: add a migration."""

import json
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.forge.recipe import BuildRecipe
from sofake.models.head.predictor import HeadPredictor
from sofake.schema.verdicts import Verdict
from sofake.storage.models import Policy
from sofake.training.head import HeadRecipe
from sofake.training.vlm.recipe import PrepareRecipe

V1 = Path(__file__).with_name("v1")
TOLERANCE = 0.02  # the backbone runs in bfloat16 where the processor has it


def test_a_dataset_opens_and_its_old_result_ranks_with_old_ones_alone(tmp_path):
    assert datasets.load_dataset(str(V1 / "sofake"), "ood", cache_dir=tmp_path).num_rows == {"test": 5}
    new = sofake.evaluate("support.detectors:always_real", V1 / "sofake", out=tmp_path)
    old = json.loads((V1 / "result.json").read_text())
    assert (new["dataset"]["hash"], new["scores"]["accuracy"]) == (old["dataset"]["hash"], old["scores"]["accuracy"])
    with pytest.raises(sofake.SofakeError, match="different metric versions"):
        sofake.leaderboard([V1 / "result.json", new["folder"]], out=tmp_path)
    (tmp_path / "twin.json").write_text(json.dumps(old | {"model": old["model"] | {"name": "twin"}}))
    rows = sofake.leaderboard([V1 / "result.json", tmp_path / "twin.json"], out=tmp_path)["rows"]
    assert [(row["rank"], row["p_value"]) for row in rows] == [(1, None), (1, 1)]


@pytest.mark.parametrize(
    ("kind", "name"), [(BuildRecipe, "build"), (HeadRecipe, "evidence"), (PrepareRecipe, "prepare")]
)
def test_recipes_open(kind, name):
    assert kind.load(V1 / f"{name}.yaml").format_version == 1


def pattern(width, height, colour):
    y, x = np.mgrid[:height, :width]
    image = Image.fromarray(np.dstack([60 + x * y % 23, 60 + x // 6, 60 + y // 4]).astype(np.uint8))
    image.paste(tuple(colour), (width // 10, height // 16, width * 2 // 5, height * 3 // 8))
    return image


def test_a_released_head_gives_the_verdicts_that_it_gave():
    """`verdicts.json` is what release 0.1.0 made of these images with this head, backbone and all."""
    released = json.loads((V1 / "verdicts.json").read_text())
    for entry in released:
        image, rate, wanted = pattern(*entry["size"], entry["colour"]), entry["false_alarm_rate"], entry["verdict"]
        verdict = sofake.load_detector(V1 / "sofake-evidence", false_alarm_rate=rate)(image)
        assert verdict.to_dict().keys() > wanted.keys()
        assert verdict.scores == pytest.approx(wanted["scores"], abs=TOLERANCE)
        assert (verdict.label, verdict.uncertain, verdict.note) == (
            wanted["label"],
            wanted["uncertain"],
            wanted["note"],
        )
        assert verdict.evidence[-1].mask.mean() == pytest.approx(entry["marked"], abs=0.02)


def test_the_released_head_notices_a_changed_backbone():
    head = HeadPredictor(V1 / "sofake-evidence")
    prepared = [head.prepare(pattern(200, 150, (255, 0, 0)))]
    [before] = head.find(prepared)
    for weight in head.model.backbone.parameters():
        weight.data.zero_()
    assert head.find(prepared)[0].scores != pytest.approx(before.scores, abs=10 * TOLERANCE)


def test_a_guided_policy_is_asked_as_it_was_trained():
    policy = Policy(256, (100, 100), "Q?", guided=True, mask_from="heat_map", segmenter="a/b", max_tokens=96)
    prompt = policy.prompt(Verdict("tampered", {"tampered": 0.871}, (20, 10, 60, 30)), (200, 100))
    assert prompt == "Q? Forensic finding: TAMPERED, 87% sure. Suspect region in the upper left: (10,10),(30,30)."
