import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sofake.forge.stages.explain import RowFacts, concluded, contradiction, rationale, row_facts
from sofake.forge.stages.scene import look_at
from sofake.forge.stages.teach import teach
from sofake.schema.claims import contradicts
from sofake.schema.labels import LABELS
from sofake.schema.sample import Sample

UPPER_LEFT = (0.1, 0.1, 0.3, 0.3)
EDIT = RowFacts("tampered", UPPER_LEFT)
IMAGE = Image.new("RGB", (64, 64), "green")


@pytest.mark.parametrize(
    ("facts", "text"),
    [
        (
            RowFacts("real", caption="A bowl of soup."),
            "The picture shows a bowl of soup. No sign of forgery stands out.",
        ),
        (RowFacts("full_synthetic", caption="a cat is asleep"), "A cat is asleep. The whole image looks generated."),
        (RowFacts("tampered", UPPER_LEFT, subject="a lens"), "The lens in the upper left looks edited."),
        (RowFacts("tampered", UPPER_LEFT, subject="leaves"), "The leaves in the upper left look edited."),
        (RowFacts("real", caption="This photo was edited"), "No sign of forgery stands out."),
    ],
)
def test_a_template_names_the_scene_and_the_thing(facts, text):
    assert rationale(facts) == text


@given(
    st.sampled_from(LABELS),
    st.tuples(*[st.floats(0, 0.9)] * 2),
    *[st.sampled_from([None, "a dog on the left", "an edited photo", "an authentic picture", "no signs"])] * 2,
)
def test_no_caption_or_name_makes_a_template_false(label, corner, caption, subject):
    box = (*corner, corner[0] + 0.1, corner[1] + 0.1) if label == "tampered" else None
    assert not contradicts(rationale(RowFacts(label, box, caption, subject)), label, box, (1, 1))


def test_a_built_edit_never_names_what_was_taken_out():
    made = {"backend": "built-in", "object": "dog"}
    row = Sample("a", b"", "tampered", "g", generator="removal", caption="a dog on a lawn", provenance=made)
    assert "dog" not in rationale(row_facts(row, (0, 0, 9, 9), (64, 64)))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("The astronaut was pasted in with Photoshop, and casts no shadow.", None),
        ("The astronaut's helmet reflects another room", None),
        ("A tree stands on the right. The astronaut has been edited.", None),
        ("A cat was digitally inserted on top of the car.", None),
        ("The astronaut in the lower right was edited.", "place the edit elsewhere"),
        ("There is no sign of tampering.", "argue for another class"),
    ],
)
def test_someones_text_stands_unless_it_goes_against_the_truth(text, fault):
    assert contradiction(text, EDIT) == fault
    if fault is None:
        assert concluded(text, EDIT).startswith(text)
        assert not contradicts(concluded(text, EDIT), "tampered", UPPER_LEFT, (1, 1))


@pytest.mark.parametrize(
    ("reply", "kept"),
    [("The astronaut casts no shadow.", True), ("The original had a dog there.", False), ("Sorry, I cannot.", False)],
)
def test_a_teacher_sees_the_original_and_may_not_speak_of_it(reply, kept):
    shown = []
    taught = teach(lambda images, *_: shown.extend(images) or [reply], IMAGE, EDIT, Image.new("RGB", (32, 32), "red"))
    assert taught.text == (reply if kept else None)
    assert (shown[0].getpixel((0, 0)), shown[0].getpixel((-1, 0))) == ((255, 0, 0), (0, 128, 0))


@pytest.mark.parametrize(
    ("replies", "scene", "subject", "note"),
    [
        (["a mug on a desk.", "a red mug."], "a mug on a desk", "red mug", "things were kept"),
        (["a desk.", "a mug.", "two mugs on a desk."], "a desk", "mug", "things were kept"),
        (["a desk.", "a handbag.", "a mug."], "a desk", None, "a second look"),
        (["a man called John Smith.", "it."], None, None, "a proper name"),
        (["a short caption for this image.", "it."], None, None, "repeat the prompt"),
    ],
)
def test_what_a_describer_says_is_checked(replies, scene, subject, note):
    left = [f"The picture shows {reply}" for reply in replies]
    [seen] = look_at(lambda images: [left.pop(0) for _ in images], [IMAGE], [(8, 8, 24, 24)])
    assert (seen.scene, seen.subject, left) == (scene, subject, [])
    assert note in " ".join(seen.notes)
