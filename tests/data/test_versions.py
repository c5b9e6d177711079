"""Opening a dataset skims its pictures, and still notices what has changed."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from sofake.data import versions
from sofake.data.columns import ReadOptions
from sofake.data.opening import open_dataset
from sofake.data.readers import overview
from sofake.data.readers.dispatch import open_source
from sofake.data.versions import quick_digest
from sofake.imaging.images import encode
from support.pictures import class_folders


def noise(format, dot=0, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    pixels[220:228, 220:228] = dot
    return encode(Image.fromarray(pixels), format, **options)


def write_parquet(path, labels):
    images = [noise("JPEG", dot) for dot in range(len(labels))]
    pq.write_table(pa.table({"image": images, "label": labels}), path)
    return path


@pytest.mark.parametrize("kind", ["parquet", "jpeg", "png", "webp"])
def test_opening_a_dataset_reads_a_small_part_of_its_pictures(tmp_path, monkeypatch, kind):
    (tmp_path / "real").mkdir()
    if kind == "parquet":
        file = write_parquet(tmp_path / "test.parquet", ["real"] * 8)
    else:
        (file := tmp_path / f"real/a.{kind}").write_bytes(noise(kind.upper()))
    read = []

    class Counted(io.FileIO):
        def read(self, size=-1):
            read.append(len(data := super().read(size)))
            return data

    class CountedPath(type(Path())):
        def open(self, mode):
            return Counted(self)

    monkeypatch.setattr(versions, "quick_digest", lambda path: quick_digest(CountedPath(path)))
    open_source(tmp_path)
    assert 0 < sum(read) < file.stat().st_size / 5


def test_two_labels_that_change_places_are_noticed_though_the_footer_is_the_same(tmp_path):
    labels = ["real", "tampered"] * 4
    first = write_parquet(tmp_path / "first", labels)
    second = write_parquet(tmp_path / "second", [*labels[:6], "tampered", "real"])
    assert pq.read_metadata(first).equals(pq.read_metadata(second))
    assert quick_digest(first) != quick_digest(second)


@pytest.mark.parametrize(
    ("format", "options"), [("JPEG", {}), ("PNG", {}), ("PNG", {"compress_level": 0}), ("BMP", {}), ("TIFF", {})]
)
def test_a_small_edit_in_the_middle_of_a_picture_is_noticed(tmp_path, format, options):
    def version(dot):
        (tmp_path / "a").write_bytes(noise(format, dot, **options))
        return quick_digest(tmp_path / "a")

    assert version(0) == version(0) != version(255)


def test_a_damaged_parquet_file_has_a_hash(tmp_path):
    (tmp_path / "a").write_bytes(b"PAR1 cut")
    (tmp_path / "b").write_bytes(b"PAR1 off")
    assert quick_digest(tmp_path / "a") != quick_digest(tmp_path / "b")


def test_opening_a_large_folder_looks_at_a_sample_of_its_masks(tmp_path, monkeypatch):
    seen, place = [], overview.place_annotations
    monkeypatch.setattr(overview, "place_annotations", lambda row, said: seen.append(row) or place(row, said))
    monkeypatch.setattr(overview, "_MOST_CHECKED_FILES", 2)
    open_dataset(class_folders(tmp_path / "data", 6), ReadOptions())
    assert len(seen) == 2
