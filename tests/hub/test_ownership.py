"""Whose a repository is, and when it may be written to or opened."""

import shutil
from pathlib import Path

import pytest

import sofake
from sofake.hub.remote.client import COMMIT_TITLE
from support.pictures import cheap_recipe, class_folders, photo_folder
from support.planted import WORKSPACE_WITH_SECRETS
from support.servers.hub import Repo

V1 = Path(__file__).parents[1] / "formats" / "v1-extended"
DATASET = ("dataset", "ns/sofake")


@pytest.fixture(autouse=True)
def _writer(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_writer")


@pytest.fixture
def pull(tmp_path):
    """`pull(workspace, seed)` gives the workspace three rows, which depend on the seed."""

    def run(workspace, seed, license="CC0 1.0", **options):
        data = tmp_path / f"data{seed}"
        source = data if data.exists() else class_folders(data, 1, seed)
        sofake.pull(source, out=tmp_path / workspace, config="ood", license=license, **options)

    return run


def refused(cli, hub, *arguments):
    """The message of a push that is refused before it writes anything."""
    hub.requests.clear()
    message = cli("push", "ns", *arguments, expect=2)
    assert {method for method, _ in hub.requests} <= {"GET", "HEAD"}
    return message


def as_the_first_release_pushed(hub, kind, folder, private=True):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    hub.repos[kind, f"ns/{folder.name}"] = repo = Repo(files, private)
    repo.commit(COMMIT_TITLE)
    return repo


def test_an_unrelated_workspace_needs_replace_and_a_public_repository_needs_public(cli, hub, pull):
    pull("first", 0)
    pull("second", 10)
    assert cli("push", "ns", "--out", "first", "--public").endswith("Public, for anyone to read: ns/sofake.\n")
    assert "--replace" in refused(cli, hub, "--out", "second")
    assert "--replace" in refused(cli, hub, "--out", "second", "--public")
    assert "is public" in refused(cli, hub, "--out", "second", "--replace")
    cli("push", "ns", "--out", "second", "--replace", "--public")
    assert "--replace" in refused(cli, hub, "--out", "first", "--public")


def test_the_closing_message_gives_each_repositorys_visibility(cli, hub, pull, tmp_path):
    pull(".", 0)
    cli("push", "ns", "--public")
    shutil.copytree(V1 / "sofake-evidence", tmp_path / "sofake-evidence")
    lines = cli("push", "ns", "--only", "dataset,models").splitlines()
    assert lines[-2:] == ["Public, for anyone to read: ns/sofake.", "Private: ns/sofake-evidence."]


def test_a_rebuilt_or_moved_workspace_keeps_its_repository_and_a_copy_that_fell_behind_does_not(
    cli, hub, pull, tmp_path
):
    pull("first", 0)
    cli("push", "ns", "--out", "first")
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (tmp_path / "first").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/runs")
    pull("moved", 10, replace=True)
    cli("push", "ns", "--out", "moved")
    assert "--replace" in refused(cli, hub, "--out", "copy")


def test_a_stopped_push_is_still_the_workspaces_own_after_a_rebuild(cli, hub, pull, monkeypatch):
    monkeypatch.setattr("sofake.hub.remote.client._FILES_IN_COMMIT", 3)
    pull(".", 0)
    hub.trouble = lambda request: (400, {}) if "/commit/" in request.path and hub.repos[DATASET].commits else None
    cli("push", "ns", expect=2)
    hub.trouble = lambda request: None
    pull(".", 10, replace=True)
    assert "ood/test-00000.parquet" in cli("push", "ns", "--json")["repositories"][0]["sent"]


def test_a_repository_made_by_hand_is_used_only_while_it_is_empty(cli, hub, pull):
    pull(".", 0)
    hub.repos[DATASET] = repo = Repo({".gitattributes": b"*", "README.md": b"---\nlicense: mit\n---\n"}, private=True)
    repo.commit("initial commit")
    repo.files["README.md"] += b"Written by hand."
    assert "--replace" in refused(cli, hub)
    repo.files = dict(repo.history[0].files)
    cli("push", "ns", "--public")
    assert not repo.private


def test_a_workspace_that_pulled_every_row_back_may_push_and_one_with_a_sample_may_not(cli, hub, tmp_path):
    sofake.build(cheap_recipe(photo_folder(tmp_path / "photos", 4), splits={"test": 1}), out=tmp_path / "first")
    cli("push", "ns", "--out", "first")
    cli("pull", "ns/sofake", "--out", "sample", "--per-class", 1)
    assert "--replace" in refused(cli, hub, "--out", "sample")
    cli("pull", "ns/sofake", "--out", "whole")
    assert cli("push", "ns", "--out", "whole", "--json")["repositories"][0]["sent"]


def test_another_workspaces_model_and_spaces_are_not_overwritten(cli, hub, tmp_path):
    for name, stored in (("first", V1), ("second", V1.with_name("v1"))):
        shutil.copytree(stored / "sofake-evidence", tmp_path / name / "sofake-evidence")
        result = tmp_path / name / "runs/results/one/result.json"
        result.parent.mkdir(parents=True)
        result.write_text((V1.with_name("v1") / "result.json").read_text().replace('"name": "', f'"name": "{name}'))
    cli("push", "ns", "--out", "first")
    assert "has ns/sofake-evidence, ns/sofake-leaderboard, with" in refused(cli, hub, "--out", "second")


def test_what_the_first_release_pushed_is_known_by_its_content(cli, hub, pull, tmp_path):
    own = shutil.copytree(V1, tmp_path / "own")
    as_the_first_release_pushed(hub, "dataset", own / "sofake")
    as_the_first_release_pushed(hub, "model", own / "sofake-evidence")
    hub.repos["space", "ns/sofake-demo"] = demo = Repo({"app.py": b"old code"}, private=True)
    demo.commit(COMMIT_TITLE)
    shutil.copytree(V1.with_name("v1") / "sofake-evidence", tmp_path / "other/sofake-evidence")
    assert "ns/sofake-evidence, ns/sofake-demo" in refused(cli, hub, "--out", "other")
    cli("push", "ns", "--out", "own", "--public")  # its history holds nothing that is not published now
    assert not any(repo.private for repo in hub.repos.values())


@pytest.mark.parametrize("options", [(), ("--override-licenses",), ("--replace",)])
def test_a_history_of_unlicensed_rows_never_opens(cli, hub, pull, options):
    pull(".", 0, license=None)
    cli("push", "ns")
    pull(".", 10, replace=True)
    cli("push", "ns")
    message = refused(cli, hub, "--public", *options)
    assert "ood/test-00000.parquet in the commit" in message
    assert "Rename or delete the repository" in message
    del hub.repos[DATASET]
    cli("push", "ns", "--public")


def test_a_history_opens_if_its_rows_were_licensed_or_are_vouched_for_now(cli, hub, pull):
    pull(".", 0)
    cli("push", "ns")
    pull(".", 10, license=None, replace=True)
    cli("push", "ns")
    cli("push", "ns", "--public", "--override-licenses")
    assert not hub.repos[DATASET].private


def test_the_secrets_that_the_first_release_sent_never_open(cli, hub, tmp_path, caplog):
    shutil.copytree(WORKSPACE_WITH_SECRETS, tmp_path, dirs_exist_ok=True)
    repo = as_the_first_release_pushed(hub, "dataset", tmp_path / "sofake", private=False)
    cli("push", "ns", "--only", "dataset", "--public", "--override-licenses")
    assert "Revoke any key" in caplog.text
    repo.private = True
    assert "stays private" in refused(cli, hub, "--only", "dataset", "--public", "--override-licenses")


def test_a_key_that_only_an_old_record_holds_keeps_a_repository_private(cli, hub, pull, tmp_path):
    pull(".", 0)
    repo = as_the_first_release_pushed(hub, "dataset", tmp_path / "sofake")
    repo.files["ood/recipe.yaml"] = b"options: {api_key: abc}"
    repo.commit(COMMIT_TITLE)
    assert "ood/recipe.yaml in the commit" in refused(cli, hub, "--public")
