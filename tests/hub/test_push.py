import json
import os
import re
import socket
import subprocess
import sys
import time

import httpx2
import pytest
from huggingface_hub import DatasetCard, ModelCard

import sofake
from sofake.hub.licenses import may_publish
from support.commands import call, python
from support.pictures import class_folders, photo
from support.servers.hub import Hub

MODELS = ("sofake-evidence", "sofake-r1")


@pytest.fixture(scope="module")
def pushed(chain, tmp_path_factory):
    with Hub() as hub:
        call(
            "sofake",
            "push",
            "ns",
            "--out",
            chain,
            cwd=chain,
            env=hub.environment(tmp_path_factory.mktemp("home"), "hf_writer"),
        )
        yield hub


@pytest.fixture
def stranger(pushed, tmp_path):
    """An empty folder and an empty cache."""
    photo(0).save(tmp_path / "photo.jpg")
    return {"cwd": tmp_path, "env": pushed.environment(tmp_path / "home", "hf_reader")}


@pytest.fixture
def writer(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    return hub


def checkout(hub, kind, name, folder):
    for file, data in hub.repos[kind, f"ns/{name}"].files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(data)
    return folder


def test_each_part_is_a_private_repository_with_nothing_of_this_machine(pushed, chain, tiny):
    assert {(kind, name[3:]) for kind, name in pushed.repos} == {
        ("dataset", "sofake"),
        *(("model", name) for name in MODELS),
        *(
            ("space", f"sofake-{name}")
            for name in ("metrics", "detection", "localization", "explanation", "leaderboard", "demo")
        ),
    }
    for repo in pushed.repos.values():
        assert repo.private
        assert "independent" in repo.files["README.md"].decode()
        for name, data in repo.files.items():
            assert not re.search(r"checkpoint(?!s\.py)|\.(bin|pt|pth|pkl)$", name)
            assert str(chain.parent).encode() not in data, name
            assert b"hf_writer" not in data
    assert {"recipes/sft.yaml", "recipes/grpo.yaml", "evidence/model.safetensors"} <= set(
        pushed.repos["model", "ns/sofake-r1"].files
    )


def test_the_cards_carry_what_was_measured(pushed, chain):
    card = ModelCard(pushed.repos["model", "ns/sofake-r1"].files["README.md"].decode())
    measured = json.loads((chain / "runs/scores.json").read_text())["results"][-1]["scores"]["accuracy"]
    [stated] = [
        entry for entry in card.data.eval_results if (entry.metric_type, entry.dataset_config) == ("accuracy", "ood")
    ]
    assert (stated.metric_value, card.data.datasets) == (round(measured, 4), ["ns/sofake"])
    assert "evidence, not proof" in card.text
    text = DatasetCard(pushed.repos["dataset", "ns/sofake"].files["README.md"].decode()).text
    assert all(
        words in text for words in ("set/examples.jpg", "AUROC", "template", "CC0 1.0", "copy-move", "arXiv:2505.18660")
    )


def test_the_real_clients_load_everything_and_the_cards_snippets_run(pushed, stranger):
    cards = [repo.files["README.md"].decode() for repo in pushed.repos.values()]
    snippets = [code for card in cards for code in re.findall(r"```python\n(.*?)```", card, re.DOTALL)]
    assert len(snippets) == 8
    checks = """
whole, streamed = (load_dataset("ns/sofake", "ood", streaming=streaming)["test"] for streaming in (False, True))
assert [row["id"] for row in streamed] == list(whole["id"])
print(evaluate.load("ns/sofake-localization").compute(predictions=whole, references=whole)["iou"])
"""
    output = python("\n".join([*snippets, checks]), **stranger)
    assert "<answer>" in output
    assert output.endswith("1.0\n")


def test_detect_gives_the_same_verdict_from_the_hub(chain, stranger):
    before = sofake.load_detector(chain / "sofake-r1")(stranger["cwd"] / "photo.jpg")
    after = json.loads(call("sofake", "detect", "--model", "ns/sofake-r1", "photo.jpg", "--json", **stranger).stdout)
    expected = {"path": "photo.jpg"} | before.to_dict()
    for entry in (*after["evidence"], *expected["evidence"]):
        del entry["source"], entry["revision"]  # a folder and a Hub commit are named differently
    assert after == expected


def test_the_handler_runs_on_the_code_that_its_repository_carries(pushed, chain, stranger):
    checkout(pushed, "model", "sofake-r1", stranger["cwd"])
    code = """
import base64, json, handler
assert "vendor" in handler.sofake.__file__
inputs = [base64.b64encode(open("photo.jpg", "rb").read()).decode(), "photo.jpg", {"path": "photo.jpg"}]
print(json.dumps(handler.EndpointHandler(".")({"inputs": inputs})))
"""
    image, *paths = json.loads(python(code, **stranger))
    assert image["label"] == sofake.load_detector(chain / "sofake-r1")(stranger["cwd"] / "photo.jpg").label
    assert [answer["label"] for answer in paths] == [None, None]


def test_the_spaces_start(pushed, stranger, page):
    for name, words in (
        ("sofake-leaderboard", "sofake-evidence"),
        ("sofake-metrics", 'evaluate.load("ns/sofake-metrics")'),
    ):
        page.goto((checkout(pushed, "space", name, stranger["cwd"] / name) / "index.html").as_uri())
        assert words in page.inner_text("body")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | stranger["env"] | {"GRADIO_SERVER_PORT": str(port)}
    space = subprocess.Popen(
        [sys.executable, "app.py"], cwd=checkout(pushed, "space", "sofake-demo", stranger["cwd"]), env=environment
    )
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if space.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        upload = {"file": (stranger["cwd"] / "photo.jpg").read_bytes()}
        [verdict] = httpx2.post(f"http://127.0.0.1:{port}/v1/detect", files=upload, timeout=120).json()["verdicts"]
        assert verdict["label"] in ("real", "full_synthetic", "tampered")
        page.goto(f"http://127.0.0.1:{port}")
        page.locator("input[type=file]").set_input_files(stranger["cwd"] / "photo.jpg")
        assert page.locator(".name").inner_text() == "photo.jpg"
    finally:
        space.kill()
        space.wait()


@pytest.mark.parametrize(
    ("token", "namespace", "message"),
    [
        ("", "ns", "not logged in"),
        ("hf_reader", "ns", "read-only"),
        ("hf_wrong", "ns", "refused your token"),
        ("hf_writer", "them", "cannot write to 'them'"),
    ],
)
def test_a_token_that_cannot_write_is_refused_before_anything_is_sent(
    hub, cli, chain, monkeypatch, token, namespace, message
):
    monkeypatch.setenv("HF_TOKEN", token)
    assert message in cli("push", namespace, "--out", chain, expect=2)
    assert {method for method, _ in hub.requests} <= {"GET"}


def test_a_dry_run_lists_every_file_and_sends_nothing(hub, cli, chain, pushed):
    listed = cli("push", "ns", "--out", chain, "--dry-run", "--json")["repositories"]
    assert {(repo["type"], repo["id"]): set(repo["files"]) for repo in listed} == {
        key: set(repo.files) for key, repo in pushed.repos.items()
    }
    assert hub.requests == []


def test_later_pushes_send_what_changed_and_an_interrupted_one_changes_nothing(writer, cli, workspace, tmp_path):
    def uploads(expect=0):
        writer.requests.clear()
        cli("push", "ns", "--out", workspace, expect=expect)
        return sum(method == "PUT" for method, _ in writer.requests), sum(
            "/commit/" in path for _, path in writer.requests
        )

    uploads()
    assert uploads() == (0, 0)
    dataset = writer.repos["dataset", "ns/sofake"]
    dataset.files["NOTES.md"] = b"added by hand"
    before = dict(dataset.files)
    sofake.pull(class_folders(tmp_path / "data"), out=workspace, config="set", replace=True)
    writer.trouble = lambda request: (400, {}) if "/commit/" in request.path else None
    assert uploads(expect=2) == (2, 1)  # the shard and the sheet
    assert dataset.files == before
    writer.trouble = lambda request: None
    assert uploads() == (0, 1)
    assert {name for name in dataset.files if name.endswith((".parquet", ".md"))} == {
        "set/test-00000.parquet",
        "ood/test-00000.parquet",
        "README.md",
        "NOTES.md",
    }


def test_rows_without_a_licence_are_not_made_public(writer, cli, tmp_path):
    cli("pull", class_folders(tmp_path / "data"), "--config", "ood")
    assert "unknown (12 rows)" in cli("push", "ns", "--public", expect=2)
    assert writer.repos == {}
    cli("push", "ns", "--public", "--override-licenses")
    assert not writer.repos["dataset", "ns/sofake"].private
    assert "would be public" in cli("push", "ns", "--public", expect=2)


@pytest.mark.parametrize(
    ("license", "allowed"),
    [
        *(
            (name, True)
            for name in ("CC0 1.0", "cc-by-nc-4.0", "CC BY 2.0 AND public domain", "no known copyright restrictions")
        ),
        *(
            (name, False)
            for name in (
                "unknown",
                "CC BY-ND 4.0",
                "Attribution-NoDerivs License",
                "MIT AND All rights reserved",
                "Mitsubishi",
            )
        ),
    ],
)
def test_licences(license, allowed):
    assert may_publish(license) == allowed


def test_users_text_stays_text_in_a_card(cli, tmp_path):
    cli(
        "pull",
        class_folders(tmp_path / "data", 1),
        "--config",
        "ood",
        "--license",
        "<img src=x>\n---\n```\n[a](b)",
    )
    card = DatasetCard.load(tmp_path / "sofake/README.md")
    assert card.data.license == "other"
    assert not any("<img" in line for line in card.text.splitlines() if not line.startswith("    "))


def test_a_config_that_the_workspace_lacks_is_removed_only_on_request(writer, cli, tmp_path):
    for config in ("set", "ood"):
        cli("pull", class_folders(tmp_path / config / "data", 1), "--config", config, "--out", config)
    cli("push", "ns", "--out", "set")
    assert "has the config 'set'" in cli("push", "ns", "--out", "ood", expect=2)
    assert "removed set/test-00000.parquet" in cli("push", "ns", "--out", "ood", "--replace")


def test_the_users_own_token_stops_the_push_in_any_shape(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "an-unusual-token")
    photo(0).save(tmp_path / "a.jpg")
    (tmp_path / "list.csv").write_text("path,label,caption\na.jpg,real,it is an-unusual-token\n")
    cli("pull", "list.csv", "--config", "ood")
    assert "of sofake/ood/test-00000.parquet holds your Hub token" in cli("push", "ns", "--dry-run", expect=2)
