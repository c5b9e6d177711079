"""A push against the Hub's documented limits, on a stand-in."""

import re
import shutil
import types
from pathlib import Path

import pytest

import sofake
from support.pictures import cheap_recipe, class_folders, photo_folder

V1 = Path(__file__).parents[1] / "formats" / "v1"


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("sofake.core.retries.time", types.SimpleNamespace(sleep=waits.append))
    return waits


@pytest.fixture
def writer(hub, monkeypatch, tmp_path):
    """The Hub, for someone who may write and whose workspace holds a small dataset."""
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    sofake.pull(class_folders(tmp_path / "data", 1), config="ood", out=tmp_path, license="CC0 1.0")
    return hub


def commits(hub):
    return sum("/commit/" in path for _, path in hub.requests)


def test_chosen_parts_are_pushed_and_an_addition_sends_only_what_is_new(writer, cli, tmp_path):
    sofake.init(tmp_path)
    cli("push", "ns", "--only", "dataset")
    assert list(writer.repos) == [("dataset", "ns/sofake")]
    photo_folder(tmp_path / "data/real", 1, first=50)
    cli("pull", "data", "--config", "ood", "--add", "--license", "CC0 1.0")
    [dataset] = cli("push", "ns", "--only", "dataset,models", "--json")["repositories"]
    assert dataset["sent"] == ["ood/examples.jpg", "ood/test-00001.parquet", "ood/sofake.json", "README.md"]
    assert "Did you mean 'dataset'" in cli("push", "ns", "--only", "datasets", expect=2)
    assert "nothing of that to publish" in cli("push", "ns", "--only", "r1", expect=2)


def test_a_space_that_needs_a_paid_plan_is_left_out(writer, cli, tmp_path):
    shutil.copytree(V1 / "sofake-evidence", tmp_path / "sofake-evidence")
    writer.paid_plan = False
    pushed = cli("push", "ns", "--json")["repositories"]
    assert [repo["id"] for repo in pushed if repo["skipped"]] == ["ns/sofake-demo"]
    assert {name for (_, name), repo in writer.repos.items() if "README.md" in repo.files} == {
        "ns/sofake",
        "ns/sofake-evidence",
    }


def test_a_public_push_needs_no_private_storage(writer, cli):
    writer.private_storage = 0
    assert "storage limit reached" in cli("push", "ns", expect=2)
    cli("push", "ns", "--public")  # to the empty private repository that the first left
    writer.repos.clear()
    writer.blobs.clear()
    cli("push", "ns", "--public")
    assert "ood/test-00000.parquet" in writer.repos["dataset", "ns/sofake"].files


def test_a_large_push_goes_in_batches_and_resumes(writer, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sofake.hub.remote.client._FILES_IN_COMMIT", 4)
    sofake.build(cheap_recipe(photo_folder(tmp_path / "photos", 4, 30), editors=[], shard_size=1), audit=False)
    writer.trouble = lambda request: (400, {}) if commits(writer) == 2 else None
    assert "Run it again" in cli("push", "ns", expect=2)
    arrived = set(writer.repos["dataset", "ns/sofake"].files)
    assert (len(arrived), "README.md" in arrived) == (4, False)
    writer.trouble = lambda request: None
    [dataset] = cli("push", "ns", "--json")["repositories"]
    assert set(dataset["sent"]) == set(dataset["files"]) - arrived
    assert set(writer.repos["dataset", "ns/sofake"].files) == set(dataset["files"])
    assert sum(method == "PUT" for method, _ in writer.requests) == len(writer.blobs)


@pytest.mark.parametrize("step", ["/whoami", "/repos/create", "/commit/"])
def test_rate_limits_are_waited_out_and_server_errors_retried(writer, cli, waits, step):
    troubles = iter([(429, {}, {"RateLimit": '"api";r=0;t=42'}), (503, {})])
    writer.trouble = lambda request: next(troubles, None) if step in request.path else None
    cli("push", "ns")
    assert (waits, writer.repos["dataset", "ns/sofake"].commits) == ([43, 1], 1)


def test_a_commit_that_went_through_but_timed_out_is_not_a_failure(writer, cli, waits):
    cli("push", "ns")
    repo = writer.repos["dataset", "ns/sofake"]
    repo.files["ood/test-00009.parquet"] = b"stale"
    writer.trouble = lambda request: writer.answer(request) and (504, {}) if "/commit/" in request.path else None
    cli("push", "ns")
    assert (len(waits), "ood/test-00009.parquet" in repo.files) == (1, False)


def test_a_card_with_mixed_licences_is_valid(writer, cli, tmp_path):
    cli("pull", class_folders(tmp_path / "more", 1, 20), "--config", "set", "--license", "MIT")
    cli("push", "ns")
    assert b"license: other\nlicense_name: " in re.sub(
        rb"(?m)^(?!license).*\n", b"", writer.repos["dataset", "ns/sofake"].files["README.md"]
    )
