"""A recipe's errors say where the fault is, and repeat no key."""

import traceback

import pytest

from sofake.core.config import Recipe, read_yaml
from sofake.core.errors import SofakeError

KEY = "made0up0key"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"a:\n  api_key: {KEY}: x", "mapping values are not allowed here at line 2, column 23"),
        (f'a: {{api_key: "{KEY}\n', "while scanning a quoted scalar at line 1, column 14"),
        (f"a: {{api_key: {KEY}", "expected ',' or '}', but got '<stream end>'"),
        (f"password: *{KEY}", "found undefined alias at line 1"),
        (f"password: !{KEY}", "for the tag at line 1"),
        (f"password: !!int {KEY}", "invalid literal"),
        (f"{{api_key:{KEY}}}", "unknown key 'api_key:REMOVED'"),
        (f"a:\n  api_key: {KEY}\n  'api_key': {KEY}", "recipe.yaml: the key 'api_key' is given twice"),
        ('{"seed": 1, "seed": 2}', "the key 'seed' is given twice"),
        (f"api_key: {KEY}", "unknown key 'api_key'"),
    ],
)
def test_a_broken_recipe_is_not_quoted(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(SofakeError) as refusal:
        Recipe.load(tmp_path / "recipe.yaml")
    assert message in str(refusal.value)
    assert KEY not in "".join(traceback.format_exception(refusal.value))


def test_a_key_may_override_one_that_is_merged_in(tmp_path):
    (tmp_path / "recipe.yaml").write_text("a: &a {x: 1, y: 1}\nb: &b {<<: *a, x: 2}\nc: {<<: *b, y: 3}")
    assert read_yaml(tmp_path / "recipe.yaml")["c"] == {"x": 2, "y": 3}
