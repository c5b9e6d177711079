"""Every kind of stored file is damaged in turn. A command then names the file and the mend, or makes it again."""

import json
import re
import shutil
from pathlib import Path

import pytest

import sofake
from sofake.core.version import FORMAT_VERSION
from sofake.storage.results import RunSummary
from support.pictures import class_folders, photo

RUNS = "runs/smolvlm-256m"
HEAD, PREPARE, SFT = "train evidence", "prepare smolvlm-256m", "train smolvlm-256m/sft"
GRPO, MERGE = "train smolvlm-256m/grpo", f"merge {RUNS}/grpo --to sofake-r1"
PUSH, EVAL = "push ns --dry-run", "eval --model sofake-evidence sofake --config ood"
MEND = re.compile(r"Restore it|Delete it|Upgrade sofake|running that command again")

REFUSED = {
    "sofake/set/sofake.json": ["audit", HEAD, PREPARE, PUSH, "run", "eval --model sofake-evidence sofake"],
    "sofake/set/train-00000.parquet": ["audit", HEAD, PREPARE, PUSH, "run"],
    "sofake-evidence/sofake.json": [HEAD, PREPARE, EVAL, PUSH, "detect --model sofake-evidence a.png"],
    "sofake-evidence/config.json": [HEAD, PREPARE, EVAL, PUSH, "detect --model sofake-evidence a.png"],
    "sofake-evidence/model.safetensors": [HEAD, PREPARE, EVAL, PUSH, "detect --model sofake-evidence a.png"],
    "sofake-evidence/scores.json": [HEAD, PUSH],
    "sofake-r1/sofake.json": [MERGE, PUSH, "detect --model sofake-r1 a.png"],
    "sofake-r1/model.safetensors": [MERGE, PUSH, "detect --model sofake-r1 a.png"],
    "sofake-r1/tokenizer.json": [MERGE, PUSH, "detect --model sofake-r1 a.png"],
    "sofake-r1/evidence/model.safetensors": [MERGE, PUSH, "detect --model sofake-r1 a.png"],
    f"{RUNS}/base/sofake.json": [PREPARE, SFT, f"merge {RUNS}/sft"],
    f"{RUNS}/base/model.safetensors": [PREPARE, f"{SFT} --replace", f"merge {RUNS}/sft --replace"],
    f"{RUNS}/view/sofake.json": [SFT],
    f"{RUNS}/view/train-000000.parquet": [f"{SFT} --replace"],
    f"{RUNS}/grpo/sofake.json": [GRPO, MERGE],
    f"{RUNS}/grpo/adapter_config.json": [GRPO, MERGE],
    f"{RUNS}/grpo/adapter_model.safetensors": [GRPO, MERGE],
    "runs/results/sofake-evidence-ood-*/result.json": [PUSH, "leaderboard {file}"],
}
REBUILT = {
    f"{RUNS}/view/README.md": PREPARE,
    f"{RUNS}/view/train-000000.parquet": PREPARE,
    f"{RUNS}/view/sofake.json": f"{PREPARE} --replace",
    "runs/features/*/000000.safetensors": f"{HEAD} --replace --set epochs=1",
    "sofake-evidence/README.md": HEAD,
    "sofake-metrics/sofake.json": "init",
}


