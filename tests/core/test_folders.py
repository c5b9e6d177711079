"""What a real folder holds besides images. Nothing may hang, be lost in silence or be read twice."""

import errno
import json
import os

import pytest

import sofake
from sofake.cli.main import main
from sofake.core.folders import image_files
from support.pictures import cheap_recipe, class_folders, photo, photo_folder
from support.workspaces import rows_of

NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def locked(monkeypatch):
    """No folder named `locked` can be listed. Permissions would not stop a test that runs as root."""
    scandir = os.scandir

    def guarded(path="."):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)


def add_troubles(folder):
    photo_folder(folder / "locked", 1, first=900)
    os.mkfifo(folder / "pipe.jpg")
    (folder / "itself").symlink_to("itself")
    (folder / "up").symlink_to("..")


def assert_all_reported(log):
    for cause in ("locked: cannot be read (Permission denied)", "pipe.jpg: a pipe", "itself: cannot be read"):
        assert cause in log
    assert log.count("up: a link leads") == 1


def test_pull_reports_what_it_cannot_read(tmp_path, locked, caplog):
    root = class_folders(tmp_path / "data", 1)
    add_troubles(root / "real")
    (root / "top").symlink_to(tmp_path)
    result = sofake.pull(root, out=tmp_path / "out", config="ood")
    assert (result["splits"]["test"]["rows"], result["failed"]) == (3, {"unreadable": 3})
    assert_all_reported(caplog.text)
    assert "top: a link leads" in caplog.text


def test_build_reports_what_it_cannot_read(tmp_path, locked, caplog):
    add_troubles(photo_folder(tmp_path / "data/photos", 2))
    photo_folder(tmp_path / "data/private", 2, first=10)
    result = sofake.build(cheap_recipe(tmp_path / "data/photos", editors=[]), out=tmp_path / "out", audit=False)
    assert (len(rows_of(tmp_path / "out")), result["failed"]) == (2, {"unreadable": 3})
    assert_all_reported(caplog.text)


def test_an_unreadable_folder_of_masks_is_refused(tmp_path, locked):
    (class_folders(tmp_path / "data", 1) / "masks/locked").mkdir()
    with pytest.raises(sofake.SofakeError, match="locked cannot be read"):
        sofake.pull(tmp_path / "data", out=tmp_path / "out", config="ood")


def test_a_link_to_another_folder_is_followed_once(tmp_path, caplog):
    photo_folder(tmp_path / "store", 1)
    (tmp_path / "photos").mkdir()
    for name in "ab":
        (tmp_path / "photos" / name).symlink_to(tmp_path / "store")
    assert list(image_files(tmp_path / "photos")) == [tmp_path / "photos/a/0.jpg"]
    assert "photos/b" in caplog.text


def test_folder_names_that_are_not_utf8(tmp_path):
    root = tmp_path / NOT_UTF8
    photo_folder(root / "generated" / NOT_UTF8, 2)
    sofake.pull(root, out=tmp_path / f"{NOT_UTF8} pulled", config="ood")
    assert {row.generator for row in rows_of(tmp_path / f"{NOT_UTF8} pulled", "ood")} == {"caf\\udce9"}
    imported = {"name": "mine", "backend": "folder", "path": str(root / "generated")}
    recipe = cheap_recipe(photo_folder(root / "real" / NOT_UTF8, 2, first=10), editors=[], generators=[imported])
    sofake.build(recipe, out=tmp_path / "built", audit=False)
    rows = rows_of(tmp_path / "built")
    assert {(row.source, row.generator) for row in rows} == {("caf\\udce9", None), (None, "caf\\udce9")}


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_score_finds_every_name_that_detect_wrote(tmp_path, monkeypatch, format):
    names = [f"{start}a.jpg" for start in ("-", "@", "=", "+", "'", "'-", "~", "#", '"', ",")]
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    for seed, name in enumerate(names):
        photo(seed).save(name)
    (tmp_path / "data/list.json").write_text(json.dumps([{"path": name, "label": "real"} for name in names]))
    list(sofake.detect(".", model="support.detectors:always_real", out=tmp_path / "found", format=format))
    result = sofake.score(tmp_path / f"found/verdicts.{format}", "list.json", out=tmp_path / "out")
    assert result["scores"]["accuracy"] == 1


@pytest.mark.skipif(os.name == "nt", reason="no file can have such a name there")
def test_a_files_name_cannot_drive_the_terminal_or_the_card(tmp_path, capsys):
    data = class_folders(tmp_path / "data", 1)
    name = "a\x1b[2J\x07\x9b\nforged line"
    (data / "real" / f"{name}.jpg").write_bytes(b"broken")
    (data / "full_synthetic" / name).mkdir()  # the card lists it as a generator
    photo(7).save(data / "full_synthetic" / name / "b.jpg")
    assert main(["pull", str(data), "--config", "ood", "--out", str(tmp_path / "out")]) == 1
    card = (tmp_path / "out/sofake/README.md").read_text()
    for text in ("".join(capsys.readouterr()), card):
        assert "2J" in text
        assert not any(code in text for code in ("\x1b[2J", "\x07", "\x9b", "\nforged line"))
