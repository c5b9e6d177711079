import json
import random

import pytest

import sofake
from sofake.benchmark.predictions.table import PredictionFile
from sofake.core.errors import SofakeError
from sofake.detection.tables import FORMATS
from sofake.schema.verdicts import Verdict
from support.pictures import class_folders

CLASSES = ("real", "full_synthetic", "tampered")
TRUTH = CLASSES * 10
ALL_SCORES = "score_real,score_full_synthetic,score_tampered"


def read(tmp_path, text):
    (tmp_path / "p").write_text(text)
    predictions, notes, _ = PredictionFile(tmp_path / "p", two_class=True).read()
    return list(predictions.values()), notes


def table(columns, cells, labels=TRUTH):
    """`cells` makes the rest of a row from its label and a seeded random source."""
    rng = random.Random(0)
    return "\n".join([f"path,label,{columns}", *(f"{n},{label},{cells(label, rng)}" for n, label in enumerate(labels))])


def at_chance(label, rng):
    return rng.random()


def split_at(threshold, top=1):
    return lambda label, rng: rng.uniform(0, threshold) if label == "real" else rng.uniform(threshold, top)


def likeliest(label, rng):
    best = rng.uniform(0.35, 0.9)
    return ",".join(str(best if each == label else (1 - best) / 2) for each in CLASSES)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        *((name, at_chance) for name in ("score", "probability", "prob_fake", "score_real", "y_score", "logit")),
        ("score", lambda label, rng: rng.uniform(0.45, 0.55)),
        ("score", lambda label, rng: 0.5),
        ("score", lambda label, rng: 0 if label == "real" else rng.randint(0, 1)),
        ("score,gt", lambda label, rng: f"{rng.random()},{int(label != 'real')}"),
        ("prob_fake", lambda label, rng: rng.uniform(0.6, 1)),
        ("prob_fake", lambda label, rng: 0.9 if label == "real" else 0.1),
        (ALL_SCORES, lambda label, rng: likeliest(rng.choice(CLASSES), rng)),
        (ALL_SCORES, lambda label, rng: "0.33,0.33,0.33"),
        (ALL_SCORES, lambda label, rng: "0.9,0.05,0.05" if label == "real" else "0.1,0.8,0.1"),
        ("scores", lambda label, rng: f'"[{likeliest(rng.choice(CLASSES), rng)}]"'),
        ("answer", lambda label, rng: "<answer>REAL</answer>"),
        ("response", lambda label, rng: rng.choice(CLASSES)),
    ],
)
def test_true_labels_beside_a_detectors_output_are_refused(tmp_path, columns, cells):
    with pytest.raises(SofakeError, match=f"`label` does not follow from `{columns.split(',')[0]}`.*`prediction`"):
        read(tmp_path, table(columns, cells))


def test_one_mistake_among_good_scores_shows_the_labels_to_be_the_true_ones(tmp_path):
    text = table("score", split_at(0.5)) + "\nlast,real,0.9"
    with pytest.raises(SofakeError, match="true_label"):
        read(tmp_path, text)
    assert read(tmp_path, text.replace("label", "true_label"))[0][-1].label == "fake"
    assert read(tmp_path, text.replace("label", "prediction"))[0][-1].label == "real"


def test_true_labels_of_one_class_are_refused(tmp_path):
    with pytest.raises(SofakeError, match="does not follow"):
        read(tmp_path, table("score", at_chance, ["real"] * 30))


