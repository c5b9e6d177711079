import pytest
from hypothesis import given
from hypothesis import strategies as st

from sofake.core.errors import SofakeError
from sofake.schema.answers import Answer, parse_answer, question, write_answer
from sofake.schema.claims import claimed_label, place_name, points_at
from sofake.schema.labels import LABELS, read_label
from sofake.schema.verdicts import Verdict

PROMPT = question((224, 224))


@pytest.mark.parametrize(
    "body",
    [
        "TAMPERED,(1,2),(30,40).",
        "\n tampered , ( 1, 2 ) , ( 30, 40 )\n",
        "Tampered,<|box_start|>(1,2),(30,40)<|box_end|>.",
        "TAMPERED [1, 2, 30, 40]",
        "TAMPERED: (1.0,2.00),(30.0,40.0)",
    ],
)
def test_variants_are_read(body):
    assert parse_answer(f" <THINK> why </THINK>\n<Answer>{body}</Answer>.\n") == Answer(
        "tampered", (1, 2, 30, 40), "why", True
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        PROMPT,
        "<think>It is REAL</think>",
        "<think><answer>REAL</answer></think>",
        "<think>x</think><answer>REAL</answer><answer>TAMPERED</answer>",
        "<think>x</think><answer>REAL or TAMPERED</answer>",
        "<think>x</think><answer>REAL, TAMPERED</answer>",
        "<think>x</think><answer>not real</answer>",
        "<think>x</think><answer>FAKE</answer>",
        "<think>x</think><answer>TAMPERED,(1,2),(3",
        # Any of these would outlast the test run if reading took more than linear time.
        pytest.param("<think>" * 500_000, id="open tags"),
        pytest.param("<answer>" + "(1," * 1_000_000 + "</answer>", id="open brackets"),
        pytest.param("<" * 3_000_000, id="angles"),
    ],
)
def test_these_have_no_label(text):
    assert parse_answer(text) == Answer()


def test_an_answer_after_an_echoed_prompt_is_the_answer():
    answer = parse_answer(PROMPT + write_answer("real", "why"))
    assert (answer.label, answer.well_formed) == ("real", False)


def test_corners_are_ordered_and_clipped_for_inference():
    verdict = Verdict.from_answer("<answer>TAMPERED,(120,50),(10,-5)</answer>", (100, 100), (400, 200))
    assert verdict.bbox == (40, 0, 400, 100)


@given(
    st.sampled_from(LABELS),
    st.lists(st.sampled_from(["<think>", "</answer>", "<", ">", "think", "REAL", " "])).map("".join) | st.text(),
    st.none() | st.tuples(*[st.integers(0, 1000)] * 4),
)
def test_what_is_written_is_read(label, reasoning, box):
    answer = parse_answer(write_answer(label, reasoning, box))
    assert (answer.label, answer.box, answer.well_formed) == (label, box, True)


@pytest.mark.parametrize(
    ("text", "label"),
    [("REAL", "real"), (" Real ", "real"), ("full-synthetic", "full_synthetic"), ("Full Synthetic", "full_synthetic")],
)
def test_label_spellings(text, label):
    assert read_label(text) == label


@pytest.mark.parametrize("value", [1, "1", "fake"])
def test_ambiguous_labels_name_the_option_that_maps_them(value):
    with pytest.raises(SofakeError, match="--label-map"):
        read_label(value)
    assert read_label(value, {str(value): "tampered"}) == "tampered"


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("There is no sign of tampering.", "real"),
        ("It is not generated, but a genuine photograph.", "real"),
        ("The background is real, and the dog was pasted in.", "tampered"),
        ("This is not a real photograph; it is AI-generated.", "full_synthetic"),
        ("It looks real. It looks synthetic.", None),
        ("A dog on the grass.", None),
    ],
)
def test_the_class_that_a_text_claims(text, label):
    assert claimed_label(text) == label


@given(st.integers(0, 190), st.integers(0, 90))
def test_a_place_name_points_at_its_box_and_naming_every_place_does_not(x, y):
    box, size = (x, y, x + 10, y + 10), (200, 100)
    assert points_at(f"in the {place_name(box, size)}", box, size) == 1
    assert points_at("upper left, upper right, lower left, lower right, centre", box, size) <= 0.4
