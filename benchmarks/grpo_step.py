"""One GRPO step, in stock TRL and in `sofake train`, with new images at every step and the first step left out.

    python benchmarks/grpo_step.py [--recipe NAME] [--model FOLDER]

By default: the pixels-only SmolVLM-256M recipe in float32, at 512 px, with 8 completions of 48 tokens and beta 0.04.
Any other recipe runs as shipped. Every completion is made to run to its full length, which is the worst case.
"""

import argparse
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

SMALL = "smolvlm-256m-pixels"
STEPS = 4


def step_seconds(values, stock):
    """The seconds of each step but the first, and the most memory that tensors took on the accelerator, in MB."""
    import torch
    import transformers
    import trl

    from sofake.training.policy import build_trainer

    seconds, accelerated = [], torch.accelerator.is_available()

    def now():
        if accelerated:
            torch.accelerator.synchronize()
        return time.perf_counter()

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            seconds.append(-now())

        def on_step_end(self, *args, **kwargs):
            seconds[-1] += now()

    trainer = build_trainer(values, trl.GRPOTrainer if stock else None)
    trainer.add_callback(Clock())
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train()
    lengths = {log["completions/mean_length"] for log in trainer.state.log_history[:-1]}
    assert lengths == {values["max_completion_length"]}
    assert stock or trainer.vision_cache.encoded == STEPS * trainer.args.gradient_accumulation_steps
    return seconds[1:], torch.accelerator.max_memory_allocated() / 2**20 if accelerated else None


def prepared(recipe, model, out):
    """The recipe's GRPO values, pointed at a view of made-up pictures in `out`."""
    values, overrides = read_yaml(bundled(f"trl_recipes/{recipe}/grpo.yaml")), {"model": model} if model else {}
    if recipe == SMALL:
        assert (values["beta"], values["num_generations"], values["activation_checkpointing"]) == (0.04, 8, False)
        values["max_completion_length"], overrides["image_size"] = 48, 512
    numbers = range(6 * values.get("gradient_accumulation_steps", 1))
    for number in numbers:
        picture(number, (512, 512)).save(out / f"{number}.jpg")
    rows = [f"{number}.jpg,{LABELS[number % 3]},100 100 300 300\n" for number in numbers]
    (out / "rows.csv").write_text("".join(["path,label,bbox\n", *rows]))
    data = {"dataset": "rows.csv", "config": None, "split": "test"}
    sofake.prepare(bundled(f"trl_recipes/{recipe}"), out=out, overrides=overrides | {"data": data})
    return values | {
        "model_name_or_path": f"{out}/runs/{recipe}/base",
        "dataset_name": f"{out}/runs/{recipe}/view",
        "output_dir": f"{out}/grpo",
        "max_steps": STEPS,
        "generation_kwargs": {"min_new_tokens": values["max_completion_length"]},
        "save_strategy": "no",
        "log_completions": False,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default=SMALL, help="a pixels-only recipe of trl_recipes/")
    parser.add_argument("--model", help="in place of the recipe's own")
    arguments, medians = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        values = prepared(arguments.recipe, arguments.model, Path(folder))
        for name, stock in (("stock TRL", True), ("sofake", False)):
            (seconds, on_device), peak = isolated(step_seconds, values, stock)
            medians.append(statistics.median(seconds))
            each = ", ".join(f"{step:.2f}" for step in seconds)
            memory = f"{on_device:.0f} MB on the accelerator" if on_device else f"{peak:.0f} MB"
            print(f"{name}: {medians[-1]:.2f} s a step ({each}), peak {memory}", flush=True)
    print(f"ratio: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
