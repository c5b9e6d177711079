"""However masks, boxes and predictions were saved, a perfect prediction scores 1 or the result says why not."""

import json

import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.core.boxes import turn_box
from sofake.core.images import encode, turned
from sofake.core.masks import mask_box, mask_doubt, mask_image, mask_iou, read_heat, read_mask
from sofake.data.prediction_files import PredictionFile
from support.pictures import block, photo

MASK, BOX = block(), (16, 8, 64, 48)
LEFT = MASK & block(box=(0, 0, 40, 128))


def painted(ground, region, left=None):
    pixels = np.where(MASK[..., None], region, ground)
    pixels[LEFT] = region if left is None else left
    return Image.fromarray(pixels.astype(np.uint8).squeeze())


def numbered_palette():
    image = painted([0], [1], [2])
    image.putpalette([0, 0, 0, 255, 255, 0, 0, 0, 96])
    return image


@pytest.mark.parametrize(
    ("image", "color", "advice"),
    [
        (painted([0], [255]), None, None),
        (painted([0], [1], [5]), None, None),
        (numbered_palette(), None, None),
        (painted([68, 1, 84], [253, 231, 37]), None, None),
        (painted([200, 0, 0], [0, 200, 0], [0, 255, 0]), None, "--mask-color green"),
        (painted([200, 0, 0], [0, 200, 0], [0, 255, 0]), "green", "--mask-color green"),
        (painted([255, 255, 255], [255, 0, 0]), None, "--mask-color"),
        (painted([0, 0, 255], [255, 255, 255]), "white", "--mask-color"),
        (painted([255], [0]), "black", "--mask-color black"),
        (painted([255], [0]).convert("1"), "black", "--mask-color black"),
        (painted([9, 9, 9, 255], [0, 0, 0, 0]), "black", "--mask-color black"),
        (painted([0], [255], [85]), "nonzero", "--mask-color nonzero"),
    ],
)
def test_each_way_of_marking(image, color, advice):
    assert np.array_equal(read_mask(encode(image), color=color), MASK)
    doubt = mask_doubt(encode(image))
    assert advice in doubt if advice else doubt is None


def test_two_colours_survive_jpeg_and_the_whole_image_is_doubted():
    assert mask_iou(read_mask(encode(painted([255, 0, 0], [0, 255, 0]), "JPEG")), MASK) > 0.95
    assert "whole image" in mask_doubt(encode(painted([255], [200])))


def test_heat_keeps_its_probabilities(tmp_path):
    np.save(tmp_path / "a.npy", np.full((1, 1, 8, 8), 0.25))
    assert read_heat(tmp_path / "a.npy", heat_map=False).tolist() == [[0.25] * 8] * 8
    assert read_heat(np.full((8, 8), 13107, np.uint16)).max() == read_heat(np.full((8, 8), 51, np.uint8)).max()
    assert read_heat(np.full((8, 8), 3.0)) is None
    np.save(tmp_path / "b.npy", np.array([{}]))
    with pytest.raises(sofake.SofakeError, match="not a readable array"):
        read_mask(tmp_path / "b.npy")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_turns_with_its_pixels(orientation):
    assert turn_box(BOX, orientation, (160, 128)) == mask_box(read_mask(turned(mask_image(MASK), orientation)))


@pytest.fixture
def score(tmp_path):
    """Scores one prediction of `t.png`, whose truth is `mask.png`. Returns the scores and any advice."""
    photo(0).save(tmp_path / "t.png")
    mask_image(MASK).save(tmp_path / "mask.png")
    mask_image(MASK).save(tmp_path / "found.png")

    def run(predicted=None, truth=None, **options):
        for name, fields in (("list", truth or {"mask": "mask.png"}), ("found", predicted or {"mask": "found.png"})):
            (tmp_path / f"{name}.json").write_text(json.dumps({"path": "t.png", "label": "tampered"} | fields))
        result = sofake.score(tmp_path / "found.json", tmp_path / "list.json", out=tmp_path, **options)
        return result["scores"], " ".join(said for said in result["notes"] + result["warnings"] if " --" in said)

    return run


def test_black_on_white_is_said_and_then_settled(score, tmp_path):
    mask_image(~MASK).save(tmp_path / "mask.png")
    assert "--mask-color black" in score()[1]
    scores, notes = score(mask_color="black")
    assert (scores["iou"], notes) == (1, "")


