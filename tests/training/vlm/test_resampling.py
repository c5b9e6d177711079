import collections
from pathlib import Path

import pytest
import yaml

import sofake
from sofake.core.hashing import seeded
from sofake.schema.facts import HeadFinding, ImageFacts
from sofake.training.vlm.curriculum import draw_rows, priority
from sofake.training.vlm.train import build_trainer
from support.workspaces import ANSWER_TOKENS


def uneven_unless_real(completions, label, **columns):
    return [0.0 if name == "real" else float(place % 2) for place, name in enumerate(label)]


def constant(completions, **columns):
    return [1.0] * len(completions)


def with_reward(prepared, name, **changes):
    return prepared("smolvlm", reward_funcs=[f"{__name__}:{name}"], reward_weights=[1.0], **changes)


@pytest.mark.parametrize("accumulated", [1, 2])
def test_groups_with_equal_rewards_are_skipped_and_counted(prepared, accumulated):
    values = with_reward(
        prepared, "uneven_unless_real", max_steps=6, max_completion_length=3, gradient_accumulation_steps=accumulated
    )
    (trainer := build_trainer(values)).train()
    logs = trainer.state.log_history[:-1]
    assert {log["frac_reward_zero_std"] for log in logs} == {0}
    assert max(log["frac_sampled_zero_std"] for log in logs) > 0
    assert logs[-1]["skipped_groups"] > 0
    resumed = build_trainer(values)
    resumed.train(resume_from_checkpoint=str(Path(values["output_dir"], "checkpoint-6")))
    assert resumed.sampling_state["skipped"] == logs[-1]["skipped_groups"]
    assert resumed.sampling_state == trainer.sampling_state


def test_a_run_in_which_every_group_is_equal_ends_and_says_that_it_learnt_nothing(prepared, tmp_path):
    (tmp_path / "grpo.yaml").write_text(
        yaml.safe_dump(with_reward(prepared, "constant", max_completion_length=ANSWER_TOKENS))
    )
    run = sofake.train(tmp_path / "grpo.yaml")
    [log] = run["history"]["grpo"]
    assert (log["frac_reward_zero_std"], log["skipped_groups"]) == (1, 4)
    assert any("learnt nothing" in warning for warning in run["warnings"])
    assert run["learnt"] is sofake.train(tmp_path / "grpo.yaml")["learnt"] is False


def test_rows_are_drawn_more_where_there_is_more_to_learn():
    findings = HeadFinding("real", 0.99), HeadFinding("real", 0.7), HeadFinding("tampered", 0.99)
    sure, doubtful, wrong = priorities = [priority(ImageFacts("real", told=told)) for told in findings]
    assert 0 < sure < doubtful < wrong
    for tried, order in (({}, [2, 1, 0]), ({"0": True, "2": False}, [0, 1, 2])):
        drawn = collections.Counter(draw_rows(priorities, tried, 900, seeded(0, 0)))
        assert [row for row, _ in drawn.most_common()] == order
