import json
import sys
import time
import types

import datasets
import numpy as np
import pytest
import torch
import webdataset
import yaml
from PIL import Image

import sofake
from sofake.core.images import encode, open_image, opened
from sofake.core.masks import read_mask
from sofake.data.photos import PhotoDetails
from sofake.forge.describe import Description
from sofake.forge.masking import open_masker
from sofake.forge.recipe import Masker
from support.commands import call
from support.hub import Repo
from support.pictures import block, cheap_recipe, photo, photo_folder
from support.workspaces import rows_of

KEY = "sk-a-secret-that-must-not-be-written"


@pytest.fixture
def coco(tmp_path):
    photo_folder(tmp_path / "photos", 3)
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 160, "height": 128, "license": 4} for n in range(3)]
    outline = {"category_id": 1, "segmentation": [[60, 40, 100, 40, 100, 90, 60, 90]]}
    instances = {
        "images": images,
        "annotations": [outline | {"image_id": n} for n in range(3)],
        "categories": [{"id": 1, "name": "dog"}],
        "licenses": [{"id": 4, "name": "Attribution License"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    (tmp_path / "captions.json").write_text(
        json.dumps({"annotations": [{"image_id": n, "caption": "A dog."} for n in range(3)]})
    )
    source = {
        "kind": "coco",
        "path": str(tmp_path / "photos"),
        **{
            name: str(tmp_path / f"{file}.json")
            for name, file in (("annotations", "instances"), ("captions", "captions"))
        },
    }
    return cheap_recipe(
        None, sources=[source], splits={"test": 1}, masker={"kind": "annotations"}, editors=[], rows={"real": 0}
    )


def build(recipe, out, **changes):
    sofake.build(recipe | changes, out=out, audit=False)
    return rows_of(out)


@pytest.mark.parametrize(
    ("model", "edit_model"), [("sd", "sd-inpaint"), ("sdxl", "sdxl"), ("sd3", "sd3"), ("flux", "flux-fill")]
)
def test_diffusers_pipelines_generate_and_inpaint(coco, tiny, tmp_path, model, edit_model):
    options = {"num_inference_steps": 2, "width": 64, "height": 64}
    maker = {
        "name": model,
        "backend": "diffusers",
        "model": tiny(model),
        "edit_model": tiny(edit_model),
        "options": options,
        "batch_size": 2,
    }
    rows = build(coco, tmp_path, generators=[maker], editors=[maker])
    made = sorted((row.label, row.provenance["model"], row.provenance["prompt"]) for row in rows)
    assert made == [("full_synthetic", model, "A dog.")] * 3 + [("tampered", edit_model, "dog")] * 3
    assert {(row.category, row.license) for row in rows} == {("animal", "Attribution License")}


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="offloading needs an accelerator")
@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_offloading_changes_no_row(coco, tiny, tmp_path, offload):
    options = {"num_inference_steps": 2, "width": 64, "height": 64}
    maker = {"name": "sdxl", "backend": "diffusers", "model": tiny("sdxl"), "options": options}
    plain, offloaded = (
        build(coco, tmp_path / each, generators=[maker | {"offload": each}], editors=[maker | {"offload": each}])
        for each in ("none", offload)
    )
    assert len(plain) == 6
    assert offloaded == plain


def test_a_pretrained_autoencoder_redraws(coco, tiny, tmp_path):
    maker = {"name": "vae", "backend": "autoencoder", "model": tiny("vae")}
    assert (
        sorted(row.label for row in build(coco, tmp_path, generators=[maker], editors=[maker]))
        == ["full_synthetic"] * 3 + ["tampered"] * 3
    )


@pytest.mark.parametrize("design", ["tiny", "kl"])
def test_a_toy_autoencoder_keeps_the_colours(coco, tmp_path, design):
    for path in (tmp_path / "photos").glob("*.jpg"):
        red, green, blue = Image.open(path).split()
        Image.merge("RGB", [red.point(lambda level: 170 + level // 3), green, blue.point(lambda _: 20)]).save(path)
    maker = {"name": "toy", "backend": "autoencoder", "fit": design, "fit_steps": 2}
    rows = build(coco, tmp_path, generators=[maker], editors=[{"name": "removal"}])
    colours = [np.mean(open_image(row.image), axis=(0, 1)) for row in rows if row.label == "full_synthetic"]
    assert [red - blue > 120 for red, _, blue in colours] == [True] * 3


@pytest.mark.parametrize(("kind", "detector"), [("language_sam", "grounding-dino"), ("detr_sam2", "detr")])
def test_a_detector_and_sam_find_an_object(tiny, monkeypatch, kind, detector):
    monkeypatch.setattr("sofake.forge.masking._BOX_SHARE", (0, 1))  # a random model's boxes are of any size
    find = open_masker(Masker(kind=kind, detector=tiny(detector), segmenter=tiny("sam"), threshold=0))
    region = find(photo(0), Description("A dog.", "animal", "dog"), PhotoDetails())
    assert (region.name in ("dog", "cat"), region.mask.shape, region.mask.dtype) == (True, (128, 160), bool)


def test_lang_sam_is_called_as_its_documentation_says(monkeypatch):
    """The package is on no index, so this stand-in is all that it has run against."""

    class LangSAM:
        def predict(self, images, prompts, box_threshold=0.3, text_threshold=0.25):
            assert prompts == ["dog"]
            return [{"scores": np.array([0.4, 0.9]), "masks": np.stack([~block(), block()]).astype(np.float32)}]

    monkeypatch.setitem(sys.modules, "lang_sam", types.SimpleNamespace(LangSAM=LangSAM))
    assert np.array_equal(
        open_masker(Masker(kind="lang_sam"))(photo(0), Description(object="dog"), PhotoDetails()).mask, block()
    )


def hosted(services, backend="openai"):
    return {
        "name": backend,
        "backend": backend,
        "model": "painter",
        "base_url": f"{services.url}/v1",
        "key_env": "PAINTER_KEY",
    }


def test_services_generate_and_edit_and_the_key_is_written_nowhere(coco, services, tmp_path, monkeypatch):
    monkeypatch.setenv("PAINTER_KEY", KEY)
    services.reply = lambda prompt: '```json\n{"category": "Event", "object": "dog", "replacement": "a red fox"}\n```'
    describer = {"model": "seer", "base_url": f"{services.url}/v1", "key_env": "PAINTER_KEY"}
    rows = build(
        coco,
        tmp_path,
        describer=describer,
        generators=[hosted(services), hosted(services, "inference")],
        editors=[hosted(services)],
    )
    assert {(row.label, row.generator, row.category) for row in rows} == {
        ("full_synthetic", "openai", "event"),
        ("full_synthetic", "inference", "event"),
        ("tampered", "openai", "event"),
    }
    transparent = []
    for form in services.edits:
        with opened(form["mask"]) as mask:
            transparent.append((np.asarray(mask.getchannel("A")) == 0).tobytes())
        assert form["prompt"] == b"a red fox"
    assert sorted(transparent) == sorted(read_mask(row.mask).tobytes() for row in rows if row.mask)
    assert services.keys == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("backend", ["openai", "inference"])
def test_retry_after_is_honoured_and_a_refusal_is_a_drop(coco, services, tmp_path, monkeypatch, backend):
    waits, troubles = (
        [],
        iter([(429, {}, {"Retry-After": "7"}), "drop", None, (400, {"error": {"message": "moderated"}})]),
    )
    monkeypatch.setattr("sofake.models.services.time", types.SimpleNamespace(sleep=waits.append, time=time.time))
    services.trouble = lambda request: next(troubles, None)
    result = sofake.build(coco | {"generators": [hosted(services, backend)]}, out=tmp_path, audit=False)
    assert (waits[0], len(waits), result["drops"], result["splits"]["test"]["rows"]) == (7, 2, {"filtered": 1}, 2)


def test_the_cap_stops_a_build_and_a_resume_pays_only_for_the_rest(coco, services, tmp_path):
    recipe = coco | {"generators": [hosted(services)], "editors": [hosted(services)]}
    with pytest.raises(sofake.SofakeError, match="cap of 4 requests"):
        build(recipe, tmp_path, max_requests=4)
    assert services.answered == 4
    assert len(build(recipe, tmp_path, max_requests=6)) == services.answered == 6


def test_a_wrong_key_stops_the_build_without_showing_it(coco, services, tmp_path, monkeypatch):
    monkeypatch.setenv("PAINTER_KEY", KEY)
    services.trouble = lambda request: (401, {"error": {"message": f"Wrong key {KEY}"}})
    with pytest.raises(sofake.SofakeError, match="Check the key in PAINTER_KEY") as error:
        build(coco, tmp_path, generators=[hosted(services)])
    assert KEY not in str(error.value)


@pytest.mark.parametrize(
    ("image", "drops"), [(Image.new("RGB", (64, 64)), {"blank": 3}), (photo(7), {"near_duplicate": 2})]
)
def test_blank_and_repeated_outputs_are_dropped(coco, services, tmp_path, image, drops):
    services.trouble = lambda request: (200, encode(image), {"Content-Type": "image/png"})
    recipe = coco | {"generators": [hosted(services, "inference")], "rows": {}}
    assert sofake.build(recipe, out=tmp_path, audit=False)["drops"] == drops


def test_a_teacher_is_told_the_truth_and_checked_against_it(coco, services, tmp_path):
    prompts = []
    services.reply = lambda prompt: prompts.append(prompt) or "Even grain, and no sign of tampering."
    rows = build(
        coco, tmp_path, rows={}, editors=["removal"], teacher={"model": "wise", "base_url": f"{services.url}/v1"}
    )
    assert {(row.label, row.provenance["explained_by"]) for row in rows} == {
        ("real", "model: wise"),
        ("tampered", "template"),
    }
    assert sum("looks edited" in prompt for prompt in prompts) == 3


def test_what_a_model_computed_is_not_computed_again(tiny, tmp_path, monkeypatch):
    recipe = cheap_recipe(
        photo_folder(tmp_path / "photos", 4), describer={"model": tiny("smolvlm"), "image_size": 64, "mode": "caption"}
    )
    first = build(recipe, tmp_path)
    monkeypatch.setattr("sofake.forge.annotate.open_chat", None)
    sofake.build(recipe, out=tmp_path, replace=True, audit=False)
    assert rows_of(tmp_path) == first
    assert all(row.caption for row in first)


def test_a_manifest_and_webdataset_shards_keep_their_metadata(tmp_path):
    photo_folder(tmp_path / "photos", 2)
    lines = [f"photos\\{n}.jpg;reddit;r/pics;https://example.org/{n};CC BY 4.0;p1" for n in range(2)]
    (tmp_path / "posts.csv").write_text("\n".join(["Path;Platform;Community;URL;Licence;Post ID", *lines]))
    with webdataset.TarWriter(str(tmp_path / "00000.tar")) as shard:
        for n in (2, 3):
            shard.write(
                {
                    "__key__": f"{n:09}",
                    "jpg": encode(photo(n), "JPEG"),
                    "txt": "A cat.",
                    "json": {"url": f"https://example.org/{n}"},
                }
            )
    sources = [
        {"kind": "manifest", "path": str(tmp_path / "posts.csv")},
        {"kind": "webdataset", "path": str(tmp_path), "name": "crawl"},
    ]
    rows = sorted(
        build(cheap_recipe(None, sources=sources, editors=[]), tmp_path / "out"), key=lambda row: row.provenance["url"]
    )
    assert [(row.source, row.license, row.caption) for row in rows] == [("reddit", "CC BY 4.0", None)] * 2 + [
        ("crawl", None, "A cat.")
    ] * 2
    assert rows[0].group == rows[1].group != rows[2].group
    assert rows[0].provenance["community"] == "r/pics"


def test_photographs_stream_from_a_hub_dataset(hub, tmp_path):
    datasets.Dataset.from_dict({"picture": [photo(n) for n in range(3)], "caption": ["A cat."] * 3}).to_parquet(
        tmp_path / "file"
    )
    hub.repos["dataset", "a/photos"] = Repo({"data/train-00000-of-00001.parquet": (tmp_path / "file").read_bytes()})
    recipe = cheap_recipe(
        None, sources=[{"kind": "hub", "path": "a/photos", "columns": {"image": "picture"}}], editors=[]
    )
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    call("sofake", "build", "recipe.yaml", cwd=tmp_path, env=hub.environment(tmp_path / "home"))
    assert [(row.source, row.caption) for row in rows_of(tmp_path)] == [("a/photos", "A cat.")] * 3
