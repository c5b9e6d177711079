import json

import pytest

import sofake
from sofake.data.readers.photos import PhotoDetails
from sofake.forge.stages.describe import Description, caption_fault, parse_description
from sofake.forge.worker import ShardBuilder
from sofake.schema.vocabulary import category_of, main_object
from support.builds import build
from support.pictures import cheap_recipe, photo, photo_folder
from support.workspaces import rows_of

# As SmolVLM-256M answered the request for JSON.
ECHO = json.dumps({"caption": "A short name for one clearly visible object, never a face.", "category": "face"})
UNFINISHED = '{\n "caption": "A face is the most common object in the world. It is the most important object'
PAINTER = {"name": "painter", "backend": "openai", "model": "painter"}


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (ECHO, "repeats the prompt"),
        ('{"caption": "one sentence"}', "repeats the prompt"),
        ("Describe this photograph in one short sentence.", "repeats the prompt"),
        (UNFINISHED, "broken JSON"),
        (f"Certainly. Here it is: {UNFINISHED}", "broken JSON"),
        ("I'm sorry, I can't help with that.", "declined"),
        ("I\u2019m unable to identify people in images.", "declined"),
        ('{"caption": "", "category": "face", "object": "sink"}', "empty"),
        ("A dog on a bed on a bed on a bed on a", "loops"),
        (" ... ", "empty"),
    ],
)
def test_a_faulty_caption_is_not_used_and_nor_is_the_rest_of_its_reply(reply, fault):
    assert fault in caption_fault(reply)
    assert parse_description(reply, PhotoDetails()) == Description()


@pytest.mark.parametrize(
    ("caption", "category", "thing"),
    [
        ("A lamp is placed on a table.", "object", "lamp"),
        ("A white bathroom with a toilet and a sink.", "object", "toilet"),
        ("A clock face shows noon.", "object", None),
        ("A stuffed toy with a smiling face.", "object", "stuffed toy"),
        ("A portrait of a brown dog.", "animal", "dog"),
        ("A portrait of a woman wearing glasses.", "face", "woman"),
        ("A man in a red shirt and a man in a blue shirt.", "human", "man"),
        ("In this image there is a car parked on the ground, there are trees.", "vehicle", "car"),
        ("The image shows a red backpack sitting on a rock.", "object", "red backpack"),
        ("A plate contains food items and a knife.", "food", "plate"),
        ("A red color backpack is hanging on a tree.", "object", "red backpack"),
        ("In this image there is a wooden object on which there is a cup and a saucer.", "object", "cup"),
        ("A policeman directs the traffic.", "human", "policeman"),
        ("A baby elephant walks by a river.", "animal", "elephant"),
        ("A city bus on a street.", "vehicle", "bus"),
        ("I can see a woman with a baby.", "human", "woman"),
        ("A view of the mountains.", "landscape", "mountains"),
        ("A photo of Ada Lovelace holding a guitar.", "object", "guitar"),
        ("A close-up of lips and teeth.", "object", None),
        ("A piece of face.", "object", None),
        ("A group of people walk down the street.", "human", "people"),
        ("Dogs run.", "animal", "dog"),
        ("Guitar player holding a guitar.", "human", "guitar"),
        ("A Labrador running on the beach.", "object", None),
        ("A Boeing jet flying in the sky.", "object", "jet"),
    ],
)
def test_a_plain_caption_gives_a_category_and_an_object(caption, category, thing):
    assert (caption_fault(caption), category_of(caption), main_object(caption)) == (None, category, thing)


@pytest.mark.parametrize("replacement", ["Ada Lovelace", "an old woman", "another face"])
def test_a_bathroom_is_no_face_and_no_person_is_painted_in(replacement):
    stated = {"caption": "A bathroom with a sink.", "category": "face", "object": "face", "replacement": replacement}
    assert parse_description(json.dumps(stated), PhotoDetails()) == Description(stated["caption"], "object", "sink")


def test_a_persons_name_is_never_the_object_which_an_inpainter_may_be_told_to_paint():
    stated = {"caption": "A woman at a desk.", "object": "Ada Lovelace"}
    assert parse_description(json.dumps(stated), PhotoDetails()).object == "woman"


@pytest.mark.parametrize(
    ("model", "faulty", "requests"),
    [("seer", ECHO, 4), ("seer", '{"caption": ""}', 4), ("HuggingFaceTB/SmolVLM-256M-Instruct", ECHO, 2)],
)
def test_a_model_that_cannot_write_json_is_asked_for_a_plain_caption(services, tmp_path, model, faulty, requests):
    services.reply = lambda prompt: faulty if "JSON" in prompt else "A sink in a bathroom."
    describer = {"model": model, "base_url": f"{services.url}/v1"}
    rows = build(cheap_recipe(photo_folder(tmp_path / "photos", 2), editors=[], describer=describer), tmp_path)
    assert [(row.caption, row.category) for row in rows] == [("A sink in a bathroom.", "object")] * 2
    assert services.answered == requests


def test_rows_that_a_faulty_caption_costs_are_counted(services, tmp_path, caplog):
    services.reply = lambda prompt: prompt
    server = {"base_url": f"{services.url}/v1"}
    makers = {"describer": {"model": "seer"} | server, "generators": [PAINTER | server], "editors": [PAINTER | server]}
    result = sofake.build(cheap_recipe(photo_folder(tmp_path / "photos", 2), **makers), out=tmp_path, audit=False)
    assert result["drops"] == {"bad_caption": 4}
    assert "0.jpg has no caption, as the caption repeats the prompt" in caplog.text


def test_a_photograph_that_changes_before_it_is_captioned_costs_only_its_own_rows(services, tmp_path, monkeypatch):
    photos, make_shard = photo_folder(tmp_path / "photos", 3), ShardBuilder.__call__

    def change_and_make(self, name):
        photo(77).save(photos / "1.jpg")
        make_shard(self, name)

    monkeypatch.setattr(ShardBuilder, "__call__", change_and_make)
    monkeypatch.setattr("sofake.forge.stages.annotate.open_masker", lambda masker: lambda *arguments: None)
    services.reply = lambda prompt: "A sink in a bathroom."
    models = {"describer": {"model": "seer", "base_url": f"{services.url}/v1"}, "masker": {"kind": "language_sam"}}
    recipe = cheap_recipe(photos, splits={"train": 1}, rows={"tampered": 0}, editors=["removal"], **models)
    assert sofake.build(recipe, out=tmp_path, audit=False)["failed"] == {"unreadable": 1}
    assert [row.caption for row in rows_of(tmp_path)] == ["A sink in a bathroom."] * 2
