from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sofake
from sofake.data.writing.splits import split_sizes
from support.pictures import class_folders, photo_folder
from support.workspaces import rows_of


@pytest.fixture
def manifest(tmp_path):
    """Ten groups of two rows for each of two classes, and four test rows."""
    photo_folder(tmp_path, 44)
    rows = [
        f"{n}.jpg,{'real' if n % 4 < 2 else 'generated'},g{n // 2},{'test' if n >= 40 else 'train'}" for n in range(44)
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group,split", *rows]))
    return tmp_path / "list.csv"


def test_train_is_divided_by_group_and_class_and_test_stays(cli, manifest, tmp_path):
    result = cli("pull", manifest, "--config", "set", "--splits", "train=0.8,validation=0.2", "--json")
    assert {name: split["labels"] for name, split in result["splits"].items()} == {
        "train": {"real": 16, "full_synthetic": 16},
        "validation": {"real": 4, "full_synthetic": 4},
        "test": {"real": 2, "full_synthetic": 2},
    }
    held_out = Counter(row.group for row in rows_of(tmp_path, split="validation"))
    assert set(held_out.values()) == {2}
    assert sofake.pull(manifest, config="set", splits={"train": 0.8, "validation": 0.2}) == result
    sofake.pull(manifest, config="set", splits={"train": 0.8, "validation": 0.2}, seed=1, replace=True)
    assert Counter(row.group for row in rows_of(tmp_path, split="validation")) != held_out


def test_a_sample_of_rows_without_groups_is_divided(tmp_path):
    folders = class_folders(tmp_path / "data", 5)
    result = sofake.pull(folders, out=tmp_path, config="set", per_class=4, splits={"train": 3, "test": 1})
    assert {name: split["rows"] for name, split in result["splits"].items()} == {"train": 9, "test": 3}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--splits", "train=1,test=1"], "Name the one to divide with --split"),
        (["--splits", "train=1,validation=1", "--split", "test"], "too few to give 'validation' any"),
        (["--splits", "train=1,valdation=1"], "Did you mean 'validation'"),
        (["--splits", "train=1,validation=0"], "greater than 0"),
    ],
)
def test_splits_that_cannot_be_made_are_refused(cli, manifest, flags, message):
    assert message in cli("pull", manifest, "--config", "set", *flags, expect=2)


def test_a_class_that_is_short_or_missing_is_named(manifest, tmp_path, caplog):
    sofake.pull(manifest, out=tmp_path, config="set", split="test", per_class=3)
    assert "has 2 real rows and 2 full_synthetic rows and no tampered rows" in caplog.text


@given(st.integers(0, 500), st.dictionaries(st.sampled_from("abc"), st.floats(0.01, 9), min_size=1))
def test_every_group_is_dealt_and_no_split_is_left_empty(groups, shares):
    sizes = split_sizes(groups, shares)
    assert sum(sizes.values()) == groups
    assert min(sizes.values()) >= (groups >= len(shares))
