"""What other people's detectors return, and how their language models answer."""

import base64
import io
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sofake
from sofake.imaging.conventions import Conventions
from sofake.imaging.masks import mask_iou
from sofake.imaging.placement import Canvas
from sofake.metrics.parsing import parse_prediction
from sofake.schema.answers import Answer, parse_answer, write_answer
from support import sources
from support.pictures import block, photo

REGION = '{"bbox_2d": [1, 2, 30, 40], "label": "TAMPERED"}'
HEAT = np.where(block((20, 16), (2, 1, 8, 6)), 0.9, 0.1).repeat(5, axis=0).repeat(4, axis=1)  # 80 by 80


def returning(value):
    sources.returned[:] = [value]
    return sofake.load_detector("support.sources:echo")(photo(0))


@pytest.mark.parametrize(
    "text",
    [
        f"<think>why</think><answer>```json\n[{REGION}]\n```</answer>",
        f"<think>why</think><answer>{REGION}</answer>",
        f"<think>why</think>\n```\n{REGION}\n```",
        '```json\n{"label": "tampered", "bbox": "(1,2),(30,40)", "explanation": "why"}\n```',
        '<think>why</think>[{"bbox": [1,2,5,5], "label": "tampered"}, {"bbox": [9,9,30,40], "label": "tampered"}]',
        "<think>why</think><answer>**TAMPERED**, (1,2),(30,40)</answer>",
        "<think>why</think><answer>TAMPERED</answer> [1, 2, 30, 40]",
        "<think>why</think><final_answer>TAMPERED,(1,2),(30,40)</final_answer>",
    ],
)
def test_other_forms_of_answer_are_read_and_are_not_well_formed(text):
    assert parse_answer(text) == Answer("tampered", (1, 2, 30, 40), "why", False)


@pytest.mark.parametrize(
    "body",
    [
        '[{"label": "real"}, {"label": "tampered"}]',
        '{"label": "real", "answer": "tampered"}',
        '{"bbox_2d": [1, 2, 3, 4], "label": "cup"}',
        REGION[:-5],
        "[]",
        "[1, 2, 3, 4]",
        pytest.param("[" * 3_000_000, id="open brackets"),
        pytest.param("[" * 15_000, id="deep"),
    ],
)
def test_json_without_one_label_is_unparsed(body):
    assert parse_answer(f"<answer>{body}</answer>") == Answer()


values = st.sampled_from(["real", "tampered", 1, None, [1, 2, 3, 4], [1, "x"], {"a": 1}, 1e999])


@given(st.lists(st.dictionaries(st.sampled_from(["label", "bbox_2d", "reason", "class"]), values) | values))
def test_any_json_is_read_or_unparsed(document):
    assert parse_answer(json.dumps(document)).label in ("real", "tampered", None)


@pytest.mark.parametrize(
    "value",
    [0.75, np.float32(0.75), torch.tensor([[0.75]]), "0.75", "<answer>75%</answer>", {"probability": 0.75}],
)
def test_a_bare_probability_is_a_two_class_score(value):
    verdict = returning(value)
    assert (verdict.label, verdict.scores) == ("fake", {"real": 0.25, "fake": 0.75})


def test_an_integer_is_still_a_label_and_a_logit_is_refused():
    assert [parse_prediction(value).label for value in (1, np.int64(2), 0.0)] == ["full_synthetic", "tampered", "real"]
    assert "sigmoid" in returning(3.2).error
    assert "sigmoid" in returning({"heat_map": HEAT * 9}).error


@pytest.mark.parametrize(
    "value",
    [HEAT, torch.tensor(HEAT)[None, None], (0.9, HEAT), {"label": "fake", "mask": HEAT}, {"heat_map": HEAT.tolist()}],
)
def test_a_heat_map_at_the_models_own_size_is_stretched(value):
    verdict = returning(value)
    assert (verdict.label, verdict.heat.shape) == ("fake", (80, 80))
    assert mask_iou(verdict.mask, block()) > 0.97


def test_a_binary_mask_at_the_models_own_size_is_stretched():
    assert mask_iou(returning({"label": "tampered", "mask": HEAT > 0.5}).mask, block()) == 1


@pytest.mark.parametrize("frame", [None, (1000, 1000), "pixels", (1, 1)])
def test_corners_in_fractions_are_scaled_under_any_frame(frame):
    entry = parse_prediction("<answer>TAMPERED (0.25,0.25),(0.5,0.75)</answer>")
    assert entry.verdict(Canvas((160, 128)), Conventions(box_frame=frame)).bbox == (40, 32, 80, 96)


def test_corners_in_pixels_stay():
    entry = parse_prediction(f"<answer>{REGION}</answer>")
    assert entry.verdict(Canvas((160, 128)), Conventions(box_frame="pixels")).bbox == (1, 2, 30, 40)


@pytest.mark.parametrize("size", [(3000, 2000), (333, 500), (40, 30)])
def test_an_endpoint_with_qwen_2_5_answers_in_the_pixels_of_its_resized_image(services, size):
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    def as_qwen(request):
        address = json.loads(request.body)["messages"][0]["content"][0]["image_url"]["url"]
        sent = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
        height, width = smart_resize(sent.height, sent.width)
        services.reply = lambda prompt: write_answer("tampered", "why", (width / 4, height / 2, width / 2, height))

    services.trouble = as_qwen
    verdict = sofake.load_detector("Qwen/Qwen2.5-VL-7B-Instruct", endpoint=f"{services.url}/v1")(Image.new("RGB", size))
    assert verdict.bbox == pytest.approx((size[0] / 4, size[1] / 2, size[0] / 2, size[1]))


def test_the_users_prompt_is_sent_and_may_ask_for_a_probability(services, tmp_path):
    asked = []
    services.reply = lambda prompt: asked.append(prompt) or "0.8"
    (tmp_path / "prompt.txt").write_text("Forgé?\r\nUse {width}x{height}, as {json}.\r\n", encoding="utf-16")
    for prompt in (str(tmp_path / "prompt.txt"), "How likely? " * 50):
        verdict = sofake.load_detector("a/b", endpoint=f"{services.url}/v1", prompt=prompt)(photo(0))
        assert (verdict.label, verdict.scores["fake"], verdict.answer) == ("fake", 0.8, "0.8")
    assert asked == ["Forgé?\nUse 1000x1000, as {json}.", "How likely? " * 50]
    for model, prompt in (("a/b", "absent.txt"), ("support.sources:echo", "Why?")):
        with pytest.raises(sofake.SofakeError, match=r"no file|Leave it out"):
            sofake.load_detector(model, endpoint=services.url if model == "a/b" else None, prompt=prompt)


def test_an_adapter_is_run_on_its_base(tiny, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForImageTextToText, AutoProcessor

    torch.manual_seed(0)
    base = AutoModelForImageTextToText.from_pretrained(tiny("smolvlm"))
    tuned = get_peft_model(base, LoraConfig(target_modules=["o_proj"], init_lora_weights=False, lora_alpha=400))
    tuned.save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    AutoProcessor.from_pretrained(tiny("smolvlm")).save_pretrained(tmp_path / "merged")
    models = {"adapter": tmp_path / "adapter", "merged": tmp_path / "merged", "base": tiny("smolvlm")}
    (tmp_path / "panel.yaml").write_text(
        json.dumps(
            {"sources": [{"source": str(path), "max_tokens": 3, "prompt": "Is it real?"} for path in models.values()]}
        )
    )
    _, adapter, merged, plain = sofake.load_detector(tmp_path / "panel.yaml")(photo(0)).evidence
    assert adapter.answer == merged.answer != plain.answer
