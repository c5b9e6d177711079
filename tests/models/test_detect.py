import csv
import json

import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.core.answers import write_answer
from sofake.core.images import encode
from sofake.models.detectors.head import threshold_for
from sofake.models.residuals import residual_energy
from support.commands import python
from support.pictures import photo, photo_folder

EDITED = write_answer("tampered", "A region in the upper left was edited.", (10, 10, 30, 30))


@pytest.fixture
def saying(chain):
    """The guided detector, with its language model's replies scripted."""

    def detector(reply, **options):
        made = sofake.load_detector(chain / "sofake-r1", **options)
        made.asked = []
        made._chat = lambda images, prompts, max_tokens: made.asked.extend(prompts) or [reply] * len(images)
        return made

    return detector


@pytest.mark.parametrize("model", ["sofake-evidence", "sofake-r1"])
def test_paths_bytes_images_and_batches_get_the_same_verdict(chain, tmp_path, model):
    detector = sofake.load_detector(chain / model)
    photo(0).save(path := tmp_path / "a.png")
    single = detector(photo(0))
    *same, broken, dot, strip = detector(
        [path, str(path), encode(photo(0)), b"junk", photo(1, (1, 1)), photo(2, (20_000, 50))]
    )
    assert [verdict.to_dict() for verdict in same] == [single.to_dict()] * 3
    assert sum(single.scores.values()) == pytest.approx(1)
    assert "Trained on" in single.note
    assert (broken.label, "not an image" in broken.error) == (None, True)
    assert dot.label and strip.label


def test_the_residuals_cover_the_whole_image():
    pixels = np.full((600, 1500, 3), 128, np.uint8)
    pixels[-100:, -100:] = np.random.default_rng(0).integers(0, 255, (100, 100, 3))
    assert residual_energy(Image.fromarray(pixels), 6).mean(2).argmax() == 35


def test_explain_chooses_when_the_language_model_runs(saying, chain):
    images = [photo(seed) for seed in range(12)]
    head = sofake.load_detector(chain / "sofake-evidence", false_alarm_rate=0.5)(images)
    for explain, wanted in (
        ("never", 0),
        ("always", 12),
        ("flagged", sum(v.label != "real" or v.uncertain for v in head)),
    ):
        detector = saying(EDITED, explain=explain, false_alarm_rate=0.5)
        assert sum(verdict.explanation is not None for verdict in detector(images)) == len(detector.asked) == wanted


@pytest.mark.parametrize("mask_from", ["sam2", "heat_map"])
def test_a_tampered_verdict_has_a_box_and_a_mask_in_the_images_pixels(saying, mask_from):
    verdict = saying(EDITED, mask_from=mask_from)(photo(0, (200, 100)))
    assert (verdict.label, verdict.bbox, verdict.mask.shape) == ("tampered", (20, 10, 60, 30), (100, 200))


@pytest.mark.parametrize("words", ["This is a genuine photograph.", "A region in the lower right was edited."])
def test_the_text_never_contradicts_the_verdict(saying, words):
    verdict = saying(write_answer("tampered", words, (10, 10, 30, 30)))(photo(0))
    assert verdict.explanation == "Part of the image looks edited. Look at the upper left."
    assert words in verdict.answer


def test_overruling_the_head_is_uncertain_and_an_unparsed_answer_has_no_label(saying, chain):
    other = "real" if sofake.load_detector(chain / "sofake-evidence")(photo(0)).label != "real" else "full_synthetic"
    assert saying(write_answer(other, "why"))(photo(0)).uncertain
    assert saying("I cannot tell.")(photo(0)).label is None


def test_a_threshold_keeps_to_its_false_alarm_rate():
    class Config:
        real_quantiles = np.linspace(0.01, 0.99, 99)

    assert threshold_for(Config, 0.05) == pytest.approx(0.95)
    with pytest.raises(sofake.SofakeError, match="calibrated on 99 real images"):
        threshold_for(Config, 0.001)


def test_the_command_reports_a_bad_file_and_goes_on(cli, chain, tmp_path):
    (photo_folder(tmp_path / "in", 2) / "0b.jpg").touch()
    lines = cli("detect", "--model", chain / "sofake-r1", "in", "--json", expect=1)
    assert [(line["path"], line["label"] is None) for line in lines] == [
        ("in/0.jpg", False),
        ("in/0b.jpg", True),
        ("in/1.jpg", False),
    ]
    assert "not proof" in cli("detect", "--model", chain / "sofake-evidence", "in/0.jpg")


def test_masks_overlays_and_tables_are_written_and_not_overwritten(saying, tmp_path):
    folder = photo_folder(tmp_path / "in", 1)
    detector = saying(write_answer("tampered", "=cmd() it was edited", (10, 10, 30, 30)))
    for format in ("jsonl", "csv"):
        [record] = sofake.detect(folder, model=detector, out=folder / "out", format=format)
    assert json.loads((folder / "out/verdicts.jsonl").read_text()) == record
    [row] = csv.DictReader((folder / "out/verdicts.csv").open())
    assert (row["explanation"], row["x1"]) == ("'=cmd() it was edited", "16.0")
    assert (
        Image.open(folder / "out" / record["mask"]).size
        == Image.open(next(folder.glob("out/overlays/*"))).size
        == (160, 128)
    )
    with pytest.raises(sofake.SofakeError, match="--replace"):
        sofake.detect(folder, model=detector, out=folder / "out")


def test_a_transformers_pipeline_gives_the_same_verdicts(chain, tmp_path):
    photo(0).save(tmp_path / "a.png")
    code = f"""
import json, sys, sofake
assert "torch" not in sys.modules
from transformers import pipeline
for model in ("sofake-evidence", "sofake-r1"):
    [verdict] = pipeline("forgery-detection", model={str(chain)!r} + "/" + model)(["a.png"])
    print(json.dumps([verdict["label"], verdict["scores"]]))
"""
    verdicts = [sofake.load_detector(chain / model)(tmp_path / "a.png") for model in ("sofake-evidence", "sofake-r1")]
    assert list(map(json.loads, python(code, cwd=tmp_path).splitlines())) == [
        [v.label, pytest.approx(v.scores)] for v in verdicts
    ]


def test_a_browser_uploads_an_image_and_reads_the_verdict(chain, page, tmp_path):
    from playwright.sync_api import expect

    photo(0).save(tmp_path / "a.png")
    wanted = sofake.load_detector(chain / "sofake-r1")(tmp_path / "a.png")
    demo = sofake.serve(chain / "sofake-r1", block=False)
    try:
        assert (demo.local_url.startswith("http://127.0.0.1:"), demo.share_url, demo.analytics_enabled) == (
            True,
            None,
            False,
        )
        assert demo.max_file_size == 30 * 2**20
        page.goto(demo.local_url)
        page.locator("input[type=file]").first.set_input_files(tmp_path / "a.png")
        expect(page.get_by_label("Verdict")).to_have_value(
            wanted.label + " (uncertain)" * wanted.uncertain, timeout=60_000
        )
        expect(page.get_by_label("Explanation")).to_have_value(wanted.explanation)
    finally:
        demo.close()


def test_with_a_false_alarm_rate_the_head_has_the_last_word(saying, chain):
    images = [photo(seed) for seed in range(6)]
    wanted = [
        verdict.label for verdict in sofake.load_detector(chain / "sofake-evidence", false_alarm_rate=0.5)(images)
    ]
    for reply in (EDITED, write_answer("real", "It is genuine.")):
        assert [verdict.label for verdict in saying(reply, false_alarm_rate=0.5)(images)] == wanted