def damages(file):
    """Damages the file in each way in turn, and yields the bytes that it then holds."""
    whole = file.read_bytes()
    kinds = [b"", whole[: len(whole) // 2], b"[]", b"[" * 100_000]
    if file.name == "scores.json":  # which is a list
        kinds[2] = b"{}"
    newer = re.sub(rb'"format_version": ?\d+', b'"format_version": %d' % (FORMAT_VERSION + 1), whole)
    for data in kinds + [newer] * (newer != whole):
        file.unlink(missing_ok=True)  # or the file's hard links would be damaged too
        file.write_bytes(data)
        yield data


def refusal(cli, command, file):
    message = cli(*command.format(file=file).split(), expect=2)
    assert "/".join(file.parts[-2:]) in message, (command, message)
    assert MEND.search(message), (command, message)
    return message


@pytest.fixture
def here(cli, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    photo(0).save("a.png")
    return workspace


@pytest.mark.parametrize("name", REFUSED)
def test_a_damaged_file_is_named_with_its_mend(cli, here, name):
    [file] = here.glob(name)
    for data in damages(file):
        for command in REFUSED[name]:
            message = refusal(cli, command, file)
            assert file.read_bytes() == data
            assert ("Upgrade sofake" in message) == (b'"format_version": 2' in data)


@pytest.mark.parametrize("name", REBUILT)
def test_a_damaged_cache_is_made_again(cli, here, name):
    [file] = here.glob(name)
    size = file.stat().st_size
    for _ in damages(file):
        cli(*REBUILT[name].split())
        assert file.stat().st_size == pytest.approx(size, rel=0.01)


def test_run_with_replace_mends_what_is_damaged(cli, here):
    for name in ("sofake/ood/sofake.json", f"{RUNS}/grpo/sofake.json", "sofake-r1/model.safetensors"):
        next(damages(here / name))
    next(damages(here / "runs/scores.json"))
    cli("run", "--replace")
    assert RunSummary.read(here / "runs/scores.json").failed == 0
    cli(*PUSH.split())


def test_damaged_outcomes_and_results_are_made_again(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sofake.detection.spec.DetectorSpec.may_change_unseen", False)  # so that its answers are kept
    command = ("eval", "--model", "support.detectors:by_marks", class_folders(tmp_path / "data", 1))
    folder = Path(cli(*command, "--json")["folder"])
    [outcomes] = folder.glob("parts/clean-*.jsonl")
    others = [folder / name for name in ("result.json", "predictions.jsonl", "parts/section.json")]
    before = {file: file.read_bytes() for file in (outcomes, *others)}
    outcomes.write_bytes(before[outcomes].splitlines(keepends=True)[0])  # cut between two lines
    cli(*command)
    assert outcomes.read_bytes() == before[outcomes]
    [mask] = folder.glob("masks/*.png")
    whole = mask.read_bytes()
    mask.write_bytes(whole[: len(whole) // 2])
    cli(*command)
    assert mask.read_bytes() == whole
    for data, *_ in zip(*map(damages, before), strict=False):
        cli(*command)
        assert data != outcomes.read_bytes() == before[outcomes]
        assert json.loads(others[0].read_bytes()) == json.loads(before[others[0]])
    outcomes.write_bytes(before[outcomes])
    *_, newer = damages(outcomes)
    assert "Upgrade sofake" in refusal(cli, " ".join(map(str, command)), outcomes)
    assert outcomes.read_bytes() == newer


@pytest.fixture
def stopped_pull(cli, tmp_path, monkeypatch):
    """The staging folder of a pull that was stopped after its last shard."""

    def stop(*arguments):
        raise KeyboardInterrupt

    class_folders(tmp_path / "data", 2)
    with monkeypatch.context() as patch:
        patch.setattr("sofake.data.writing.staging.Staging.make_config", stop)
        cli("pull", "data", "--config", "ood", expect=130)
    return tmp_path / "runs/data/ood/unfinished"


@pytest.mark.parametrize("name", ["job.json", "test-00000.done.json", "test-00000.parquet"])
def test_staged_work_is_made_again_or_named(cli, stopped_pull, tmp_path, name):
    expected = sofake.pull("data", config="ood", out="clean")["checksums"]
    saved = shutil.copytree(stopped_pull, tmp_path / "saved")
    for _ in damages(saved / name):
        shutil.rmtree(tmp_path / "sofake", ignore_errors=True)
        shutil.copytree(saved, stopped_pull, dirs_exist_ok=True)
        refused = name == "job.json"
        if refused:
            refusal(cli, "pull data --config ood", stopped_pull / name)
        assert cli("pull", "data", "--config", "ood", "--json", *["--replace"] * refused)["checksums"] == expected


@pytest.mark.parametrize("name", ["ood/examples.jpg", "README.md"])
def test_a_datasets_card_and_its_picture_are_made_again(cli, tmp_path, name):
    pull = ("pull", class_folders(tmp_path / "data", 1), "--config", "ood")
    cli(*pull)
    file = tmp_path / "sofake" / name
    whole = file.read_bytes()
    for _ in damages(file):
        cli(*pull)
        assert file.read_bytes() == whole


@pytest.mark.parametrize("name", ["trainer_state.json", "adapter_model.safetensors", "optimizer.pt"])
def test_training_resumes_from_before_a_damaged_checkpoint(chain, tmp_path, name):
    from sofake.training.vlm.train import _last_checkpoint

    for step in (9, 10):
        shutil.copytree(chain / RUNS / "sft/checkpoint-2", tmp_path / f"checkpoint-{step}")
    assert _last_checkpoint(tmp_path) == str(tmp_path / "checkpoint-10")
    for _ in damages(tmp_path / "checkpoint-10" / name):
        assert _last_checkpoint(tmp_path) == str(tmp_path / "checkpoint-9")
