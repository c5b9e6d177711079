"""The copies of sofake's code that models and metric modules carry."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

import sofake
from sofake.core.resources import PACKAGE
from sofake.hub.files import files_in
from sofake.hub.metric_bundle import MODULES, SIBLING_PATTERNS, metric_files
from sofake.hub.repositories import complete_model

STORED_MODEL = Path(__file__).parents[1] / "formats" / "v1" / "sofake-evidence"
OLD_FILES = ("vendor/sofake/hub/remote.py", "vendor/sofake/hub/cards/__init__.py")


def test_a_models_copy_has_exactly_todays_files(tmp_path):
    model = shutil.copytree(STORED_MODEL, tmp_path / "sofake-evidence")
    for name in (*OLD_FILES, "vendor/mine.py"):
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_text("old")
    complete_model(model)
    package = {name for name in files_in(PACKAGE) if not name.endswith((".pyc", "py.typed"))}
    assert set(files_in(model / "vendor")) == {"mine.py", *(f"sofake/{name}" for name in package)}
    assert not (model / "vendor/sofake/hub/cards").exists()
    written = (model / "vendor/sofake/__init__.py").stat()
    complete_model(model)
    assert (model / "vendor/sofake/__init__.py").stat().st_mtime_ns == written.st_mtime_ns


def test_a_push_removes_old_code_and_leaves_the_users_own(hub, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    shutil.copytree(STORED_MODEL, tmp_path / "sofake-evidence")
    sofake.init(tmp_path)
    cli("push", "ns")
    old_and_own = {
        ("model", "ns/sofake-evidence"): (OLD_FILES, "metrics_of_mine.py"),
        ("space", "ns/sofake-demo"): (OLD_FILES, "mine.py"),
        ("space", "ns/sofake-metrics"): (("core_markings.py", "metrics_text.py"), "mine.py"),
    }
    expected = {key: {*hub.repos[key].files, own} for key, (_, own) in old_and_own.items()}
    for key, (old, own) in old_and_own.items():
        hub.repos[key].files |= dict.fromkeys([*old, own], b"old")
    cli("push", "ns")
    assert {key: set(hub.repos[key].files) for key in expected} == expected


def test_a_later_push_can_recognise_each_file_that_a_metric_module_copies_in():
    siblings = {file for name in MODULES for file in metric_files(name) if file.endswith(".py") and "_" in file}
    assert siblings
    assert [file for file in siblings if not any(fnmatch(file, pattern) for pattern in SIBLING_PATTERNS)] == []
