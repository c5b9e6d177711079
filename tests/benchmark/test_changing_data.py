"""A dataset that changes under a running job gives the old rows or a refusal, and never a mixture."""

import shutil

import pytest

import sofake
from sofake.data.readers.dispatch import open_source
from sofake.data.source import read_samples
from support import detectors
from support.pictures import class_folders

MODEL = "support.detectors:always_real"
CHANGED = "The dataset changed while it was being read"


@pytest.fixture
def replace_config(tmp_path):
    """Pulls the config `set`, and returns what replaces it with as many other rows."""
    sofake.pull(class_folders(tmp_path / "old", 2), out=tmp_path, config="set", audit=False)
    new = class_folders(tmp_path / "new", 2, first=50)
    return lambda: sofake.pull(new, out=tmp_path, config="set", audit=False, replace=True)


def after_first_image(monkeypatch, change):
    pending = [change]

    def detector(image):
        while pending:
            pending.pop()()
        return "real"

    monkeypatch.setattr(detectors, "always_real", detector)


def test_eval_stops_when_its_config_is_replaced_and_stores_only_old_rows(replace_config, tmp_path, monkeypatch):
    [part] = open_source(tmp_path / "sofake", "set").parts()
    old_ids = [row.id for row in read_samples(part)]
    after_first_image(monkeypatch, replace_config)
    with pytest.raises(sofake.SofakeError, match=CHANGED):
        sofake.evaluate(MODEL, out=tmp_path, robustness="chains")
    [stored] = tmp_path.glob("runs/results/*/parts/*.jsonl")
    assert all(name in line for name, line in zip(old_ids, stored.read_text().splitlines(), strict=True))
    again = sofake.evaluate(MODEL, out=tmp_path)
    assert (again["dataset"]["rows"], again["folder"] == str(stored.parents[1])) == (6, False)


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_no_job_can_read_on_in_a_config_that_has_changed(replace_config, tmp_path, change):
    """Scoring, calibration and training all list a source's parts, and read them later."""
    source = open_source(tmp_path / "sofake", "set")
    [part] = source.parts()
    if change == "replaced":
        replace_config()
    else:
        shutil.rmtree(tmp_path / "sofake/set")
    for rows in (read_samples(part), source.parts()):
        with pytest.raises(sofake.SofakeError, match=CHANGED):
            next(rows)


@pytest.mark.parametrize("change", [lambda file: file.unlink(), lambda file: file.write_bytes(b"junk")])
def test_the_report_goes_without_an_image_that_was_lost_after_it_was_scored(tmp_path, monkeypatch, change):
    data = class_folders(tmp_path / "data", 1)
    [scored] = data.glob("real/*")
    after_first_image(monkeypatch, lambda: change(scored))
    result = sofake.evaluate(MODEL, data, out=tmp_path)
    assert (result["dataset"]["rows"], result["scores"]["recall_real"]) == (3, 1)
