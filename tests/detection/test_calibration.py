from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import sofake
from sofake.detection.calibration import LabelledScores, fit, score_held_out
from sofake.detection.fusion import Fusion
from sofake.detection.panel_file import Calibration
from sofake.detection.spec import DetectorSpec
from support import sources
from support.pictures import photo_folder

PANEL = {
    "sources": [
        {"source": "support.sources:channel", "name": name, "options": {"index": index}}
        for index, name in enumerate(("red", "green", "blue"))
    ]
}


def tinted(rng, forged):
    """Red and green each tell a little, together more, and blue nothing. All score under a half."""
    means = np.array([50 + 22 * forged, 50 + 22 * forged, 60])
    return Image.new("RGB", (128, 128), tuple(int(value) for value in rng.normal(means, 10)))


@pytest.fixture
def labelled(tmp_path):
    rng = np.random.default_rng(0)
    for forged, name in enumerate(("real", "fake")):
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(100):
            tinted(rng, forged).save(tmp_path / "data" / name / f"{number}.png")
    (tmp_path / "panel.yaml").write_text(yaml.safe_dump(PANEL))


def test_a_calibrated_panel_beats_its_sources_and_keeps_its_false_alarm_rate(cli, labelled, tmp_path):
    before = (tmp_path / "panel.yaml").read_text()
    report = cli("calibrate", "panel.yaml", "data", "--false-alarm-rate", 0.1, "--json")
    aurocs = {name: entry["scores"]["auroc"] for name, entry in report["sources"].items()}
    assert report["held_out"]["scores"]["auroc"] > max(aurocs["red"], aurocs["green"]) > 0.85 > 0.6 > aurocs["blue"]
    assert (tmp_path / "panel.yaml").read_text() == before
    rng, detector = np.random.default_rng(1), sofake.load_detector(report["output"])
    real, forged = (detector([tinted(rng, side) for _ in range(300)]) for side in (0, 1))
    assert 0.04 < np.mean([verdict.label != "real" for verdict in real]) < 0.16
    assert np.mean([verdict.label != "real" for verdict in forged]) > 0.9
    assert not any("calibrated" in warning for warning in real[0].warnings)


def test_a_second_call_overwrites_only_when_told(cli, labelled, tmp_path):
    (tmp_path / "data/real/bad.png").write_bytes(b"junk")
    shown = cli("calibrate", "panel.yaml", "data", expect=1)
    assert all(words in shown for words in ("the panel", "red alone", "1 images could not be read"))
    assert "--replace" in cli("calibrate", "panel.yaml", "data", expect=2)


def test_another_rate_asks_a_model_with_a_revision_nothing_again(cli, labelled, tmp_path, monkeypatch):
    monkeypatch.setattr(DetectorSpec, "may_change_unseen", False)
    cli("calibrate", "panel.yaml", "data")
    sources.asked.clear()
    cli("calibrate", "panel.yaml", "data", "--false-alarm-rate", 0.02, "--to", "other/strict.yaml")
    assert (sources.asked, (tmp_path / "other/strict.yaml").exists()) == ([], True)


def test_a_changed_source_is_refused_until_it_is_calibrated_again(cli, labelled, tmp_path):
    (tmp_path / "lone_model.py").write_text("from support.sources import channel\njudge = lambda im: channel(im, 0)\n")
    output = cli("calibrate", "lone_model:judge", "data", "--to", "elsewhere/lone.yaml", "--json")["output"]
    image = tinted(np.random.default_rng(0), 2)
    assert sofake.load_detector(output)(image).status == "likely_forged"
    with (tmp_path / "lone_model.py").open("a") as module:
        module.write("# changed\n")
    for command in (("detect", "data/real/0.png"), ("serve",), ("eval", "data")):
        assert "the source 'lone_model:judge' has changed" in cli(*command, "--model", output, expect=2)
    cli("calibrate", output, "data", "--to", output, "--replace")
    assert sofake.load_detector(output)(image).status == "likely_forged"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: entries.pop(0), "'red' has been taken off"),
        (lambda entries: entries.append("support.sources:unsure"), "has been added"),
        (lambda entries: entries[0].update(source="gone.module:judge"), "cannot go on without its source 'red'"),
        (lambda entries: entries[0].update(options={"index": 2}), "'red' has changed"),
        (lambda entries: entries[0].update(label_map={"real": "fake"}), "such as its label_map"),
    ],
)
def test_a_calibrated_panel_with_other_sources_is_refused(labelled, tmp_path, change, message):
    output = Path(sofake.calibrate(tmp_path / "panel.yaml", tmp_path / "data", out=tmp_path, per_class=30)["output"])
    panel = yaml.safe_load(output.read_text())
    change(panel["sources"])
    output.write_text(yaml.safe_dump(panel))
    with pytest.raises(sofake.SofakeError, match=message):
        sofake.load_detector(output)


