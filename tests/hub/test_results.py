"""Which results reach a model's card and the pushed leaderboard."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from sofake.hub import results as published_results
from sofake.hub.repositories import complete_model

STORED = Path(__file__).parents[1] / "formats" / "v1-extended"


@pytest.fixture
def publish(hub, cli, tmp_path, monkeypatch):
    """Pushes a head that has these results, and returns the files of the model and of the leaderboard."""
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    monkeypatch.setattr(published_results, "METRIC_VERSION", 2)
    model = shutil.copytree(STORED / "sofake-evidence", tmp_path / "sofake-evidence")

    def run(*results):
        for number, values in enumerate(results):
            (tmp_path / f"runs/results/{number}").mkdir(parents=True)
            (tmp_path / f"runs/results/{number}/result.json").write_text(json.dumps(values))
        (model / "scores.json").write_text(json.dumps(results))
        complete_model(model)
        cli("push", "ns", "--only", "evidence,leaderboard")
        return hub.repos["model", "ns/sofake-evidence"].files, hub.repos["space", "ns/sofake-leaderboard"].files

    return run


def result(split, name="sofake-evidence", **changes):
    values = json.loads(gzip.decompress((STORED / "results/head.json.gz").read_bytes()))
    values["dataset"] |= {"split": split, "hash": split}
    values["model"]["name"] = name
    return values | changes


@pytest.mark.parametrize(
    "on_training_rows",
    [
        result("train"),
        result("train", name="a-panel"),
        result("copied", metric_version=2, training_overlap=[{"model": "sofake-evidence", "rows": 3}]),
    ],
    ids=["first release", "first release, a panel", "found by their hashes"],
)
def test_a_result_on_training_rows_is_not_published(publish, on_training_rows, tmp_path):
    model, board = publish(result("test"), on_training_rows)
    for card in (model["README.md"], board["README.md"], (tmp_path / "sofake-evidence/README.md").read_bytes()):
        assert b"set / test" in card
        assert f"set / {on_training_rows['dataset']['split']}".encode() not in card
    assert [entry["dataset"]["split"] for entry in json.loads(model["scores.json"])] == ["test"]
    assert sum(name.endswith(".csv") for name in board) == 1


def test_metric_versions_are_ranked_apart_and_a_new_score_takes_the_place_of_the_old(publish):
    model, board = publish(result("test", metric_version=2), result("test"), result("test", name="rival"))
    tables = [data.decode().splitlines()[1:] for name, data in board.items() if name.endswith(".csv")]
    assert sorted([row.split(",")[1] for row in table] for table in tables) == [["rival"], ["sofake-evidence"]]
    assert all(board[page].count(b"Scored under metric version 1.") == 1 for page in ("README.md", "index.html"))
    assert b"Scored under metric version 1." in model["README.md"]


def test_a_category_that_sounds_like_a_credential_keeps_its_scores(publish):
    scores = {"rows": 4, "scores": {"accuracy": 0.5}, "intervals": {}}
    slices = {"category": dict.fromkeys(["car key", "mountain pass", "/home/ann/cats"], scores)}
    model, _ = publish(result("test", slices=slices))
    [published] = json.loads(model["scores.json"])
    assert published["slices"] == {"category": dict.fromkeys(["car key", "mountain pass", "cats"], scores)}
