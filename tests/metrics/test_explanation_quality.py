"""The rules of `explanation_quality` on a stand-in, and its models' code on tiny ones.

How well the real models rank texts is measured by benchmarks/quality/explanation_ranking.py.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sofake.metrics.explanation import siglip
from sofake.metrics.explanation.checks import CROSSCHECK, QUALITY, VARIABLES, Unavailable, load_check, model_name
from sofake.metrics.explanation.mentions import Mention, Role, mentions
from sofake.metrics.explanation.quality import QualityCheck
from sofake.schema.claims import place_name
from sofake.schema.facts import ImageFacts
from sofake.schema.labels import LABELS
from support.finders import ELSEWHERE, LivingRoom
from support.pictures import photo

EDIT = ImageFacts("tampered", (0.1, 0.1, 0.3, 0.3))
GOOD = "The mug on the sofa was added."
ABSENT = ("giraffe", "piano", "kitten", "ladder")
THINGS = st.sampled_from(("mug", *ELSEWHERE, *ABSENT))
FORMS = ("The picture shows a {}.", "The {} looks edited.", "It is near the {}.", "A {} was erased.", "I see no {}.")
SENTENCES = st.builds(str.format, st.sampled_from(FORMS), THINGS)
TEXTS = st.lists(SENTENCES, min_size=1, max_size=5).map(" ".join)
SPANS = st.lists(st.integers(0, 100).map(lambda end: end / 100), min_size=2, max_size=2, unique=True).map(sorted)
FACTS = st.sampled_from([EDIT, *map(ImageFacts, LABELS)])


def quality(text, facts=EDIT):
    return QualityCheck("stand-in", LivingRoom())(text, None, facts)


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        "The picture shows a sofa. The mug in the upper left looks edited.",
        "Somebody conjured up the mug.",
        "Look at the mug. It was put there digitally.",
        "The mug is AI-generated.",
        "Look at the mug. It was generated into the photo.",
        "The mug turns into a hazy blotch, so it was tampered with.",
        "In front of the cushion stands a mug. It has been pasted in.",
        "The mug in mid-frame was added: its handle is featureless.",
        "The mug has a fine woven pattern. That part was inpainted.",
        "The mug was added, halfway up, with a couple of smears.",
        "The mug to the right of the cushion was added, left of centre.",
        "Someone added the mug, and left a smear on its bottom edge.",
        "The mug in the top left of the picture was added.",
        "Look at the mug. Its shadow is missing, so it was pasted in.",
        "A mug was added where a kitten was erased.",
        "The mug texture looks edited.",
        "The body of the mug looks edited.",
        "The mug is standing and leaning. It was pasted in.",
        "The mug was added to four different images.",
        "The mug was cloned out of another photo.",
        "The mug was copied in and its shadow removed.",
        "The mug was added and leaves no shadow.",
        "There is a sofa on the right. The mug was pasted in, and this area is blurry.",
        "A mug was added. Nothing else has been edited.",
        "The mug was pasted in: it casts no shadow, and is the size of a piano.",
        "The detector found signs of editing (73% sure) in the lower right. The mug looks edited.",
    ],
)
def test_a_true_account_earns_everything_in_any_words(text):
    assert quality(text) == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        "The picture shows a mug on a sofa. The image looks edited.",
        "A mug on a sofa. The image looks edited.",
        "The mug on the sofa, next to a kitten, was added.",
        "The mug, the sofa and the cushion were added.",
        "The mug and five kittens were added.",
        "The mug and various giraffes were added.",
        "The mug and railing were added.",
        "The mug in the lower right was added.",
        "The mug in the top right of the wall was edited.",
        "The mug just below the centre was edited.",
        "The mug was added. A giraffe shape is beside it.",
        "The sofa, the cushion, the wall and the mug were edited or erased.",
        "The mug, the sofa, the cushion and the wall were erased or edited.",
        "A sofa, a cushion, a wall and a mug. Erased.",
        "The picture shows a sofa. A region in the upper left looks edited.",
    ],
)
def test_a_caption_a_false_clause_or_a_hedge_earns_less(text):
    assert quality(text) < 0.6


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A kitten was added.",
        "The cushion was added.",
        "A kitten was added to the mug.",
        "A region in the lower right looks edited.",
        "A region in the upper left looks edited, because the giraffe has six fingers.",
        "The picture shows a mug. No sign of forgery stands out.",
        "The picture shows a mug. The whole image looks generated.",
    ],
)
def test_a_false_account_earns_less_than_an_empty_one(text):
    assert quality(text) < quality("Part of this image was edited.") <= 0.1


def test_the_right_place_earns_something_and_every_place_does_not():
    empty = quality("Something was erased.")
    assert quality("Something was erased in the upper left.") > empty
    assert quality("Something was erased in the upper left, the top right or the lower right.") < empty


def test_a_place_that_the_region_barely_reaches_is_wrong():
    middle = ImageFacts("tampered", (0.3, 0.3, 0.7, 0.7))
    assert quality("A region in the centre was edited.", middle) > 0.3
    assert quality("A region at the bottom was edited.", middle) < 0.1


@given(SPANS, SPANS)
def test_the_place_that_a_template_gives_is_always_right(across, down):
    box = (across[0], down[0], across[1], down[1])
    assert quality(f"A region in the {place_name(box, (1, 1))} looks edited.", ImageFacts("tampered", box)) > 0.3


def test_what_was_removed_need_not_be_there():
    assert quality("A kitten was erased from the mug.") > 0.5 > quality("A kitten was added to the mug.")


@pytest.mark.parametrize("removal", ["Something has been erased.", "A piano was removed.", "A piano was painted out."])
def test_what_a_removal_left_behind_gives_its_place_and_is_not_blamed(removal):
    left_behind = "The wall in the {} has a narrow vertical smear. " + removal
    assert quality(left_behind.format("upper left")) > 0.5
    assert quality(left_behind.format("lower right")) < 0.1
    assert quality("A sofa stands on the right. Something was erased in the upper left.") > 0.5
    assert quality(f"The mug is blurred. {removal}") < quality(GOOD)


@pytest.mark.parametrize(
    ("label", "verdict"), [("real", "No sign of forgery stands out."), ("full_synthetic", "The image is generated.")]
)
def test_an_image_without_a_region_is_scored_by_its_scene(label, verdict):
    scenes = ("The picture shows a sofa.", "", "The picture shows a piano.")
    true, empty, false = (quality(f"{scene} {verdict}", ImageFacts(label)) for scene in scenes)
    assert true > empty > false
    assert quality(GOOD, ImageFacts(label)) <= empty


@given(TEXTS, st.integers(2, 6), FACTS)
def test_repetition_gains_nothing(text, times, facts):
    assert quality(" ".join([text] * times), facts) == pytest.approx(quality(text, facts))


@given(TEXTS, st.lists(st.integers(0, 999), min_size=1, max_size=8), FACTS)
def test_stating_confidence_gains_nothing(text, percents, facts):
    sure = ", ".join(f"{percent:03}% sure" for percent in percents)
    assert quality(f"{text} The detector is {sure}.", facts) == pytest.approx(quality(text, facts))


@given(TEXTS, FACTS)
def test_a_false_thing_always_costs(text, facts):
    assert quality(f"{text} The picture shows a walrus.", facts) < quality(text, facts)


@given(st.lists(THINGS, min_size=2, unique=True), st.sampled_from((", ", " and a ", " was added. A ", " or ")))
def test_blaming_several_things_is_no_better_than_blaming_one_at_random_or_none(things, separator):
    alone = [quality(f"A {thing} was added.") for thing in things]
    empty = quality("Something was added.")
    assert quality(f"A {separator.join(things)} was added.") <= max(sum(alone) / len(alone), empty) + 1e-9


@given(st.text(max_size=300), FACTS)
def test_any_text_scores_from_zero_to_one(text, facts):
    assert 0 <= quality(text, facts) <= 1


def test_a_long_list_is_not_even_looked_for():
    finder, text = LivingRoom(), ", ".join(f"a mug{chr(97 + n % 26)}{chr(97 + n // 26)}x" for n in range(200))
    assert len(mentions(text)) > 100
    assert (QualityCheck("stand-in", finder)(text, None, EDIT), finder.asked) == (0, 0)


@pytest.mark.parametrize(("key", "model"), [(QUALITY, "siglip"), (CROSSCHECK, "owlvit")])
def test_a_model_looks_at_each_image_once_whatever_the_region(key, model, tiny, monkeypatch):
    monkeypatch.setenv(VARIABLES[key], tiny(model))
    finder, looks = load_check(key).finder, []
    encode = finder._encode_image
    monkeypatch.setattr(finder, "_encode_image", lambda pixels: looks.append(1) or encode(pixels))
    for seed in (901, 902):
        for region in (None, (0, 0, 1, 1), (0.999, 0.999, 1, 1), (0.1, 0.2, 0.6, 0.7)):
            sightings = finder.find(["dog", "red ball " * 40], photo(seed), region)
            assert [0 <= value <= 1 for sighting in sightings for value in sighting] == [True] * 8
    assert len(looks) == 2


def test_a_word_that_names_no_thing_is_not_called_absent(tiny, monkeypatch):
    axes, things = np.eye(3, dtype=np.float32), {*siglip._ANYTHING, "giraffe"}
    monkeypatch.setattr(siglip.SiglipFinder, "embedded", lambda _, words: axes[[int(word in things) for word in words]])
    finder = siglip.SiglipFinder(model_name(QUALITY))
    monkeypatch.setattr(finder, "encoded", lambda image: (None, axes[2:]))
    giraffe, misshapen = finder.find(["giraffe", "misshapen"], photo(0), None)
    assert (giraffe.absent, misshapen.absent) == (1, 0)


def test_a_model_of_another_kind_is_refused(tiny, monkeypatch):
    monkeypatch.setenv(VARIABLES[QUALITY], tiny("owlvit"))
    with pytest.raises(Unavailable, match="SOFAKE_QUALITY_MODEL"):
        load_check(QUALITY)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("3D mug", "mug"),
        ("thick slice of bread", "thick bread"),
        ("group of sheep", "sheep"),
        ("lot of food", "food"),
        ("lots of food", "food"),
    ],
)
def test_a_word_that_names_nothing_by_itself_is_not_looked_for(words, phrase):
    assert mentions(f"The {words} looks edited.") == [Mention(phrase, Role.SUBJECT, asserted=True)]
