import numpy as np
import pytest
import yaml
from PIL import Image

import sofake
from sofake.detection.calibration import Labelled, fit, score_held_out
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


def test_a_second_call_asks_nothing_again_and_overwrites_only_when_told(cli, labelled, tmp_path):
    (tmp_path / "data/real/bad.png").write_bytes(b"junk")
    shown = cli("calibrate", "panel.yaml", "data", expect=1)
    assert all(words in shown for words in ("the panel", "red alone", "1 images could not be read"))
    assert "--replace" in cli("calibrate", "panel.yaml", "data", expect=2)
    sources.asked.clear()
    cli("calibrate", "panel.yaml", "data", "--false-alarm-rate", 0.02, "--to", "other/strict.yaml", expect=1)
    assert (sources.asked, (tmp_path / "other/strict.yaml").exists()) == ([], True)


def test_a_calibration_is_not_used_for_other_sources(cli, labelled, tmp_path):
    (tmp_path / "lone_model.py").write_text("from support.sources import channel\njudge = lambda im: channel(im, 0)\n")
    output = cli("calibrate", "lone_model:judge", "data", "--to", "elsewhere/lone.yaml", "--json")["output"]
    image = tinted(np.random.default_rng(0), 2)
    assert sofake.load_detector(output)(image).status == "likely_forged"
    with (tmp_path / "lone_model.py").open("a") as module:
        module.write("# changed\n")
    verdict = sofake.load_detector(output)(image)
    assert (verdict.label, "calibration is not used" in verdict.warnings[0]) == ("real", True)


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


def test_a_backwards_source_is_named_and_never_turned_round(cli, labelled, caplog):
    report = cli("calibrate", "support.sources:backwards", "data", "--json")
    assert (list(report["calibration"]["weights"].values()), report["held_out"]["scores"]["recall"]) == ([0], 0)
    assert "label_map" in caplog.text


def test_groups_are_kept_apart():
    """Each group has a source of its own that marks it, which is worth nothing on any other group."""
    groups = np.repeat(np.arange(40), 5)
    names, marks, forged = [str(group) for group in range(40)], np.eye(40)[groups] * 5, groups % 2 == 0
    assert score_held_out(Labelled(names, marks, forged, np.arange(200)), 0.05).scores["recall"] == 1
    assert score_held_out(Labelled(names, marks, forged, groups), 0.05).scores["binary_balanced_accuracy"] == 0.5


def test_the_threshold_keeps_a_margin_from_images_that_all_score_alike():
    forged = np.arange(60) % 2 == 0
    calibration = fit(Labelled(["a"], np.where(forged, 2.0, -2.0)[:, None], forged, np.arange(60)), 0.05)
    assert calibration.threshold == pytest.approx(0.5, abs=0.01)
