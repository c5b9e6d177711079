import csv
import hashlib
import json
import threading

import pytest
from PIL import Image

import sofake
from sofake.cli.main import main
from sofake.core.errors import SofakeError
from sofake.data.links import download
from sofake.data.readers.dispatch import open_source
from sofake.data.source import read_samples
from sofake.imaging.masks import mask_iou, read_mask
from sofake.schema.labels import LABELS
from support.pictures import block, photo
from support.servers.files import FileServer


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(download, "_LONGEST_WAIT", 0)


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    (folder / "my pictures").mkdir(parents=True)
    for seed in range(30):
        photo(seed).save(folder / "my pictures" / f"{seed}.png")
    with FileServer(folder) as server:
        yield server


def listed(site, count=6, base=None):
    return [
        {
            "url": f"{base or site.url}/my%20pictures/{seed}.png",
            "sha256": hashlib.sha256((site.folder / "my pictures" / f"{seed}.png").read_bytes()).hexdigest(),
            "label": LABELS[seed % 2],
        }
        for seed in range(count)
    ]


def written(tmp_path, rows):
    with (tmp_path / "links.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)
    return tmp_path / "links.csv"


def pull(tmp_path, rows, **options):
    options = {"out": tmp_path / "out", "config": "mine", "download": True, "audit": False} | options
    return sofake.pull(written(tmp_path, rows), **options)


def stored(tmp_path):
    return [row for part in open_source(tmp_path / "out" / "sofake").parts() for row in read_samples(part)]


def test_linked_rows_are_stored_with_their_link_and_hash(tmp_path, site):
    rows = listed(site)
    pull(tmp_path, [{"url": row["url"], "label": row["label"]} for row in rows])
    for row, sample in zip(rows, stored(tmp_path), strict=True):
        assert (sample.provenance["url"], sample.provenance["sha256"], sample.label) == tuple(row.values())
        assert hashlib.sha256(sample.image).hexdigest() == row["sha256"]


def test_no_link_is_followed_unasked(tmp_path, site, monkeypatch):
    monkeypatch.setenv("SOFAKE_MIRROR", site.url)
    with pytest.raises(SofakeError, match="pull --download"):
        pull(tmp_path, listed(site), download=False)
    with pytest.raises(SofakeError, match="pull --download"):
        sofake.audit(tmp_path / "links.csv", out=tmp_path / "out")
    link = listed(site)[1]["url"]
    local = {"path": "site/my pictures/0.png", "label": "tampered"}
    record = pull(
        tmp_path, [local | {"mask": link}, local | {"original": link}, local | {"path": link}], download=False
    )
    assert (record["splits"]["test"]["rows"], record["failed"]) == (2, {"unreadable": 1})
    assert not site.requests


def test_each_bad_link_is_counted_under_its_cause(tmp_path, site, capsys):
    rows = listed(site, 8)
    (site.folder / "my pictures" / "0.png").unlink()
    photo(99).save(site.folder / "my pictures" / "1.png")
    (site.folder / "my pictures" / "2.png").write_text("<!doctype html><h1>Log in</h1>")
    rows[3]["url"] = (site.folder / "my pictures" / "3.png").as_uri()
    rows[4]["url"] = "http://[not an address"
    command = ["pull", str(written(tmp_path, rows)), "--download", "--config", "mine", "--out", str(tmp_path / "out")]
    assert main([*command, "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["failed"] == {"dead_link": 3, "changed_file": 1, "not_an_image": 1}
    assert f"{rows[2]['url']}: it gives a web page" in printed.err
    assert [row.provenance["url"] for row in stored(tmp_path)] == [row["url"] for row in rows[5:]]


def test_links_are_fetched_at_the_same_time(tmp_path, site):
    together = threading.Barrier(4, timeout=20)
    site.trouble = lambda request: together.wait()
    assert pull(tmp_path, listed(site, 4))["splits"]["test"]["rows"] == 4


def test_a_cut_transfer_is_tried_again_and_a_redirect_is_followed(tmp_path, site):
    troubles = ["drop", (302, {}, {"Location": "/my%20pictures/0.png"})]
    site.trouble = lambda request: troubles.pop(0) if troubles else None
    assert not pull(tmp_path, listed(site, 1))["failed"]


def test_an_outage_stops_the_pull_and_the_next_fetches_only_the_rest(tmp_path, site):
    rows = listed(site, 30)
    first = [row["url"].removeprefix(site.url) for row in rows[:4]]
    site.trouble = lambda request: None if request.path in first else (503, {})
    with pytest.raises(SofakeError, match=r"127\.0\.0\.1 is not answering"):
        pull(tmp_path, rows)
    site.trouble, site.requests = (lambda request: None), []
    assert pull(tmp_path, rows)["splits"]["test"]["rows"] == 30
    assert len(site.requests) == 26


def test_a_link_that_failed_is_tried_again_by_the_same_command(tmp_path, site):
    rows = listed(site)
    site.trouble = lambda request: (503, {}) if request.path.endswith("/2.png") else None
    assert pull(tmp_path, rows)["failed"] == pull(tmp_path, rows)["failed"] == {"dead_link": 1}
    site.trouble, site.requests = (lambda request: None), []
    record = pull(tmp_path, rows)
    assert (record["failed"], record["splits"]["test"]["rows"], len(site.requests)) == ({}, 6, 1)


def test_a_kept_file_that_was_damaged_is_fetched_again(tmp_path, site):
    first = pull(tmp_path, listed(site))
    next((tmp_path / "out" / "runs" / "downloads").glob("*/*")).write_bytes(b"damaged")
    site.requests = []
    assert pull(tmp_path, listed(site), replace=True)["content_hash"] == first["content_hash"]
    assert len(site.requests) == 1


def test_a_file_over_the_limit_is_given_up(tmp_path, site, monkeypatch):
    photo(0, (600, 600)).save(site.folder / "my pictures" / "0.png")
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 200_000)
    assert pull(tmp_path, listed(site))["failed"] == {"unreadable": 1}


def test_a_sample_fetches_only_its_rows_and_is_spread_over_the_collections(tmp_path, site):
    sources = ["large"] * 26 + ["small", "small", "other", "other"]
    rows = [row | {"source": source} for row, source in zip(listed(site, 30), sources, strict=True)]
    assert pull(tmp_path, rows, per_class=3)["sources"] == {"large": 2, "small": 2, "other": 2}
    assert len(site.requests) == 6


@pytest.mark.parametrize("kind", ["folder", "address", "variable"])
def test_a_mirror_stands_in_for_the_links(tmp_path, site, monkeypatch, kind):
    rows = listed(site, base="https://pictures.invalid")
    photo(7).save(tmp_path / "private.png")
    rows += [{"url": f"https://pictures.invalid/{up}private.png", "label": "real"} for up in ("../", "%2E%2E/", "")]
    if kind == "variable":
        monkeypatch.setenv("SOFAKE_MIRROR", str(site.folder))
    record = pull(tmp_path, rows, mirror={"folder": site.folder, "address": site.url}.get(kind))
    assert record["failed"] == {"dead_link": 3}
    assert [row.provenance["url"] for row in stored(tmp_path)] == [row["url"] for row in rows[:6]]


def test_a_wrong_mirror_is_refused_and_leaves_nothing_to_replace(tmp_path, site):
    (tmp_path / "empty").mkdir()
    with pytest.raises(SofakeError, match="There is no mirror"):
        pull(tmp_path, listed(site), mirror=tmp_path / "absent")
    with pytest.raises(SofakeError, match="None of the 6 links"):
        pull(tmp_path, listed(site), mirror=tmp_path / "empty")
    assert not pull(tmp_path, listed(site), mirror=site.folder)["failed"]


def test_a_signature_is_sent_and_never_stored(tmp_path, site, caplog):
    rows = [row | {"url": f"{row['url']}?X-Signature=planted1234"} for row in listed(site)]
    (site.folder / "my pictures" / "0.png").unlink()
    pull(tmp_path, rows)
    assert all(path.endswith("planted1234") for _, path in site.requests)
    assert not any("planted1234" in str(row) or "sha256" in row.provenance for row in stored(tmp_path))
    assert not any(b"planted1234" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert "planted1234" not in caplog.text


def test_linked_masks_are_read_by_the_same_rules_as_others(tmp_path, site):
    Image.fromarray(~block()).save(site.folder / "mask.png")
    rows = [row | {"label": "tampered", "mask": f"{site.url}/mask.png"} for row in listed(site, 3)]
    with pytest.raises(SofakeError, match="--mask-color"):
        pull(tmp_path, rows)
    pull(tmp_path, [row | {"mask_color": "black"} for row in rows])
    assert [mask_iou(read_mask(row.mask), block()) for row in stored(tmp_path)] == [1, 1, 1]


def test_links_that_a_mirror_cannot_tell_apart_do_not_share_its_file(tmp_path, site):
    first, second = listed(site, 2, base="https://pictures.invalid")
    twins = [{"url": f"{first['url']}?id={number}", "label": "full_synthetic"} for number in (1, 2)]
    assert pull(tmp_path, [first, second, *twins], mirror=site.folder)["failed"] == {"dead_link": 2}
    assert [row.provenance["url"] for row in stored(tmp_path)] == [first["url"], second["url"]]


def test_one_dead_link_among_files_is_only_counted(tmp_path, site):
    rows = [{"path": path, "label": "real"} for path in ("site/my pictures/0.png", f"{site.url}/gone.png")]
    assert pull(tmp_path, rows)["failed"] == {"dead_link": 1}


def test_a_row_waits_for_a_mask_that_may_yet_come_and_not_for_one_that_is_gone(tmp_path, site, caplog):
    Image.fromarray(block()).save(site.folder / "mask.png")
    masks = (f"{site.url}/mask.png", f"{site.url}/gone.png")
    rows = [row | {"label": "tampered", "mask": mask} for row, mask in zip(listed(site, 2), masks, strict=True)]
    site.trouble = lambda request: (503, {}) if request.path == "/mask.png" else None
    assert pull(tmp_path, rows)["failed"] == {"dead_link": 1}
    assert "gone.png did not come: the server answered 404" in caplog.text
    site.trouble = lambda request: None
    assert not pull(tmp_path, rows)["failed"]
    assert [row.mask is not None for row in stored(tmp_path)] == [True, False]
