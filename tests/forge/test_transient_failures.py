"""A failure that says nothing of the input stops the run, and is never stored as a result."""

import subprocess
import sys

import pytest
from PIL import Image, ImageFile
from pydantic import TypeAdapter

import sofake
from sofake.forge.stages.annotate import cached
from support.pictures import cheap_recipe, class_folders

UNDER_A_MEMORY_LIMIT = """
import re, resource, sys
from pathlib import Path
from PIL import Image
from sofake.imaging.images import encode, open_image

open_image(encode(Image.new("RGB", (8, 8))))
used = int(re.search(r"VmSize:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
for spare in range(0, 48, 4):
    resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
    try:
        open_image(sys.argv[1])
    except Exception as error:
        print(isinstance(error, MemoryError))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_decoder_that_runs_out_of_memory_is_not_taken_for_damage(tmp_path, name):
    Image.new("RGB", (2000, 2000), "red").save(tmp_path / name, progressive=True)
    run = subprocess.run([sys.executable, "-c", UNDER_A_MEMORY_LIMIT, tmp_path / name], capture_output=True, check=True)
    assert set(run.stdout.split()) == {b"True"}


@pytest.mark.parametrize("job", ["build", "pull"])
def test_running_out_of_memory_leaves_no_drop_behind(tmp_path, monkeypatch, job):
    def run():
        if job == "build":
            return sofake.build(cheap_recipe(tmp_path / "data/real", editors=[]), out=tmp_path / "out", audit=False)
        return sofake.pull(tmp_path / "data", out=tmp_path / "out", config="ood")

    def load(self):
        raise MemoryError

    class_folders(tmp_path / "data", 2)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(ImageFile.ImageFile, "load", load)
        run()
    assert run()["failed"] == {}


@pytest.mark.parametrize("content", ["", '"cut', "[]", "[" * 5000], ids=range(4))
def test_a_damaged_cache_entry_is_computed_again(tmp_path, content):
    assert cached(tmp_path, TypeAdapter(str), ["key"], lambda: ["first"]) == ["first"]
    next(tmp_path.rglob("*.json")).write_text(content)
    assert cached(tmp_path, TypeAdapter(str), ["key"], lambda: ["second"]) == ["second"]
    assert cached(tmp_path, TypeAdapter(str), ["key"], None) == ["second"]
