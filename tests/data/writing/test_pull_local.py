import datasets
import numpy as np
import pytest
from PIL import Image

import sofake
from sofake.data.columns import ReadOptions
from sofake.data.readers.dispatch import open_source
from sofake.data.source import read_samples, read_summaries
from sofake.imaging.images import open_image, opened
from sofake.imaging.masks import read_mask
from support.pictures import block, cheap_recipe, class_folders, photo, photo_folder
from support.published import pictures, repository
from support.workspaces import rows_of


def test_class_folders_with_and_without_splits(cli, tmp_path):
    class_folders(tmp_path / "data/train")
    class_folders(tmp_path / "data/val", 2, first=50)
    assert "--config" in cli("pull", "data", expect=2)
    splits = cli("pull", "data", "--config", "set", "--json")["splits"]
    assert {name: split["rows"] for name, split in splits.items()} == {"train": 12, "validation": 6}
    assert list(cli("pull", "data/val", "--config", "ood", "--json")["splits"]) == ["test"]
    assert [row.bbox for row in rows_of(tmp_path, "ood") if row.label == "tampered"] == [(16, 8, 64, 48)] * 2
    assert len(rows_of(tmp_path, "set")) == 18


def test_a_manifest_with_every_kind_of_mask_fault(cli, tmp_path):
    photo(0).save(tmp_path / "é.jpg")
    for name, mask in {"small": block()[::2, ::2], "square": np.ones((9, 9), bool), "empty": block() & False}.items():
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
    lines = [f"é.jpg; Tampered ;{name}.png" for name in ("small", "square", "empty")]
    (tmp_path / "list.csv").write_text(
        "\r\n".join(["My files", "Path;Label;Mask", *lines, "gone.jpg;REAL;"]), encoding="utf-16"
    )
    result = cli("pull", "list.csv", "--config", "ood", "--json", expect=1)
    assert (result["failed"], sorted(result["notes"].values())) == ({"unreadable": 1}, [1, 1, 1])
    assert [row.bbox for row in rows_of(tmp_path, "ood")] == [(16, 8, 64, 48), None, None]
    assert rows_of(tmp_path, "ood")[0].provenance["file"] == "é.jpg"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path,label\n7,a.jpg,real\n7,b.jpg,real\n", "repeats 1 id: 7"),
        ("path,label\na.jpg,1\n", "--label-map"),
        ("path,label\na.jpg,fake\n", "--label-map"),
        ("path,label\na.jpg,tamperd\n", "Did you mean 'tampered'"),
        ("path,kind\na.jpg,real\n", "--columns label=NAME"),
    ],
)
def test_a_doubtful_manifest_is_refused(cli, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    assert message in cli("pull", "list.csv", "--config", "ood", expect=2)


def test_a_turned_image_is_stored_upright(cli, tmp_path):
    root, exif = class_folders(tmp_path / "data", 1), Image.Exif()
    exif[0x0112] = 6
    photo(1).transpose(Image.Transpose.ROTATE_90).save(root / "tampered/200.png", exif=exif)
    cli("pull", root, "--config", "ood")
    row = next(row for row in rows_of(tmp_path, "ood") if row.label == "tampered")
    with opened(row.image) as stored:
        assert np.array_equal(stored, photo(1))
    assert row.bbox == (16, 8, 64, 48)


def test_normalize_levels_the_files_and_moves_the_masks(cli, tmp_path):
    cli("pull", class_folders(tmp_path / "data"), "--config", "ood", "--normalize", "--explain")
    for row in rows_of(tmp_path, "ood"):
        image = np.asarray(open_image(row.image)).astype(int)
        assert (row.image[:2], image.shape) == (b"\xff\xd8", (512, 512, 3))
        if row.mask:
            assert np.abs(image[read_mask(row.mask)] - (255, 0, 0)).mean() < 8
            assert "upper left" in row.explanation
    assert "filled in by sofake" in (tmp_path / "sofake/README.md").read_text()


def test_a_config_is_replaced_only_on_request_and_is_then_loaded_anew(cli, tmp_path):
    def count(config):
        return sum(datasets.load_dataset("sofake", config, cache_dir=tmp_path / "cache").num_rows.values())

    sofake.build(cheap_recipe(photo_folder(tmp_path / "photos", 8), editors=[]), out=tmp_path, audit=False)
    cli("pull", class_folders(tmp_path / "data"), "--config", "ood")
    assert (count("set"), count("ood")) == (8, 12)
    assert "--replace" in cli("pull", "data", "--config", "set", expect=2)
    cli("pull", "data", "--config", "set", "--per-class", "2", "--replace")
    assert (count("set"), count("ood")) == (6, 12)


@pytest.mark.parametrize("column", ["file_name", "filename", "file", "image"])
def test_a_manifests_paths_are_relative_to_it_and_none_of_this_machine_is_kept(cli, tmp_path, column):
    folder = photo_folder(tmp_path / "data", 1)
    photo_folder(tmp_path, 1).joinpath("0.jpg").write_bytes(b"another file of the same name")
    (folder / "metadata.csv").write_text(
        f"id,{column},label,mask,bbox\n{folder}/0.jpg,0.jpg,tampered,gone.png,60 40 100 90\n"
    )
    assert "masks were unreadable" in cli("pull", "data/metadata.csv", "--config", "ood")
    assert {key: rows_of(tmp_path, "ood")[0].provenance[key] for key in ("file", "upstream_id")} == {
        "file": "0.jpg",
        "upstream_id": "0.jpg",
    }
    cli("pull", "data/metadata.csv", "--config", "levelled", "--normalize")
    x1, y1, x2, y2 = rows_of(tmp_path, "levelled")[0].bbox
    assert (x2 - x1) / (y2 - y1) == pytest.approx(0.8, abs=0.02)


def test_a_mask_in_a_subfolder_serves_that_subfolder_alone(cli, tmp_path):
    for generator in ("flux", "sd"):
        photo_folder(tmp_path / "data/tampered" / generator, 1)
    (tmp_path / "data/masks/sd").mkdir(parents=True)
    Image.fromarray(block()).save(tmp_path / "data/masks/sd/0_mask.png")
    cli("pull", "data", "--config", "ood")
    assert [(row.generator, row.mask is None) for row in rows_of(tmp_path, "ood")] == [("flux", True), ("sd", False)]


def test_no_folder_is_passed_over_or_read_back(cli, tmp_path):
    for split in ("test", "extra"):
        photo_folder(tmp_path / "data" / split / "real", 1)
    assert "'extra' beside its splits" in cli("pull", "data", "--config", "ood", expect=2)
    assert "inside" in cli("pull", "data/test", "--config", "ood", "--out", "data/test/out", expect=2)


def test_configs_declared_by_data_dir_stay_apart(cli, tmp_path):
    for name, count in (("a", 3), ("b", 6)):
        (tmp_path / "copy" / name).mkdir(parents=True)
        (tmp_path / "copy" / name / "test.parquet").write_bytes(
            repository("set", pictures(count), files=1).files["data/validation-00000-of-00001.parquet"]
        )
    (tmp_path / "copy/README.md").write_text(
        "---\nconfigs:\n- {config_name: a, data_dir: a}\n- {config_name: b, data_dir: b}\n---\n"
    )
    assert cli("pull", "copy", "--source-config", "b", "--config", "ood", "--json")["splits"]["test"]["rows"] == 6


def test_two_class_data_is_read_only_where_the_caller_allows_it(tmp_path):
    photo_folder(tmp_path / "real", 1)
    photo_folder(tmp_path / "Fake/flux", 2)
    with pytest.raises(sofake.SofakeError, match="--label-map"):
        open_source(tmp_path)
    [part] = open_source(tmp_path, read_options=ReadOptions(allow_fake=True)).parts()
    wanted = [("fake", "flux"), ("fake", "flux"), ("real", None)]
    assert [(row.label, row.generator) for row in read_samples(part)] == wanted
    assert [(row.label, row.generator) for row in read_summaries(part)] == wanted


def test_a_replacement_that_is_stopped_before_its_card_is_never_loaded_in_part(tmp_path, monkeypatch):
    def pull(**options):
        sofake.pull(tmp_path / "data", out=tmp_path / "out", config="set", audit=False, **options)

    def loaded():
        return datasets.load_dataset(str(tmp_path / "out/sofake"), "set", cache_dir=tmp_path / "cache").num_rows

    def stop(*arguments):
        raise KeyboardInterrupt

    class_folders(tmp_path / "data/train", 1)
    pull()
    class_folders(tmp_path / "data/val", 1, first=50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sofake.jobs.datasets.dataset_card", stop)
        pull(replace=True)
    with pytest.raises(ValueError, match="'set' not found"):
        loaded()
    pull()
    assert loaded() == {"train": 3, "validation": 3}
