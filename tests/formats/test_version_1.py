"""What format version 1 stored must open in every later release. Never regenerate `v1/`: add a migration."""

import json
import zlib
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

import sofake
from sofake.core.verdicts import Verdict
from sofake.forge.recipe import BuildRecipe
from sofake.models.evidence import EvidenceConfig, EvidenceModel
from sofake.models.stored import Policy
from sofake.training.head import HeadRecipe
from sofake.training.prepare import PrepareRecipe

V1 = Path(__file__).with_name("v1")


def test_a_dataset_opens_and_its_old_result_ranks_with_a_new_one(tmp_path):
    assert datasets.load_dataset(str(V1 / "sofake"), "ood", cache_dir=tmp_path).num_rows == {"test": 5}
    new = sofake.evaluate("support.detectors:always_real", V1 / "sofake", out=tmp_path)
    rows = sofake.leaderboard([V1 / "result.json", new["folder"]], out=tmp_path)["rows"]
    assert [(row["rank"], row["p_value"]) for row in rows] == [(1, None), (1, 1)]


@pytest.mark.parametrize(
    ("kind", "name"), [(BuildRecipe, "build"), (HeadRecipe, "evidence"), (PrepareRecipe, "prepare")]
)
def test_recipes_open(kind, name):
    assert kind.load(V1 / f"{name}.yaml").format_version == 1


def test_a_head_computes_what_it_did():
    """No weights are kept here, so each is made up from its name: renaming one changes the result, as it should."""
    backbone = {
        "model_type": "dinov2",
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 56,
    }
    model = EvidenceModel(EvidenceConfig(features=backbone, layers=[1], image_size=56, width=4, folds=2)).eval()
    for name, weight in model.members.named_parameters():
        weight.data = torch.sin(torch.arange(weight.numel()) + zlib.crc32(name.encode()) % 97).view_as(weight) / 2
    for weight in model.backbone.parameters():
        weight.data.zero_()
    y, x = np.mgrid[:80, :120]
    pixels, residuals = model.preprocess(Image.fromarray(np.dstack([x * y % 251, x * 2, y * 3]).astype(np.uint8)))
    probabilities, heat = model(pixels, residuals)
    found = [pixels.mean().item(), residuals.mean().item(), probabilities[0, 2].item(), heat.mean().item()]
    assert found == pytest.approx([0.0828, 4.953, 0.9998, 1.392], abs=2e-3)


def test_a_guided_policy_is_asked_as_it_was_trained():
    stored = '{"image_size": 256, "box_frame": [100, 100], "question": "Q?", "guided": true, "mask_from": "heat_map", '
    policy = Policy.of({"policy": json.loads(stored + '"segmenter": "a/b", "max_tokens": 96}')})
    prompt = policy.prompt(Verdict("tampered", {"tampered": 0.871}, (20, 10, 60, 30)), (200, 100))
    assert prompt == "Q? Forensic finding: TAMPERED, 87% sure. Suspect region in the upper left: (10,10),(30,30)."
