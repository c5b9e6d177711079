"""A training loop's state, in one safetensors file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sofake.core.files import atomic
from sofake.storage.steps import is_intact


def save_checkpoint(
    path: Path, weights: Mapping[str, Tensor], optimizer: torch.optim.Optimizer, losses: Sequence[float]
) -> None:
    tensors = {f"model/{name}": value for name, value in weights.items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    tensors["run/losses"] = torch.tensor(losses)
    with atomic(path) as partial:
        save_file({name: value.contiguous() for name, value in tensors.items()}, partial)


def restore_checkpoint(path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    """Load the checkpoint and return the losses so far. One that is absent or damaged means starting afresh."""
    if not is_intact(path):
        return []
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(path).items():
        section, name = key.split("/")
        sections[section][name] = value
    network.load_state_dict(sections.pop("model"), strict=False)
    losses: list[float] = sections.pop("run")["losses"].tolist()
    states = {int(index): state for index, state in sections.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return losses