@pytest.mark.parametrize(
    ("columns", "cells", "has_scores"),
    [
        *(("score", split_at(threshold), True) for threshold in (0.01, 0.5, 0.9)),
        ("score", lambda label, rng: round(split_at(0.5)(label, rng), 1), True),
        ("prob_fake", split_at(0.2), True),
        ("score", split_at(3, top=9), False),
        ("score", lambda label, rng: 1 - split_at(0.5)(label, rng), False),
        ("score", lambda label, rng: rng.uniform(0.4, 1), False),
        ("score", lambda label, rng: rng.uniform(60, 100), False),
        ("score,gt", lambda label, rng: f"{rng.random()},{rng.choice(CLASSES)}", False),
        (ALL_SCORES, likeliest, True),
        ("score_real", lambda label, rng: 1 - split_at(0.8)(label, rng), True),
        ("answer", lambda label, rng: f"<answer>{label.upper()}</answer>", False),
        ("output", lambda label, rng: "out/a.png", False),
    ],
)
def test_a_detectors_own_labels_need_no_option(tmp_path, columns, cells, has_scores):
    entries, _ = read(tmp_path, table(columns, cells))
    assert tuple(entry.label for entry in entries) == TRUTH
    assert {entry.scores is not None for entry in entries} == {has_scores}


@pytest.mark.parametrize("column", ["pred", "prediction", "y_pred", "pred_label", "predicted"])
def test_a_prediction_is_scored_and_not_the_label_beside_it(tmp_path, column):
    rows = [{"id": "a", "label": "tampered", column: "real"}, {"id": "b", "label": "real"}]
    assert [entry.label for entry in read(tmp_path, json.dumps(rows))[0]] == ["real", None]


@pytest.mark.parametrize("form", FORMATS)
def test_our_own_verdicts_are_read_whatever_their_scores(tmp_path, form):
    verdicts = {"a": Verdict("full_synthetic", {"real": 0.9, "fake": 0.1}), "b": Verdict("real", {"real": 0.6})}
    lines = [FORMATS[form].line({"path": path} | verdict.to_dict()) for path, verdict in verdicts.items()]
    entries, _ = read(tmp_path, FORMATS[form].header + "".join(lines))
    assert [entry.label for entry in entries] == ["full_synthetic", "real"]


@pytest.mark.parametrize(
    "text",
    [
        "path,score\na,1e-18\nb,\nc,1",
        "path,pred\na,1.00E-18\nb,\nc,1",
        "path,score_fake\na,1e-18\nb,\nc,1",
        "path,label,score\na,real,1e-18\nb,real,\nc,tampered,1",
        '[{"id": "a", "prob_fake": 1e-18}, {"id": "b"}, {"id": "c", "prob_fake": 1}]',
    ],
)
def test_a_tiny_chance_keeps_its_value_and_a_blank_one_stays_blank(tmp_path, text):
    assert [entry.scores and entry.scores["fake"] for entry in read(tmp_path, text)[0]] == [1e-18, None, 1]


def test_a_lone_score_that_is_no_chance_is_refused(tmp_path):
    with pytest.raises(SofakeError, match="sigmoid"):
        read(tmp_path, "id,score\na,3.5")


@pytest.mark.parametrize("column", ["score", "y_score"])
def test_faultless_labels_beside_scores_that_look_like_confidences_are_refused(tmp_path, column):
    data = class_folders(tmp_path / "data", 4)
    rng = random.Random(0)
    rows = [f"{file.relative_to(data)},{file.parent.name}" for label in CLASSES for file in (data / label).iterdir()]

    def accuracy(rows, header="label", score=lambda row: rng.uniform(0.5, 1)):
        lines = [f"path,{header},{column}", *(f"{row},{score(row)}" for row in rows)]
        (tmp_path / "p.csv").write_text("\n".join(lines))
        return sofake.score(tmp_path / "p.csv", data, out=tmp_path)["scores"]["accuracy"]

    with pytest.raises(SofakeError, match=f"`label` is right on every row, though `{column}`.*`prediction`"):
        accuracy(rows)
    assert accuracy(rows, header="prediction") == 1
    assert accuracy(rows, score=lambda row: 0.6 if row.endswith("real") else 0.9) == 1
    assert accuracy([rows[0].replace(",real", ",tampered"), *rows[1:]]) == pytest.approx(11 / 12)
