import csv
import datetime
import hashlib
import json
import re

import pytest
from playwright.sync_api import expect

import sofake
from support.marks import png_with
from support.pictures import class_folders
from support.servers.served import served

RIGHT = "support.detectors:by_marks"
MARKUP = "<img src=x onerror=alert(1) id=x>"
BY_RISK = ["Declared as AI", "Likely forged", "Unreadable", "No sign found"]


@pytest.fixture
def batch(tmp_path):
    data, folder = class_folders(tmp_path / "data", 1), tmp_path / "batch"
    folder.mkdir()
    (data / "real/0.png").rename(folder / "=a.png")
    (folder / "b.jpg").write_bytes(b"junk")
    (data / "tampered/200.png").rename(folder / f"c{MARKUP}.png")
    (folder / "d.png").write_bytes(png_with(AIGC=json.dumps({"Label": "1", "ContentProducer": MARKUP})))
    return sorted(folder.iterdir())


def check_list(page, batch):
    expect(page.locator(".heading")).to_have_text(BY_RISK, timeout=30_000)
    expect(page.locator(".name")).to_have_text([file.name for file in reversed(batch)])
    expect(page.locator("#tally")).to_have_text(" · ".join(f"{heading}: 1" for heading in BY_RISK))
    assert (page.locator("#x").count(), MARKUP in page.locator(".gist").first.inner_text()) == (0, True)
    for card, file in zip(page.locator(".card").all(), reversed(batch), strict=True):
        card.locator("summary").click()
        expect(card).to_contain_text(hashlib.sha256(file.read_bytes()).hexdigest())
        assert ("Red marks" in card.inner_text()) == (MARKUP in file.name)


def check_report(page, report, batch):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report.as_uri())
    check_list(page, batch)
    text = page.inner_text("body")
    assert str(datetime.datetime.now(datetime.UTC).year) in text
    assert all(source.revision in text for source in sofake.load_detector(RIGHT).sources)
    assert [url for url in requested if not url.startswith("data:")] == [report.as_uri()]
    assert "<script" not in report.read_text()


def test_a_browser_reviews_a_batch_and_downloads_it(page, batch, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFAKE_API_TOKEN", "s3cret")
    page.set_viewport_size({"width": 375, "height": 667})
    with served(RIGHT, api_only=False, queue_size=2) as client:
        page.goto(str(client.base_url))
        for token in ("wrong", "s3cret"):
            expect(page.get_by_text("Drop images here")).to_be_hidden()
            page.get_by_label("access token").fill(token)
            page.get_by_role("button", name="Open").click()
        expect(page.get_by_text("Drop images here")).to_be_visible()
        page.locator("input[type=file]").set_input_files(batch)
        expect(page.locator(".heading")).to_have_count(4, timeout=30_000)
        expect(page.locator(".heading").first).to_be_in_viewport()
        check_list(page, batch)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        for button, name in (("Download CSV", "verdicts.csv"), ("Download report", "report.html")):
            with page.expect_download() as download:
                page.get_by_role("button", name=button).click()
            download.value.save_as(tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "verdicts.csv").open(encoding="utf-8-sig")))
    assert [row["status"] for row in rows] == ["declared", "likely_forged", "", "no_sign"]
    assert rows[-1]["path"] == "'=a.png"
    check_report(page, tmp_path / "report.html", batch)


def test_a_file_that_is_too_large_to_send_is_still_listed(page, batch, monkeypatch):
    monkeypatch.setattr("sofake.serving.app.MOST_BODY_BYTES", 1000)
    with served(RIGHT, api_only=False) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("Drop images here")).to_be_visible()
        page.locator("input[type=file]").set_input_files(batch[0])
        expect(page.locator(".gist")).to_contain_text("not checked: it is over")


@pytest.mark.parametrize("more", [[], ["--out", "../found"]])
def test_detect_writes_the_same_report(cli, page, batch, tmp_path, monkeypatch, more):
    monkeypatch.chdir(batch[0].parent)
    cli("detect", ".", "--model", RIGHT, "--report", "../report.html", *more, expect=1)
    check_report(page, tmp_path / "report.html", batch)


def test_a_report_overwrites_nothing(cli, batch, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    assert "--replace" in cli("detect", batch[0], "--model", RIGHT, "--report", "mine.html", expect=2)
    assert "review.html" in cli("detect", "--model", RIGHT, "--replace", "--report", *batch, expect=2)


def test_the_threshold_stands_beside_the_score(cli, batch, tmp_path):
    calibration = f"{{weights: {{'{RIGHT}': 1}}, bias: 0, threshold: 0.05, false_alarm_rate: 0.1}}"
    (tmp_path / "panel.yaml").write_text(f"sources: ['{RIGHT}']\ncalibration: {calibration}")
    cli("detect", batch[0], "--model", "panel.yaml", "--report", "report.html")
    assert "Forgery score 0.10; images above 0.05 are flagged" in re.sub(
        "</?b>", "", (tmp_path / "report.html").read_text()
    )
