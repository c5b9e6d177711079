"""One GRPO step, in stock TRL and in `sofake train`: SmolVLM-256M, 512 px, 8 completions of 48 tokens, beta 0.04.

Both get the shipped pixels-only recipe and its prompt, in float32, and a new image at every step.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import isolated, picture

import sofake
from sofake.core.labels import LABELS
from sofake.core.resources import bundled
from sofake.core.settings import read_yaml

RECIPE = "smolvlm-256m-pixels"


def step_seconds(values, stock):
    import transformers
    import trl

    from sofake.training.policy import build_trainer

    seconds = []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            seconds.append(-time.perf_counter())

        def on_step_end(self, *args, **kwargs):
            seconds[-1] += time.perf_counter()

    trainer = build_trainer(values, trl.GRPOTrainer if stock else None)
    trainer.add_callback(Clock())
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train()
    assert {log["completions/mean_length"] for log in trainer.state.log_history[:-1]} == {48}
    assert stock or trainer.vision_cache.encoded == len(seconds)
    return seconds[1:]


def main():
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for number in range(6):
            picture(number, (512, 512)).save(out / f"{number}.jpg")
        rows = [f"{number}.jpg,{LABELS[number % 3]},100 100 300 300\n" for number in range(6)]
        (out / "rows.csv").write_text("".join(["path,label,bbox\n", *rows]))
        data = {"dataset": "rows.csv", "config": None, "split": "test"}
        sofake.prepare(bundled(f"trl_recipes/{RECIPE}"), out=out, overrides={"data": data, "image_size": 512})
        values = read_yaml(bundled(f"trl_recipes/{RECIPE}/grpo.yaml")) | {
            "model_name_or_path": f"{out}/runs/{RECIPE}/base",
            "dataset_name": f"{out}/runs/{RECIPE}/view",
            "output_dir": f"{out}/grpo",
            "max_steps": 4,
            "max_completion_length": 48,
            "generation_kwargs": {"min_new_tokens": 48},
            "save_strategy": "no",
            "log_completions": False,
        }
        assert (values["beta"], values["num_generations"], values["activation_checkpointing"]) == (0.04, 8, False)
        medians = []
        for name, stock in (("stock TRL", True), ("sofake", False)):
            seconds, peak = isolated(step_seconds, values, stock)
            medians.append(statistics.median(seconds))
            print(f"{name}: {medians[-1]:.1f} s a step ({', '.join(f'{s:.1f}' for s in seconds)}), peak {peak:.0f} MB")
    print(f"ratio: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
