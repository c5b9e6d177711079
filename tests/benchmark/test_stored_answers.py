"""The answers of a detector that can change unseen are used again only to finish a run."""

import itertools
import json
import shutil
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

import sofake
from support.pictures import class_folders

MODEL = "weighted:predict"
CODE = """
import itertools
import numpy as np
from support.detectors import by_marks

weights, calls, failing, stop_at, noise = {"right": True}, [], set(), [None], itertools.repeat(0)

def predict(image):
    calls.append(1)
    if len(calls) == stop_at[0]:
        raise KeyboardInterrupt
    if np.asarray(image).sum() in failing:
        raise RuntimeError("not this one")
    forged = by_marks(image)["label"] != "real"
    return (0.8 if forged == weights["right"] else 0.2) + next(noise)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    (tmp_path / "weighted.py").write_text(CODE)
    class_folders(tmp_path / "data", 6)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("weighted")
    del sys.modules["weighted"]


def fail_on(model, file):
    model.failing.add(np.asarray(Image.open(file)).sum())


def accuracy(detector=MODEL, **options):
    return sofake.evaluate(detector, "data", **options)["scores"]["binary_accuracy"]


@pytest.mark.parametrize("kind", ["named", "panel", "loaded"])
def test_new_weights_give_new_answers(model, tmp_path, kind):
    (tmp_path / "panel.yaml").write_text(yaml.safe_dump({"sources": [MODEL]}))
    (tmp_path / "data/real/broken.png").write_bytes(b"junk")  # it is owed no answer, so the run is finished
    detector = {"named": MODEL, "panel": "panel.yaml", "loaded": sofake.load_detector(MODEL)}[kind]
    assert accuracy(detector) == 1
    model.weights["right"] = False
    assert accuracy(detector) == 0


def test_a_stopped_run_keeps_its_answers_until_it_is_finished(model):
    model.stop_at[0] = 2 * 18 + 1
    with pytest.raises(KeyboardInterrupt):
        accuracy(robustness="chains")
    model.stop_at[0] = None
    model.calls.clear()
    conditions = 1 + len(sofake.evaluate(MODEL, "data", robustness="chains")["robustness"])
    assert len(model.calls) == (conditions - 2) * 18


def test_a_row_that_always_fails_does_not_keep_old_answers_alive(model):
    fail_on(model, "data/real/0.png")
    assert accuracy() == 17 / 18
    model.calls.clear()
    assert (accuracy(), len(model.calls)) == (17 / 18, 1 + 8)
    model.weights["right"] = False
    assert accuracy() == 0


def test_a_model_that_samples_keeps_the_answers_of_a_run_with_failed_rows(model):
    fail_on(model, "data/real/0.png")
    model.noise = itertools.cycle(np.random.default_rng(0).uniform(-0.15, 0.15, 101))
    accuracy()
    model.calls.clear()
    assert (accuracy(), len(model.calls)) == (17 / 18, 1 + 2 * 8)


def test_an_endpoint_is_asked_again_and_its_last_result_outlasts_a_run_that_fails(model, services, monkeypatch):
    options = {"endpoint": f"{services.url}/v1", "per_class": 1}
    assert sofake.evaluate("a/b", "data", **options)["scores"]["unparsed"] == 1
    services.reply = lambda prompt: "REAL"
    result = sofake.evaluate("a/b", "data", **options)
    assert result["scores"]["unparsed"] == 0
    monkeypatch.setattr("sofake.jobs.scoring.run_detector", lambda *arguments, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sofake.evaluate("a/b", "data", **options)
    assert sofake.leaderboard([result["folder"]])["rows"][0]["scores"]["unparsed"] == 0


def test_a_local_models_processor_is_part_of_the_model(model, tiny, tmp_path):
    folder = shutil.copytree(tiny("classifier"), tmp_path / "classifier")
    before = sofake.evaluate(folder, "data")
    assert sofake.evaluate(folder, "data")["folder"] == before["folder"]
    settings = folder / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": [9, -9, 9]}))
    assert sofake.evaluate(folder, "data")["scores"]["ece"] != before["scores"]["ece"]


def test_outcomes_are_not_reused_under_another_reading_of_the_masks(model, monkeypatch):
    monkeypatch.setattr("sofake.detection.spec.DetectorSpec.may_change_unseen", False)
    white, black = (
        sofake.evaluate("support.detectors:by_marks", "data", mask_color=colour)["scores"]["iou"]
        for colour in ("white", "black")
    )
    assert (white > 0.95, black < 0.05) == (True, True)


@pytest.mark.parametrize("with_a_failure", [False, True])
def test_calibration_asks_new_weights_again(model, with_a_failure):
    if with_a_failure:
        fail_on(model, "data/tampered/200.png")
    assert sofake.calibrate(MODEL, "data", false_alarm_rate=0.3)["held_out"]["scores"]["auroc"] == 1
    model.weights["right"] = False
    with pytest.raises(sofake.SofakeError, match="No source scores the forged images above the real ones"):
        sofake.calibrate(MODEL, "data", false_alarm_rate=0.3, replace=True)


def test_calibration_asks_only_the_failed_row_again(model):
    fail_on(model, "data/tampered/200.png")
    assert sofake.calibrate(MODEL, "data", false_alarm_rate=0.3)["failed"] == 1
    model.failing.clear()
    model.calls.clear()
    assert (sofake.calibrate(MODEL, "data", false_alarm_rate=0.3, replace=True)["failed"], len(model.calls)) == (0, 1)


def test_detect_keeps_no_verdict_of_a_finished_run(model):
    [before] = sofake.detect("data/real/0.png", model=MODEL, out="found")
    model.weights["right"] = False
    [after] = sofake.detect("data/real/0.png", model=MODEL, out="found", replace=True)
    assert (before["label"], after["label"]) == ("real", "fake")
