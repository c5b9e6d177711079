import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sofake.core.secrets import without_secrets

TOKEN = "hf_" + "Ab1" * 11


@pytest.mark.parametrize(
    "name",
    ["api_key", "apiKey", "X-API-Key", "key", "token", "hf_token", "Authorization", "client_secret", "extra_headers"],
)
def test_an_entry_that_names_a_credential_is_left_out(name):
    assert without_secrets({"options": [{name: "plain", "steps": 4}]}) == {"options": [{"steps": 4}]}


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 5, "tokenizer": "a/b", "eos_token": "</s>", "api_key_env": "MY_KEY", "monkey": 1, "token": None},
        "https://www.youtube.com/watch?v=abc_12",
        "See https://commons.wikimedia.org/w/index.php?title=File:A_b.jpg&oldid=3#top, or https://a.org/@ann/home/x/1.",
        "The secret: a key and/or a token, 3/4 of it <think>a</think><answer>b</answer> on /r/pics",
        {"baselines": {"file_headers": {"auroc": 0.5}}},
        "real/home/1.jpg",
        "facebook/dinov2-small",
        "xai-grok-2-image-1212",
        "~1/3 of the image is edited, left/right",
        "It covers ~2/5 of the /left/ side, is (red)/green/blue, and is dated 12 /03/2020.",
        "Low-key: a portrait with Basic 3D-rendered-looking textures",
        "Basic understanding of a task-specific-model-name-2",
        (1, 2.5, True),
    ],
)
def test_ordinary_values_are_unchanged(value):
    assert without_secrets(value) == value


@pytest.mark.parametrize(
    ("value", "cleaned"),
    [
        ("https://ann:pa/ss@a.org:8/x.jpg?X-Amz-Signature=1&id=7&oh=2#access_token=3", "https://a.org:8/x.jpg?id=7"),
        ("from (https://a.org/x;jsessionid=1?unheard_of=2).", "from (https://a.org/x)."),
        (f"use {TOKEN} now", "use REMOVED now"),
        ("m (api_key=abc, steps=2) --token abc", "m (api_key=REMOVED, steps=2) --token REMOVED"),
        ('{"password": "a b", "n": 1}', '{"password": "REMOVED", "n": 1}'),
        ("x-api-key: abc Authorization: Bearer abc", "x-api-key: REMOVED Authorization: REMOVED"),
        ("/home/Ann Lee/my own old photos/a b.jpg", "a b.jpg"),
        ("/home/ann/", "home"),
        ("in ~ann/b/c.jpg and /2024/ann/d.jpg", "in c.jpg and d.jpg"),
        (f"xai-{'aB3' * 9} or Basic YW5uOnBhc3N3b3JkMQ==", "REMOVED or REMOVED"),
        ("cannot read '/Users/Ann Lee/x/a.jpg' or ~/b/c.jpg", "cannot read 'a.jpg' or c.jpg"),
        ("python:/srv/ann/det.py:predict", "python:det.py:predict"),
        ("C:\\Users\\ann\\a.jpg", "a.jpg"),
        ("at file:///home/ann/a.jpg", "at a.jpg"),
        ("../../ann/a.jpg", "a.jpg"),
        (Path("/home/ann/photos"), "photos"),
        ({"/home/ann/a.jpg": 1}, {"a.jpg": 1}),
    ],
)
def test_secrets_are_taken_out_of_text(value, cleaned):
    assert without_secrets(value) == cleaned
    assert without_secrets(cleaned) == cleaned


@given(
    st.permutations(["a word", "https://u:HIDDEN@a.org/p?sig=HIDDEN", "/home/HIDDEN/a.jpg", "api_key=HIDDEN", TOKEN]),
    st.sampled_from([" ", ", ", "\n", " and "]),
)
def test_secrets_go_wherever_they_stand(parts, separator):
    cleaned = without_secrets(separator.join(parts))
    assert "HIDDEN" not in cleaned
    assert TOKEN not in cleaned


@pytest.mark.parametrize("unit", ["a", "a-", "a_", "/aa", " /aa/b c", "sk-", "key={", "a://", "eyJ-", "\\"])
def test_long_text_is_cleaned_quickly(unit):
    start = time.process_time()
    without_secrets("x " + unit * 30_000)
    assert time.process_time() - start < 2
