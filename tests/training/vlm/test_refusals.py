"""A run of SFT or GRPO that could learn nothing, or not what its record would say, is refused."""

import re
import shutil

import datasets
import pytest
import torch
from safetensors.torch import load_file, save_file

import sofake
from sofake import SofakeError
from sofake.benchmark.overlap import fitted_images_of
from sofake.detection.spec import DetectorSpec
from sofake.models.image_hashes import read_training_hashes
from sofake.training.vlm import train as policy
from sofake.training.vlm.train import build_trainer
from support.pictures import class_folders
from support.workspaces import ANSWER_TOKENS


def answers(values):
    return [turn["content"] for [turn] in datasets.load_dataset(values["dataset_name"], split="train")["completion"]]


@pytest.mark.parametrize("family", ["smolvlm", "qwen2.5"])
def test_a_max_length_that_cuts_even_one_token_is_refused_and_the_earlier_run_is_kept(
    prepared, train, tmp_path, family
):
    values = prepared(family, "sft")
    trainer = build_trainer(values)
    lengths = [trainer.data_collator([row])["input_ids"].shape[1] for row in trainer.train_dataset]
    assert min(lengths) < max(lengths)
    assert train(values, max_length=max(lengths))["learnt"]
    for limit in (40, min(lengths), max(lengths) - 1):
        cut = sum(length > limit for length in lengths)
        with pytest.raises(SofakeError, match=f"cut {cut} of the 6 answers.* {max(lengths)} tokens.*max_length: null"):
            train(values, max_length=limit, replace=True)
    assert (tmp_path / "runs/sft/adapter_model.safetensors").exists()


def test_a_recipe_without_max_length_cuts_nothing(prepared, train, monkeypatch):
    values, built = prepared("smolvlm", "sft"), []
    del values["max_length"]
    monkeypatch.setattr(policy, "build_trainer", lambda given: built.append(build_trainer(given)) or built[0])
    train(values)
    assert built[0].data_collator.max_length is None


def test_completions_too_short_for_one_class_are_refused_with_a_length_that_works(prepared, train):
    values = prepared("smolvlm")
    with pytest.raises(SofakeError, match="cannot hold 2 of the view's 2") as refusal:
        train(values, max_completion_length=12)
    enough = int(re.search(r"Raise it to (\d+)", str(refusal.value))[1])
    with pytest.raises(SofakeError, match="tampered answers"):
        train(values, max_completion_length=enough - 1)
    assert train(values, max_completion_length=enough)["weights"]


def test_settings_that_train_nothing_are_refused_before_anything_is_written(prepared, train, tmp_path):
    sft, grpo = prepared("smolvlm", "sft"), prepared("smolvlm", max_completion_length=ANSWER_TOKENS)
    for values, changes, message in [
        (sft, {"learning_rate": 0}, "`learning_rate: 0"),
        (grpo, {"learning_rate": 0}, "`learning_rate: 0"),
        (sft, {"max_steps": 0}, "`max_steps: 0`"),
        (sft, {"max_steps": -1, "num_train_epochs": 0}, "`num_train_epochs: 0"),
        (sft, {"lora_alpha": 0}, "`lora_alpha: 0`"),
        (sft, {"warmup_steps": 5}, "warm-up starts at 0"),
        (sft, {"dataset_train_split": "test"}, "no split 'test'"),
        (grpo, {"reward_weights": [0] * 7}, "`reward_weights` of 0"),
    ]:
        with pytest.raises(SofakeError, match=message):
            train(values, **changes)
    assert not list(tmp_path.glob("runs/[sg]*/*"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora_target_modules": ["no_such_layer"]}, "no_such_layer"),
        ({"learning_rate": 1e-12}, "changed no weight"),
        ({"learning_rate": 1e30, "max_steps": 3}, "diverged"),
    ],
)
def test_a_run_that_moves_nothing_or_diverges_leaves_no_adapter(prepared, train, tmp_path, changes, message):
    values = prepared("smolvlm", "sft")
    with pytest.raises(SofakeError, match=message):
        train(values, **changes)
    with pytest.raises(SofakeError, match="no finished adapter"):
        sofake.merge("runs/sft", out=tmp_path)
    assert train(values)["learnt"]  # and the mended recipe needs no --replace


@pytest.mark.parametrize(("value", "message"), [(0, "changes no weight"), (torch.nan, "diverged")])
def test_such_an_adapter_from_stock_trl_is_not_merged(prepared, tmp_path, value, message):
    build_trainer(prepared("smolvlm", "sft")).save_model()
    file = tmp_path / "runs/sft/adapter_model.safetensors"
    save_file({name: each.fill_(value) if "lora_B" in name else each for name, each in load_file(file).items()}, file)
    with pytest.raises(SofakeError, match=message):
        sofake.merge("runs/sft", out=tmp_path)