@pytest.mark.parametrize(("weight", "status"), [(1, "inconclusive"), (0, "likely_forged")])
def test_where_a_weighed_source_fails_the_others_own_thresholds_decide_nothing(weight, status):
    calibration = Calibration(weights={"a": 1, "b": weight}, bias=3, threshold=0.5, false_alarm_rate=0.05)
    evidence = [
        sofake.Evidence(source="a", label="real", scores={"real": 0.7, "fake": 0.3}),
        sofake.Evidence(source="b", error="down", failed=True),
    ]
    assert Fusion(calibration=calibration).decide(evidence, (256, 256)).status == status


@pytest.mark.parametrize(("real", "forged", "message"), [(10, 10, "10 real images"), (30, 3, "at least 5 groups")])
def test_too_few_images_are_refused_before_any_model_loads(cli, tmp_path, real, forged, message):
    photo_folder(tmp_path / "data/real", real, size=(8, 8))
    photo_folder(tmp_path / "data/fake", forged, size=(8, 8))
    assert message in cli("calibrate", "absent.module:judge", "data", expect=2)


def test_a_source_that_seldom_speaks_is_not_drowned_out(cli, labelled, tmp_path):
    (tmp_path / "panel.yaml").write_text(
        yaml.safe_dump({"sources": [*PANEL["sources"], "support.sources:knows_black"]})
    )
    detector = sofake.load_detector(cli("calibrate", "panel.yaml", "data", "--json")["output"])
    statuses = [detector(Image.new("RGB", (128, 128), colour)).status for colour in ((0, 0, 0), (1, 1, 1))]
    assert statuses == ["inconclusive", "no_sign"]


def test_a_backwards_source_is_named_and_never_turned_round(cli, labelled, tmp_path, caplog):
    assert "would flag nothing" in cli("calibrate", "support.sources:backwards", "data", expect=2)
    panel = {"sources": [PANEL["sources"][1], "support.sources:backwards"]}
    (tmp_path / "panel.yaml").write_text(yaml.safe_dump(panel))
    caplog.clear()
    assert cli("calibrate", "panel.yaml", "data", "--json")["calibration"]["weights"]["support.sources:backwards"] == 0
    assert "'support.sources:backwards' scores real images higher" in caplog.text


def test_groups_are_kept_apart():
    """Each group has a source of its own that marks it, which is worth nothing on any other group."""
    groups = np.repeat(np.arange(40), 5)
    names, marks, forged = [str(group) for group in range(40)], np.eye(40)[groups] * 5, groups % 2 == 0
    assert score_held_out(LabelledScores(names, marks, forged, np.arange(200)), 0.05).scores["recall"] == 1
    assert score_held_out(LabelledScores(names, marks, forged, groups), 0.05).scores["binary_balanced_accuracy"] == 0.5


def test_the_threshold_keeps_a_margin_from_images_that_all_score_alike():
    forged = np.arange(60) % 2 == 0
    calibration = fit(LabelledScores(["a"], np.where(forged, 2.0, -2.0)[:, None], forged, np.arange(60)), 0.05)
    assert calibration.threshold == pytest.approx(0.5, abs=0.01)
