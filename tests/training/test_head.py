import datasets
import numpy as np
import pytest
import torch

import sofake
from sofake.training import fitting as head
from support.pictures import class_folders
from support.workspaces import rows_of


@pytest.fixture
def train(tmp_path, tiny):
    class_folders(tmp_path / "data", 12)
    data = {"dataset": "data", "config": None, "split": "test"}
    settings = {
        "data": data,
        "backbone": tiny("dino"),
        "image_size": 112,
        "width": 16,
        "augment": 0,
        "batch_size": 12,
        "epochs": 3,
    }
    return lambda **changes: sofake.train("evidence", out=tmp_path, overrides=settings | changes)


def test_the_head_learns_to_tell_and_to_place(train, tmp_path):
    assert train(epochs=40, learning_rate=0.01)["held_out"]["balanced_accuracy"] > 0.75
    scores = sofake.evaluate("sofake-evidence", class_folders(tmp_path / "new", 5, first=40), out=tmp_path)["scores"]
    assert scores["balanced_accuracy"] > 0.75
    assert scores["iou"] > 0.6


def test_a_stopped_training_resumes_to_the_same_weights(train, tmp_path, monkeypatch):
    train(output="whole")
    save, epochs = head._save, []

    def stop_once(*arguments):
        save(*arguments)
        epochs.append(len(arguments[-1]))
        if epochs == [1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(head, "_save", stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(output="resumed")
    train(output="resumed")
    assert epochs == [1, 2, 3]
    assert (tmp_path / "whole/model.safetensors").read_bytes() == (tmp_path / "resumed/model.safetensors").read_bytes()


def test_a_member_never_trains_on_its_own_fold_or_on_a_generator_left_out(chain):
    from sofake.models.evidence import EvidenceModel, Features
    from sofake.training.features import batches

    model = EvidenceModel.from_pretrained(chain / "sofake-evidence").train()
    batch = next(
        batches(sorted(chain.glob("runs/features/*/*.safetensors")), 64, model.device, np.random.default_rng(0))
    )
    seen = [[] for _ in model.members]
    for member, summaries in zip(model.members, seen, strict=True):
        member.register_forward_pre_hook(
            lambda module, inputs, kept=summaries: kept.append(Features(*inputs[0]).summary)
        )
    head._step(
        model, head.HeadRecipe(task="evidence", leave_out=["splice"]), batch, torch.ones(3), np.random.default_rng(0)
    )
    assert any(row["generator"] == "splice" for row in batch.rows)
    for fold, summaries in enumerate(seen):
        allowed = [model.fold_of(row["group"]) != fold and row["generator"] != "splice" for row in batch.rows]
        assert torch.equal(summaries[0], batch.features.summary[allowed])


def test_a_guided_policy_trains_on_out_of_fold_findings(workspace, monkeypatch):
    from sofake.models.evidence import EvidenceModel

    forward, folds = EvidenceModel.forward, []
    monkeypatch.setattr(EvidenceModel, "forward", lambda *args, fold: folds.append(fold) or forward(*args, fold=fold))
    sofake.prepare("smolvlm-256m", out=workspace, overrides={"balance": False}, replace=True)
    model = EvidenceModel.from_pretrained(workspace / "sofake-evidence")
    assert folds == [model.fold_of(row.group) for row in rows_of(workspace, split="train")]
    view = datasets.load_dataset(str(workspace / "runs/smolvlm-256m/view"), split="train")
    for row in view:
        holds = f"Forensic finding: {row['label'].upper()}," in row["prompt"][0]["content"]
        assert ("The finding holds." in row["completion"][0]["content"]) == holds
