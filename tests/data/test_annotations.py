"""However masks, boxes and predictions were saved, a perfect prediction scores 1, or the command refuses."""

import json

import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.benchmark.predictions.table import PredictionFile
from sofake.imaging.boxes import turn_box
from sofake.imaging.conventions import Cue
from sofake.imaging.images import encode, turned
from sofake.imaging.masks import MaskPicture, mask_box, mask_image, mask_iou, read_mask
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
    ("image", "color", "cue"),
    [
        (painted([0], [255]), None, Cue.LIGHT_ON_DARK),
        (painted([0], [1], [5]), None, Cue.LIGHT_ON_DARK),
        (painted([0], [255], [85]), None, Cue.LIGHT_ON_DARK),
        (painted([0], [255], [12]), None, Cue.LIGHT_ON_DARK),
        (numbered_palette(), None, Cue.LIGHT_ON_DARK),
        (painted([68, 1, 84], [253, 231, 37]), None, Cue.LIGHT_ON_DARK),
        (painted([255, 255, 255], [255, 0, 0]), None, Cue.LIGHT_ON_DARK),
        (painted([0, 0, 255], [255, 255, 255]), "white", Cue.LIGHT_ON_DARK),
        (painted([200, 0, 0], [0, 200, 0], [0, 255, 0]), None, Cue.TWO_COLOURS),
        (painted([200, 0, 0], [0, 200, 0], [0, 255, 0]), "green", Cue.TWO_COLOURS),
        (painted([255], [0]), "black", Cue.DARK_ON_LIGHT),
        (painted([255], [200]), "black", Cue.DARK_ON_LIGHT),
        (painted([255], [0]).convert("1"), "black", Cue.DARK_ON_LIGHT),
        (painted([9, 9, 9, 255], [0, 0, 0, 0]), "black", Cue.DARK_ON_LIGHT),
    ],
)
def test_each_way_of_marking(image, color, cue):
    picture = MaskPicture.read(encode(image))
    assert np.array_equal(picture.mask(color), MASK)
    assert picture.marking_cues(picture.mask()) == [cue]


def test_two_colours_survive_jpeg():
    assert mask_iou(read_mask(encode(painted([255, 0, 0], [0, 255, 0]), "JPEG")), MASK) > 0.95


def test_heat_keeps_its_probabilities(tmp_path):
    def read_heat(source):
        return MaskPicture.read(source).heat()

    np.save(tmp_path / "a.npy", np.full((1, 1, 8, 8), 0.25))
    assert read_heat(tmp_path / "a.npy").tolist() == [[0.25] * 8] * 8
    assert read_heat(np.full((8, 8), 13107, np.uint16)).max() == read_heat(np.full((8, 8), 51, np.uint8)).max()
    assert read_heat(np.full((8, 8), 200, np.uint16)).max() < 0.01
    assert read_heat(np.full((8, 8), 3.0)) is None
    np.save(tmp_path / "b.npy", np.array([{}]))
    with pytest.raises(sofake.SofakeError, match="not a readable array"):
        read_mask(tmp_path / "b.npy")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_turns_with_its_pixels(orientation):
    assert turn_box(BOX, orientation, (160, 128)) == mask_box(read_mask(turned(mask_image(MASK), orientation)))


@pytest.fixture
def score(tmp_path):
    """Scores one prediction of `t.png`, whose truth is `mask.png`. Returns the scores."""
    photo(0).save(tmp_path / "t.png")
    mask_image(MASK).save(tmp_path / "mask.png")
    mask_image(MASK).save(tmp_path / "found.png")

    def run(predicted=None, truth=None, **options):
        for name, fields in (("list", truth or {"mask": "mask.png"}), ("found", predicted or {"mask": "found.png"})):
            (tmp_path / f"{name}.json").write_text(json.dumps({"path": "t.png", "label": "tampered"} | fields))
        return sofake.score(tmp_path / "found.json", tmp_path / "list.json", out=tmp_path, **options)["scores"]

    return run


def test_a_map_at_the_models_own_size_is_stretched_unless_it_lies_sideways(score, tmp_path):
    square = mask_image(MASK).resize((80, 80), Image.Resampling.NEAREST)
    square.save(tmp_path / "square.png")
    np.save(tmp_path / "square.npy", np.asarray(square, np.float32) / 400 + 0.18)
    for name in ("square.png", "square.npy"):
        assert score({"mask": name})["iou"] > 0.97
        assert score({"heat_map": name})["iou"] > 0.97
    square.resize((128, 160), Image.Resampling.NEAREST).save(tmp_path / "sideways.png")
    with pytest.raises(sofake.SofakeError, match="--stretch-masks"):
        score({"mask": "sideways.png"})
    assert score({"mask": "sideways.png"}, stretch_masks=True)["iou"] > 0.95


@pytest.mark.parametrize(("theirs", "ours"), [(12.0, 12), ("12", "12.0"), ("\u00e9", "e\u0301")])
def test_an_id_is_found_after_a_spreadsheet_or_macos_respelt_it(score, theirs, ours):
    assert score({"id": theirs}, {"id": ours})["accuracy"] == 1


def test_a_box_in_an_answer_is_not_dropped_in_silence(score):
    answer = {"label": None, "answer": "<answer>TAMPERED (16,8),(64,48)</answer>"}
    with pytest.raises(sofake.SofakeError, match="--box-frame"):
        score(answer)
    assert score(answer, box_frame=(160, 128))["box_iou"] == 1


def test_a_box_with_a_width_and_a_height_is_refused(score):
    with pytest.raises(sofake.SofakeError, match="as if they gave a width and a height"):
        score({"bbox": [100, 80, 40, 30]})


def read(tmp_path, text, **options):
    (tmp_path / "p").write_text(text)
    predictions, notes, _ = PredictionFile(tmp_path / "p", **options).read()
    return list(predictions.values()), notes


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
    assert [read(tmp_path, text, comma=comma)[0][0].box.corners[2] for comma in ("thousands", "decimal")] == [
        1234,
        1.234,
    ]


def test_a_point_among_decimal_commas_is_asked_about(tmp_path):
    text = "id;label;x1;y1;x2;y2\na;tampered;1,5;1;2.000;5"
    with pytest.raises(sofake.SofakeError, match="could be 2000"):
        read(tmp_path, text)
    assert read(tmp_path, text, comma="decimal")[0][0].box.corners == (1.5, 1, 2000, 5)
    assert read(tmp_path, text.replace("1,5", "1.5"))[0][0].box.corners == (1.5, 1, 2, 5)