@pytest.mark.parametrize("orientation", [3, 6])
def test_the_stored_frame_is_said_and_then_settled(score, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo(0).save(tmp_path / "t.png", exif=exif)
    turned(mask_image(MASK), orientation).save(tmp_path / "upright.png")
    assert "--exif-frame stored" in score({"mask": "upright.png"})[1]
    assert "--exif-frame stored" in score(truth={"bbox": BOX})[1]
    assert "--predicted-exif-frame stored" in score(exif_frame="stored")[1]
    assert score({"mask": "upright.png"}, exif_frame="stored")[0]["iou"] == 1
    assert score({"mask": "upright.png"}, {"bbox": BOX}, exif_frame="stored")[0]["box_iou"] == 1
    both = {"mask": "found.png", "bbox": BOX}
    scores, notes = score(both, {"mask": "upright.png"}, exif_frame="upright", predicted_exif_frame="stored")
    assert (scores["iou"], scores["box_iou"], notes) == (1, 1, "")


def test_a_map_at_the_models_own_size(score, tmp_path):
    square = mask_image(MASK).resize((80, 80), Image.Resampling.NEAREST)
    square.save(tmp_path / "square.png")
    np.save(tmp_path / "square.npy", np.asarray(square, np.float32) / 400 + 0.18)
    scores, notes = score({"mask": "square.png"})
    assert (scores["accuracy"], scores["iou"], "--stretch-masks" in notes) == (1, 0, True)
    for name in ("square.png", "square.npy"):
        assert score({"mask": name}, stretch_masks=True)[0]["iou"] > 0.97
        assert score({"heat_map": name})[0]["iou"] > 0.97


@pytest.mark.parametrize(("theirs", "ours"), [(12.0, 12), ("12", "12.0"), ("\u00e9", "e\u0301")])
def test_an_id_is_found_after_a_spreadsheet_or_macos_respelt_it(score, theirs, ours):
    assert score({"id": theirs}, {"id": ours})[0]["accuracy"] == 1


def test_a_box_in_an_answer_is_not_dropped_in_silence(score):
    answer = {"label": None, "answer": "<answer>TAMPERED (16,8),(64,48)</answer>"}
    assert "--box-frame" in score(answer)[1]
    assert score(answer, box_frame=(160, 128))[0]["box_iou"] == 1


def read(tmp_path, text, **options):
    (tmp_path / "p").write_text(text)
    predictions, notes = PredictionFile(tmp_path / "p", **options).read()
    return [predicted.entry for predicted in predictions.values()], notes


@pytest.mark.parametrize(
    "text",
    [
        "path,score\na,0.25\nb,1",
        "path;Probability\na;0,25\nb;100%",
        "path,label\na,0.25\nb,1",
        "path,label,prediction\na,fake,0.25\nb,real,1",
        '{"a": 0.25, "b": 1}',
        '{"a": {"prob_fake": 0.25}, "b": {"prob_fake": 1}}',
        '[["a", 0.25], ["b", 1.0]]',
    ],
)
def test_a_bare_probability_is_a_two_class_score(tmp_path, text):
    entries, _ = read(tmp_path, text)
    assert [(entry.label, entry.scores["fake"]) for entry in entries] == [("real", 0.25), ("fake", 1)]


def test_the_user_says_what_a_comma_means(tmp_path):
    text = "id;label;x1;y1;x2;y2\na;tampered;1;1;1,234;5"
    with pytest.raises(sofake.SofakeError, match="--comma thousands or --comma decimal"):
        read(tmp_path, text)
    assert [read(tmp_path, text, comma=comma)[0][0].box[2] for comma in ("thousands", "decimal")] == [1234, 1.234]


def test_a_point_among_decimal_commas_is_asked_about(tmp_path):
    text = "id;label;x1;y1;x2;y2\na;tampered;1,5;1;2.000;5"
    with pytest.raises(sofake.SofakeError, match="could be 2000"):
        read(tmp_path, text)
    assert read(tmp_path, text, comma="decimal")[0][0].box == (1.5, 1, 2000, 5)
    assert read(tmp_path, text.replace("1,5", "1.5"))[0][0].box == (1.5, 1, 2, 5)
