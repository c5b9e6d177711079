import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sofake.imaging.boxes import convert_box
from sofake.schema.prompts import brief, describe_finding
from sofake.schema.scenes import close_up, scene_in, subject_in
from sofake.schema.verdicts import Verdict


@pytest.mark.parametrize(
    ("background", "patch", "box", "notes"),
    [
        ("green", "red", (40, 40, 160, 120), " It is small, much of it red. Much of the picture is green."),
        ("gray", "skyblue", (0, 0, 200, 160), " It is medium, much of it blue. Much of the picture is grey."),
        ("white", "saddlebrown", (0, 0, 400, 300), " It is large, much of it brown. Much of the picture is brown."),
    ],
)
def test_a_stored_policy_gets_the_colour_notes_that_it_was_trained_on(background, patch, box, notes):
    image = Image.new("RGB", (400, 400), background)
    image.paste(patch, box)
    finding = Verdict("tampered", {"tampered": 0.87}, box)
    plain = describe_finding(finding, image.size, (100, 100), None)
    assert describe_finding(finding, image.size, (100, 100), image) == plain + notes


def test_a_suspected_edit_is_named_from_a_close_up_of_it_and_nothing_else_is_looked_at_twice():
    image, box = Image.new("RGB", (400, 200), "green"), (40, 20, 160, 80)
    image.paste("red", box)
    shown = []

    def describe(close_ups):
        shown.extend(close_ups)
        return ["<think>The picture shows a red mug on a lawn. No sign of"]

    briefings = brief([Verdict(label, bbox=box) for label in ("real", "tampered")], [image] * 2, describe)
    assert [briefing.words((100, 100)) for briefing in briefings] == [
        " Forensic finding: REAL.",
        " Forensic finding: TAMPERED. Suspect region in the upper left: (10,10),(40,40). It holds the red mug.",
    ]
    assert [(each.size, max(each.getcolors())[1]) for each in shown] == [((144, 72), (255, 0, 0))]


@pytest.mark.parametrize(
    ("reply", "scene"),
    [
        ("The picture shows a teddy bear sitting on a bench. The teddy bear is", "a teddy bear sitting on a bench"),
        ("The picture shows a man, wearing a blue shirt.", "a man, wearing a blue shirt"),
        ("The picture shows a tower, which is three floors high.", "a tower"),
        ("The picture shows a large, red bridge.", "a large, red bridge"),
        ('The picture shows a lens with the brand name "T-Max" on it.', "a lens"),
        ("The picture shows a dog on a lawn in front of a very", "a dog on a lawn"),
        ("The picture shows a wall of paintings, some of which are framed.", "a wall of paintings"),
        ("The picture shows a beach, with waves, and the sky is blue.", "a beach, with waves"),
        ("The picture shows a bed, one chair and a lamp.", "a bed, one chair and a lamp"),
        ("The picture shows a large, all white cat.", "a large, all white cat"),
        ("The picture shows a very", None),
        ("Sorry, I cannot.", None),
    ],
)
def test_a_scene_is_a_short_whole_phrase(reply, scene):
    assert scene_in(reply) == scene


@pytest.mark.parametrize(
    ("scene", "subject"),
    [
        ("a tank on the road", "tank"),
        ("a hand holding a black and white camera lens", "camera lens"),
        ("a wooden table with many cups on it", "cups"),
        ("a red and white boat on a lake", "boat"),
        ("a large, fluffy, white cloud", "white cloud"),
        ("a dog, sitting on a mat", "dog"),
        ("a teddy bear sitting on a field", "teddy bear"),
        ("a sleek black sports car on a street", "black sports car"),
        ("a cozy living room with a sofa", "sofa"),
        ("a camera lens held in a hand", "camera lens"),
        ("a yellow alarm clock set against a backdrop", "yellow alarm clock"),
        ("a wide body of water with a boat", "body of water"),
        ("a slice of chocolate cake", "slice of cake"),
        ("a slice of pizza sits on a plate", "slice of pizza"),
        ("a loaf of bread cut in half", "loaf of bread"),
        ("a cluster of marigold flowers", "marigold flowers"),
        ("a group of people walk down a dark path", "people"),
        ("a stack of books rests on a desk", "books"),
        ("an orange and white cat on a bed", "cat"),
        ("an orange on a plate", "orange"),
        ("a table with pizza", "pizza"),
        ("four different images of a woman", "woman"),
        ("a 3D model of a flower", "3d model"),
        ("a smiling Ada Lovelace holding a guitar", None),
        ("the mathematician Ada Lovelace", None),
        ("a group of Lovelaces", None),
        ("a German Shepherd dog", "dog"),
        ("a Christmas ornament on a table", "ornament"),
        ("a Dalmatian on a sofa", None),
        ("a smiling LeBron", None),
        ("a smiling Larry Bird", None),
        ("Sally Field", None),
        ("a young Björk", None),
        ("a smiling Émile", None),
        ("a café on a corner", "café"),
        ("a smiling Ada Lovelace sat on a chair", None),
        ("the Eiffel Tower lit up at night", None),
        ("the Eiffel Tower as seen from below", None),
        ("a pizza in a Pizza Hut box", "pizza"),
        ("a dog curled up on a sofa", "dog"),
        ("a rolled up carpet", "rolled up carpet"),
        ("a sunflower seed on a plate", "sunflower seed"),
        ("a slice of cake beautifully decorated with cream", "slice of cake"),
        ("a piece of crispy fried chicken", "piece of chicken"),
        ("a piece of light colored wood", "piece of wood"),
        ("a slice of freshly baked bread", "slice of bread"),
        ("a piece of deep fried chicken", "piece of chicken"),
        ("a piece of dark red cloth", "piece of cloth"),
        ("a piece of cake placed neatly on a plate", "piece of cake"),
        ("a pile of snow on a road", "pile of snow"),
        ("a group of sports cars", "sports cars"),
        ("a red, white, and blue flag on a pole", "flag"),
        ("a close up of a piece of jewelry", "piece of jewelry"),
    ],
)
def test_the_subject_of_a_close_up_is_a_thing_and_not_what_holds_it(scene, subject):
    assert subject_in(f"The picture shows {scene}.") == subject


@given(st.integers(1, 300), st.integers(1, 300), st.tuples(*[st.floats(0, 0.49)] * 4))
def test_a_close_up_holds_its_box_and_nothing_from_outside_the_image(width, height, margins):
    box = convert_box((*margins[:2], 1 - margins[2], 1 - margins[3]), (1, 1), (width, height))
    crop = close_up(Image.new("L", (width, height), 255), box)
    assert crop.getextrema() == (255, 255)
    assert crop.width >= box[2] - box[0] - 0.5 and crop.height >= box[3] - box[1] - 0.5
