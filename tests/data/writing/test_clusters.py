from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.data.writing.edit_names import EditNames
from support.pictures import photo, photo_folder
from support.published import pictures, publish
from support.workspaces import rows_of

HALVES = {"train": 0.5, "validation": 0.5}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def retouched(seed):
    return photo(seed).resize((320, 256)).point(lambda value: value * 0.9)


def pull(tmp_path, folder="data", **options):
    return sofake.pull(tmp_path / folder, out=tmp_path / "out", config="set", **options)


def places(tmp_path, result):
    """The splits and groups in which each photograph stands, by the number in its files' names."""
    found = defaultdict(set)
    for split in result["splits"]:
        for row in rows_of(tmp_path / "out", split=split):
            number = int("".join(filter(str.isdigit, Path(row.provenance["file"]).stem)))
            found[number % 100].add((split, row.group))
    return found


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        pytest.param("tampered/p{}.png", lambda seed: photo(seed + 50), id="paired only by name"),
        pytest.param("tampered/x1{:02}.png", retouched, id="paired only by looks"),
        pytest.param("real/x1{:02}.jpg", retouched, id="a copy of the same class"),
    ],
)
def test_a_photograph_and_its_edit_share_a_split_and_a_group(tmp_path, name, edit):
    for seed in range(10):
        save(photo(seed), tmp_path / f"data/real/p{seed}.png")
        save(edit(seed), tmp_path / "data" / name.format(seed))
    result = pull(tmp_path, splits=HALVES)
    found = places(tmp_path, result)
    assert [len(each) for each in found.values()] == [1] * 10
    assert len(set.union(*found.values())) == 10
    assert [split["rows"] for split in result["splits"].values()] == [10, 10]
    assert (result["audit"]["rows"], result["audit"]["counts"]["duplicates_across_splits"]) == (20, 0)


@pytest.mark.parametrize("normalize", [False, True])
def test_added_edits_and_copies_follow_the_stored_photograph(tmp_path, normalize):
    for seed in range(8):
        save(photo(seed), tmp_path / f"data/real/p{seed}.png")
        save(photo(seed + 50), tmp_path / f"more/tampered/p{seed}_edit.png")
        save(retouched(seed), tmp_path / f"more/real/x1{seed:02}.jpg")
    pull(tmp_path, splits=HALVES, normalize=normalize, audit=False)
    result = pull(tmp_path, "more", add=True, audit=False)
    assert [len(each) for each in places(tmp_path, result).values()] == [1] * 8
    assert [split["rows"] for split in result["splits"].values()] == [12, 12]
    assert "audit" not in result


def test_an_added_row_that_would_leak_in_either_split_is_dropped(tmp_path):
    save(photo(0), tmp_path / "data/train/real/a.png")
    save(retouched(0), tmp_path / "data/test/real/b.png")
    save(photo(0), tmp_path / "more/real/c.jpg")
    save(photo(1), tmp_path / "more/real/d.jpg")
    assert pull(tmp_path)["audit"]["counts"]["duplicates_across_splits"] == 1
    result = pull(tmp_path, "more", add=True)
    assert (result["drops"], result["audit"]["rows"]) == ({"near_duplicate": 1}, 3)


def test_near_copies_join_stated_groups_without_renaming_them(tmp_path):
    photo_folder(tmp_path / "data", 6)
    for seed in range(6):
        save(retouched(seed), tmp_path / f"data/1{seed:02}.jpg")
    names = [path.name for path in sorted((tmp_path / "data").iterdir())]
    (tmp_path / "data/list.csv").write_text("path,label,group\n" + "".join(f"{n},real,g{n}\n" for n in names))
    for found in places(tmp_path, pull(tmp_path, "data/list.csv", splits=HALVES)).values():
        splits, groups = zip(*found, strict=True)
        assert (len(set(splits)), len(set(groups))) == (1, 2)


def test_flat_images_are_no_copies_of_each_other(tmp_path):
    for tone in range(10):
        save(Image.fromarray(np.full((64, 64), 20 * tone, np.uint8)), tmp_path / f"data/real/{tone}.png")
    result = pull(tmp_path, splits=HALVES)
    assert [split["rows"] for split in result["splits"].values()] == [5, 5]
    assert result["audit"]["counts"]["duplicates_across_splits"] == 0


def test_dividing_a_hub_source_fetches_its_images_once(hub, tmp_path):
    publish(hub, "ood", pictures(600), files=2, group_rows=30)
    sofake.pull("ood", out=tmp_path / "whole", audit=False)
    once = hub.sent
    result = sofake.pull("ood", out=tmp_path, splits=HALVES)
    assert sum(split["rows"] for split in result["splits"].values()) == 600
    assert hub.sent - once < 1.3 * once


@pytest.mark.parametrize(
    ("originals", "edit", "paired"),
    [
        (["real/p1.jpg", "real/p10.jpg"], "tampered/P1.png", [0]),
        (["real/p1.jpg", "real/p10.jpg"], "tampered/sd/p10_inpainted_2.png", [1]),
        (["real/real_7.jpg", "real/real_8.jpg"], "tampered/fake_8.png", [1]),
        (["a/real/1.jpg", "b/real/1.jpg"], "b/tampered/1.jpg", [1]),
        (["Au/Au_ani_00018.jpg", "Au/Au_sec_00096.jpg"], "Tp/Tp_D_CRN_S_N_ani00018_sec00096_00138.tif", [0]),
        ([f"{n}/image.jpg" for n in range(9)], "3/after.jpg", [3]),
        ([f"real/{n}/image.jpg" for n in range(9)], "tampered/image.jpg", []),
        (["real/p1.jpg", "real/p2.jpg"], "tampered/p3.jpg", []),
    ],
)
def test_an_edit_is_paired_by_its_name(originals, edit, paired):
    names = EditNames()
    for number, name in enumerate(originals):
        names.add_original(number, name)
    names.add_edit(99, edit, None)
    assert [original for _, original in names.pairs()] == paired