def test_a_checkpoint_of_other_rows_or_a_view_with_another_image_size_is_refused(prepared, train, tmp_path):
    values, checkpoint = prepared("qwen2.5", "sft"), tmp_path / "runs/sft/checkpoint-1"
    train(values)
    merged = sofake.merge("runs/sft", out=tmp_path)["output"]
    longer = {"max_steps": 2, "resume_from_checkpoint": str(checkpoint)}
    with pytest.raises(SofakeError, match="would delete checkpoint-1"):
        train(values, replace=True, **longer)
    assert train(values, output_dir="runs/longer", **longer)["learnt"]
    assert train(values, output_dir="runs/again", model_name_or_path=merged)["learnt"]

    values = prepared("qwen2.5", "sft", data=class_folders(tmp_path / "other", 2, first=50), prepare={"image_size": 84})
    with pytest.raises(SofakeError, match="on other rows"):
        train(values, output_dir="runs/other", **longer)
    with pytest.raises(SofakeError, match="`image_size` is 84, and the model's is 56"):
        train(values, output_dir="runs/other", model_name_or_path=merged)


def test_grpo_may_follow_sft_on_other_rows_and_the_model_records_them_all(prepared, train, tmp_path):
    train(prepared("smolvlm", "sft"))
    first = sofake.merge("runs/sft", out=tmp_path)
    other = class_folders(tmp_path / "other", 3, first=50)
    values = prepared("smolvlm", data=other, model_name_or_path=first["output"], max_completion_length=ANSWER_TOKENS)
    sft_hashes, grpo_hashes = (set(read_training_hashes(tmp_path / "runs" / name)) for name in ("sft-merged", "view"))
    assert sft_hashes - grpo_hashes and grpo_hashes - sft_hashes
    train(values)
    [unmerged] = fitted_images_of(DetectorSpec.resolve(str(tmp_path / "runs/grpo")))
    assert set(unmerged.hashes) == sft_hashes | grpo_hashes
    values = prepared("smolvlm", "sft", prepare={"limit": 3})  # the view has changed by the time of the merge
    second = sofake.merge("runs/grpo", out=tmp_path)
    assert [(data["dataset"], data["rows"]) for data in second["trained_on"]["datasets"]] == [("data", 6), ("other", 9)]
    assert (second["trained_on"]["rows"], second["view_rows"]) == (15, 15)
    assert second["recipes"]["prepare-grpo"]["data"]["dataset"] == "other"
    assert set(read_training_hashes(tmp_path / "runs/grpo-merged")) == sft_hashes | grpo_hashes

    train(values, model_name_or_path=second["output"], output_dir="runs/sample")
    third = sofake.merge("runs/sample", out=tmp_path)
    assert third["trained_on"] == second["trained_on"]  # another sample of a dataset that it lists already
    assert third["view_rows"] == 15 + len(answers(values))


def test_a_view_that_lost_a_whole_class_is_refused(prepared, tmp_path):
    shutil.rmtree(class_folders(tmp_path / "data", 2) / "masks")
    with pytest.raises(SofakeError, match="Every tampered row of data was skipped"):
        prepared("smolvlm")


def test_the_smallest_limit_still_gives_every_class(prepared):
    view = datasets.load_dataset(prepared("smolvlm", prepare={"limit": 1})["dataset_name"], split="train")
    assert set(view["label"]) == {"real", "full_synthetic", "tampered"}


def test_no_target_is_longer_than_the_model_may_answer(prepared, tmp_path):
    explanation = (
        "The whole image looks generated, as its soft blurred shapes melt into one another with no clear outline, "
        "horizon, shadow or object that a viewer could name anywhere in the frame."
    )
    data = class_folders(tmp_path / "data", 1)
    (data / "rows.csv").write_text(
        "path,label,mask,explanation\nreal/0.png,real,,\ntampered/200.png,tampered,masks/200_mask.png,\n"
        f'full_synthetic/100.png,full_synthetic,,"{explanation}"\n'
    )
    for max_tokens, is_used in ((ANSWER_TOKENS, True), (128, False)):
        values = prepared("smolvlm", data=data / "rows.csv", prepare={"max_tokens": max_tokens})
        assert any(explanation in answer for answer in answers(values)) == is_used
    with pytest.raises(SofakeError, match="`max_tokens: 12` cannot hold"):
        prepared("smolvlm", prepare={"max_tokens": 12})


@pytest.mark.parametrize(("version", "mend"), [(1, "earlier release.*sofake prepare"), (2, "Upgrade sofake")])
def test_a_view_of_another_release_is_refused_with_its_mend(train, tmp_path, version, mend):
    for name in ("base", "view"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "sofake.json").write_text(f'{{"format_version": {version}, "fingerprint": "0"}}')
    with pytest.raises(SofakeError, match=mend):
        train({"model_name_or_path": "base", "dataset_name": "view", "output_dir": "sft"})
