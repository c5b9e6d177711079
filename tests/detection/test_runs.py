"""`detect` over many files: resuming, and what is in memory."""

import csv
import itertools
import json
import os
import signal
import weakref

import pytest

import sofake
from sofake.detection import batches
from sofake.detection.inputs import Input
from support import detectors
from support.commands import call
from support.pictures import class_folders, photo, photo_folder

RIGHT = "support.detectors:by_marks"


def stop_after(count, *arguments, **options):
    rows = sofake.detect(*arguments, **options)
    taken = list(itertools.islice(rows, count))
    rows.close()
    detectors.seen.clear()
    return taken


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_stopped_run_goes_on_and_ends_as_an_unbroken_one(tmp_path, format):
    data = class_folders(tmp_path / "data") / "tampered"
    whole = list(sofake.detect(data, model=RIGHT, out=tmp_path / "whole", format=format))
    stop_after(3, data, model=RIGHT, out=tmp_path / "out", format=format)
    assert not (tmp_path / f"out/verdicts.{format}").exists()
    assert list(sofake.detect(data, model=RIGHT, out=tmp_path / "out", format=format)) == whole
    assert len(detectors.seen) == 1
    written = [
        {file.relative_to(out): file.read_bytes() for file in out.rglob("*") if file.is_file()}
        for out in (tmp_path / "whole", tmp_path / "out")
    ]
    assert written[0] == written[1]


def test_only_verdicts_that_still_hold_are_used_again(tmp_path):
    folder = photo_folder(tmp_path / "in", 5)
    stop_after(4, folder, model=RIGHT, out=tmp_path / "out")
    photo(9).save(folder / "1.jpg")
    photo(8).save(folder / "0b.jpg")
    os.utime(folder / "2.jpg", (5, 5))  # only its content counts
    stop_after(5, folder, model="support.detectors:hostile", out=tmp_path / "out")
    rows = list(sofake.detect(folder, model=RIGHT, out=tmp_path / "out"))
    assert ([row["label"] for row in rows], len(detectors.seen)) == (["real"] * 6, 3)


def test_a_failure_is_tried_again_and_a_damaged_journal_is_begun_again(tmp_path):
    data = class_folders(tmp_path / "data", 2)
    folders, options = [data / "tampered", data / "real"], {"model": "support.detectors:fails_on_red", "out": tmp_path}
    stop_after(3, folders, **options)
    assert len(list(sofake.detect(folders, **options))) == len(detectors.seen) + 1
    stop_after(3, folders, **options, replace=True)
    (tmp_path / ".unfinished/journal.sqlite").write_bytes(b"junk" * 1000)
    assert len(list(sofake.detect(folders, **options, replace=True))) == len(detectors.seen)


def files_in(out):
    return {file.relative_to(out).as_posix(): file.read_bytes() for file in out.rglob("*") if file.is_file()}


@pytest.mark.parametrize("report", [None, "review.html"])
@pytest.mark.parametrize("folder", ["masks", "overlays"])
def test_an_emptied_picture_is_made_again_on_resuming(tmp_path, folder, report):
    data, out = class_folders(tmp_path / "data") / "tampered", tmp_path / "out"
    whole = list(sofake.detect(data, model=RIGHT, out=tmp_path / "whole"))
    stop_after(3, data, model=RIGHT, out=out)
    min((out / folder).iterdir()).write_bytes(b"")
    assert list(sofake.detect(data, model=RIGHT, out=out, report=report and tmp_path / report)) == whole
    assert (files_in(out), len(detectors.seen)) == (files_in(tmp_path / "whole"), 2)


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_only_this_runs_pictures_and_the_users_own_files_stay(tmp_path, format, stopped):
    data, out = class_folders(tmp_path / "data") / "tampered", tmp_path / "out"
    options = {"model": RIGHT, "format": format, "replace": True}
    stop_after(3 if stopped else None, data, out=out, **options)
    changed, removed, *_ = sorted(data.iterdir())
    photo(0).save(changed)
    removed.unlink()
    own = dict.fromkeys(("masks/mine-0123abcd.png", "overlays/mine-0123abcd.jpg", "notes.txt"), b"mine")
    for name, content in own.items():
        (out / name).write_bytes(content)
    for place in (out, tmp_path / "fresh"):
        list(sofake.detect(data, out=place, **options))
    assert files_in(out) == files_in(tmp_path / "fresh") | own


