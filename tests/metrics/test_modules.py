import os
import re
import sys
import sysconfig
from pathlib import Path

import evaluate
import pytest
from PIL import Image

import sofake
from sofake.hub.metric_bundle import MODULES
from sofake.metrics.scores import KEYS
from support import detectors
from support.commands import call
from support.pictures import block, class_folders, photo

DESIGN_KEYS = {
    *("accuracy", "balanced_accuracy", "f1_macro", "auroc", "average_precision", "tpr_at_1pct_fpr", "ece", "unparsed"),
    *(f"{score}_{label}" for score in ("f1", "recall") for label in ("real", "full_synthetic", "tampered")),
    *("iou", "pixel_f1", "ciou", "iou_ungated", "box_iou", "false_mask_area"),
    *("rouge_l", "css", "explanation_consistency", "explanation_grounding"),
}
PREDICTIONS = [
    "real",
    {"label": "tampered", "mask": block(), "extra": 1},
    "<think>why</think><answer>TAMPERED,(10,6.25),(40,37.5)</answer>",
    1,
]
REFERENCES = [0, {"label": 2, "mask": block(), "image": photo(0)}, {"label": "TAMPERED", "mask": block()}, "real"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sofake.init(path := tmp_path_factory.mktemp("modules"))
    return path


@pytest.fixture
def metric(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return evaluate.load("sofake-metrics")


def test_compute_add_and_add_batch_agree_on_mixed_rows(metric):
    whole = metric.compute(predictions=PREDICTIONS, references=REFERENCES, box_frame=100)
    assert set(whole) >= DESIGN_KEYS
    assert (whole["accuracy"], whole["iou"], whole["box_iou"]) == (0.75, 0.5, pytest.approx(1))
    metric.add(prediction=PREDICTIONS[0], reference=REFERENCES[0])
    metric.add(predictions=PREDICTIONS[1], references=REFERENCES[1])
    metric.add_batch(predictions=iter(PREDICTIONS[2:]), references=iter(REFERENCES[2:]))
    assert metric.compute(box_frame=100) == whole


def test_faithfulness_is_the_same_here_as_in_eval(metric, tmp_path, monkeypatch):
    text = "Much of the picture is red. A small region in the upper left was edited."
    data = class_folders(tmp_path / "data", 1)
    Image.new("RGB", (160, 128), "red").save(data / "tampered/200.png")
    answer = {"label": "tampered", "explanation": text}
    monkeypatch.setattr(detectors, "always_real", lambda image: answer)
    by_eval = sofake.evaluate("support.detectors:always_real", data, out=tmp_path)["scores"]
    references = [{"label": file.parent.name, "image": file, "mask": block()} for file in data.glob("[!m]*/*")]
    here = metric.compute(predictions=[answer] * 3, references=references)
    # The class, the colour, the size and the place: all true of the tampered image, and none of the other two.
    assert (here["explanation_faithfulness"], here["explanation_claims"]) == (pytest.approx(1 / 3), 4)
    assert here["explanation_faithfulness_shuffled"] == here["explanation_faithfulness"]
    assert {key: by_eval[key] for key in KEYS["explanation"]} == {key: here[key] for key in KEYS["explanation"]}


def test_what_a_policy_was_told_settles_its_report_of_the_finding(metric):
    evidence = [{"details": {}}, {"details": {"told": {"label": "tampered", "confidence": 0.87}}}]
    said = {
        "label": "real",
        "explanation": "The detector found signs of tampering, and is 50% sure.",
        "evidence": evidence,
    }
    scores = metric.compute(predictions=[said], references=["real"])
    assert (scores["explanation_faithfulness"], scores["explanation_claims"]) == (0.5, 2)


def test_an_eight_bit_heat_map_is_ranked_and_not_only_cut(metric):
    faint = {"label": "tampered", "mask": block().astype("uint8") * 40}
    scores = metric.compute(predictions=[faint], references=[REFERENCES[2]], heat_maps=True)
    assert (scores["iou"], scores["pixel_auroc"]) == (0, 1)


def test_fake_needs_the_two_class_option(metric):
    result = metric.compute(predictions=["fake", "real"], references=[1, 2], two_class=True)
    assert (result["binary_accuracy"], result["accuracy"]) == (0.5, None)
    with pytest.raises(Exception, match="two_class=True"):
        metric.compute(predictions=["fake"], references=[1])


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ([0], [0, 1], "not as many"),
        ([3], [0], "out of range"),
        ([0], ["unclear"], "needs a label"),
        ([{"scores": {"real": 4}}], [0], "softmax"),
    ],
)
def test_bad_input_is_refused(metric, predictions, references, message):
    with pytest.raises(Exception, match=message):
        metric.compute(predictions=predictions, references=references)


@pytest.mark.parametrize("name", MODULES)
def test_each_cards_example_runs(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    scope = {}
    exec(re.search(r"```python\n(.*?)```", (folder / name / "README.md").read_text(), re.DOTALL)[1], scope)
    assert ("accuracy" in scope["scores"], "iou" in scope["scores"]) == (
        "detection" in MODULES[name],
        "localization" in MODULES[name],
    )


def test_the_module_loads_without_sofake_or_torch(folder, tmp_path):
    """It runs in a view of this environment that lacks those packages."""
    absent = (
        "torch",
        "transformers",
        "sofake",
        "sklearn",
        "scikit",
        "scipy",
        "cv2",
        "opencv",
        "pillow_heif",
        "pydantic",
    )
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(absent):
            (tmp_path / package.name).symlink_to(package)
    code = """
import importlib.util, logging, sys
assert not any(map(importlib.util.find_spec, ("sofake", "torch")))
logging.basicConfig(stream=sys.stdout)
import evaluate
row = {"label": 2, "mask": [[0, 1]], "explanation": "It was edited."}
scores = evaluate.load("sofake-metrics").compute(predictions=[row], references=[row])
print(scores["iou"], scores["rouge_l"], scores["css"])
"""
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    output = call(sys.executable, "-S", "-c", code, cwd=folder, env={"PYTHONPATH": path}).stdout
    assert output.endswith("1.0 1.0 None\n")
    assert "css is null" in output