def test_an_edited_table_deletes_no_other_file_and_another_formats_pictures_stay(tmp_path):
    data, out = class_folders(tmp_path / "data", 1), tmp_path / "out"
    list(sofake.detect(data / "tampered", model=RIGHT, out=out, format="csv"))
    (out / "verdicts.jsonl").write_text('junk\n{"mask": "masks/../../data/real/0.png"}\n')
    before = files_in(out)
    list(sofake.detect(data / "tampered", model=RIGHT, out=out, replace=True))
    list(sofake.detect(data / "real", model=RIGHT, out=out, replace=True))
    assert (files_in(out).keys(), (data / "real/0.png").exists()) == (before.keys(), True)


def test_a_very_long_cell_costs_no_picture(tmp_path, monkeypatch, request):
    def judge(image, by_marks=detectors.by_marks):
        return by_marks(image) | {"explanation": "word " * 30_000}

    earlier_limit = csv.field_size_limit(128 << 10)  # Python's default, which reading a manifest raises
    request.addfinalizer(lambda: csv.field_size_limit(earlier_limit))
    monkeypatch.setattr(detectors, "by_marks", judge)
    data, out = class_folders(tmp_path / "data", 2) / "tampered", tmp_path / "out"
    rows = list(sofake.detect(data, model=RIGHT, out=out, format="csv"))
    assert [(out / row["mask"]).exists() for row in rows] == [True, True]


@pytest.mark.parametrize("keeps", [{}, {"out": "out"}, {"out": "out", "report": "review.html"}])
@pytest.mark.parametrize("disturb", [os.unlink, lambda path: photo(0).save(path)])
def test_an_image_that_goes_or_changes_while_it_is_judged_is_that_rows_error(tmp_path, monkeypatch, disturb, keeps):
    first, second = sorted((class_folders(tmp_path / "data", 2) / "tampered").iterdir())

    def judge(image, by_marks=detectors.by_marks):
        if not detectors.seen:
            disturb(first)
        return by_marks(image)

    detectors.seen.clear()
    monkeypatch.setattr(detectors, "by_marks", judge)
    monkeypatch.chdir(tmp_path)
    gone, other = sofake.detect([first, second], model=RIGHT, **keeps)
    assert (gone["path"], gone["label"], gone["mask"]) == (str(first), None, None)
    assert ("while it was judged" in gone["error"], other["label"]) == (True, "tampered")


def test_a_killed_run_goes_on(tmp_path):
    photo_folder(tmp_path / "in", 6)
    (tmp_path / "dies.py").write_text(
        "import os, pathlib\n"
        "def judge(image):\n"
        "    with open('calls', 'a') as calls:\n"
        "        calls.write('x')\n"
        "    if pathlib.Path('calls').read_text() == 'xxxx':\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return 'real'\n"
    )
    command = ("sofake", "detect", "in", "--model", "dies:judge", "--out", "out")
    call(*command, cwd=tmp_path, expect=-signal.SIGKILL)
    call(*command, cwd=tmp_path)
    paths = [json.loads(line)["path"] for line in (tmp_path / "out/verdicts.jsonl").read_text().splitlines()]
    assert (paths, (tmp_path / "calls").read_text()) == ([f"in/{n}.jpg" for n in range(6)], "x" * 7)


@pytest.mark.parametrize("readers", [0, 2])
def test_the_pixels_in_memory_are_bounded(monkeypatch, readers):
    monkeypatch.setattr(batches, "PIXELS_IN_FLIGHT", 100_000)
    sizes = [(100, 100)] * 30 + [(400, 400)] * 3 + [(200, 200)] * 5
    decoded, batch_sizes = weakref.WeakSet(), []

    def judge(batch):
        held = [entry.size[0] * entry.size[1] for entry in decoded]
        assert sum(held) <= 100_000 or len(held) == 1
        batch_sizes.append(len(batch))
        yield from (entry.size for entry in batch if isinstance(entry, Input))

    images = (photo(0, size) for size in sizes)
    assert list(batches.map_batches(judge, images, decoded.add, 16, readers)) == sizes
    assert max(batch_sizes) == 5


def test_a_name_that_the_terminal_cannot_hold_is_escaped(tmp_path):
    photo(0).save(tmp_path / "é.png")
    done = call("sofake", "detect", ".", "--model", "provenance", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert done.stdout.startswith(r"Inconclusive: \xe9.png")
