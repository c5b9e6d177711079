"""For `build --add`: which inputs a config was already built from, and which further rows they are owed.

The rows themselves tell this. The list of inputs that each build leaves in `runs/` only spares decoding them again,
and adds those that gave no row.
"""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sofake.core.errors import SofakeError
from sofake.core.hashing import digest, seeded
from sofake.data.audit.duplicates import NearDuplicates
from sofake.data.writing.existing_rows import counterpart, existing_rows, levelling_of
from sofake.forge.backends.base import GeneratorConfig
from sofake.forge.backends.folder import Folder
from sofake.forge.plan.tasks import PHOTOGRAPH, IndexedImage, RowTask, imported_orders
from sofake.forge.recipe import BuildRecipe
from sofake.schema.labels import FULL_SYNTHETIC, LABELS
from sofake.storage.configs import ConfigRecord
from sofake.storage.disk_dict import DiskDict

Shares = dict[str, tuple[GeneratorConfig | None, float]]
"""By a name that is unique in its class: a maker, and its rows for one photograph."""


class ListedInput(NamedTuple):
    key: str
    perceptual_hash: int
    name: str
    group: str
    split: str


def inputs_file(runs: Path, config: str, fingerprint: str) -> Path:
    return runs / "data" / config / "inputs" / f"{fingerprint}.jsonl"


class Growth:
    """Until `load` is called it knows nothing, which is right for a first build."""

    def __init__(self, recipe: BuildRecipe, memo: DiskDict, seen: NearDuplicates) -> None:
        self._recipe, self._memo = recipe, memo
        self._earlier: list[BuildRecipe] = []
        self.seen = seen
        """The inputs that a new one must not look like."""

    def load(self, folder: Path, runs: Path) -> None:
        """Read what the config in `folder` holds, and what its counterpart does."""
        config = ConfigRecord.read(folder)
        _check_alike(self._recipe, config)
        self._earlier = [
            self._as_if_built(config) if s.upstream else BuildRecipe.from_record(s.recipe) for s in config.steps
        ]
        for row in existing_rows(folder):
            self._memo.add(f"row {row.id}", True)
            self._hold(row.group, row.file, row.split, row.step)
            if row.donor:
                self._hold(row.donor["group"], row.donor["file"], row.split, row.step)
        for step, listed in _listed_inputs(folder, runs):
            self._hold(listed.group, listed.name, listed.split, step)
            self._memo.add(f"step {listed.key}", step)
            self._memo.add(f"hash {listed.key}", listed.perceptual_hash)
            self.seen.add(listed.perceptual_hash, listed.name)
        if other := counterpart(folder):
            for row in existing_rows(other):
                self._memo.add(f"elsewhere {row.group}", other.name)
            for _, listed in _listed_inputs(other, runs):
                self.seen.add(listed.perceptual_hash, f"{listed.name}, of the config '{other.name}'")

    def perceptual_hash(self, key: str) -> int | None:
        """That of an input that passed every check before."""
        value: int | None = self._memo.get(f"hash {key}")
        return value

    def split_of(self, group: str) -> str | None:
        split: str | None = self._memo.get(f"split {group}")
        return split

    def other_config(self, group: str) -> str | None:
        name: str | None = self._memo.get(f"elsewhere {group}")
        return name

    def step_of(self, item: IndexedImage) -> int | None:
        """The build that first had this input, or None if it is new."""
        # A group that the source did not name is a hash of the file, and so stands for that file alone.
        name = f"{item.group}/{item.name}" if item.details.group else item.group
        steps = [self._memo.get(f"step {each}") for each in (name, item.key)]
        return min((step for step in steps if step is not None), default=None)

    @property
    def imported_scale(self) -> float:
        """How many times its share a weighted folder gets, to stand in proportion to the first build's generators."""
        if not self._earlier:
            return 1
        return _scale(_shares(self._earlier[0], FULL_SYNTHETIC, ""), _shares(self._recipe, FULL_SYNTHETIC, ""))

    def owed(self, item: IndexedImage, split: str, step: int) -> Iterator[RowTask]:
        """The rows that the recipe asks of an earlier input, and that the config lacks."""
        wanted = (
            self._further(item, split, step)
            if item.origin == PHOTOGRAPH
            else imported_orders(self._recipe, item, split)
        )
        return (order for order in wanted if not self._memo.get(f"row {order.id}"))

    def _further(self, item: IndexedImage, split: str, step: int) -> Iterator[RowTask]:
        """Each maker's rows beyond those of the photograph's first build. Asking twice gives the same ids."""
        for label in LABELS:
            before, now = _shares(self._earlier[step], label, split), _shares(self._recipe, label, split)
            scale = _scale(before, now)
            for name, (maker, rate) in now.items():
                had = before[name][1] if name in before else 0
                if isinstance(maker, Folder) or math.isclose(had, rate * scale):
                    continue
                offset = seeded(self._recipe.seed, item.key, label, name).random()
                for number in range(math.floor(had + offset), math.floor(rate * scale + offset)):
                    yield RowTask(digest(self._recipe.seed, item.key, label, name, number), label, item, maker)

    def _hold(self, group: str, file: str | None, split: str, step: int) -> None:
        self._memo.add(f"split {group}", split)
        self._memo.add(f"step {group}", step)
        self._memo.add(f"step {group}/{file}", step)

    def _as_if_built(self, config: ConfigRecord) -> BuildRecipe:
        """For rows that were built elsewhere and pulled: this recipe, with only the makers that they show."""
        generators = [maker for maker in self._recipe.generators if maker.generator in config.generators]
        editors = [maker for maker in self._recipe.editors if maker.generator in config.generators]
        return self._recipe.model_copy(update={"generators": generators, "editors": editors})


def _check_alike(recipe: BuildRecipe, config: ConfigRecord) -> None:
    levelling = levelling_of(config)
    if levelling and levelling != recipe.encoding:
        raise SofakeError(
            f"The rows of '{config.config}' have another `encoding`, which would tell them from the new ones. "
            f"Give the recipe theirs: {levelling.model_dump_json()}"
        )
    for step in config.steps:
        if not step.upstream and step.recipe["seed"] != recipe.seed:
            raise SofakeError(
                f"'{config.config}' was built with the seed {step.recipe['seed']}. Give the recipe that one."
            )


def _listed_inputs(folder: Path, runs: Path) -> Iterator[tuple[int, ListedInput]]:
    for number, step in enumerate(ConfigRecord.read(folder).steps):
        file = inputs_file(runs, folder.name, step.fingerprint)
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError), file.open("rb") as lines:
            for line in lines:
                yield number, ListedInput(*json.loads(line))


def _shares(recipe: BuildRecipe, label: str, split: str) -> Shares:
    shares: Shares = {}
    namesakes: Counter[str] = Counter()
    for maker, rate in recipe.shares(label):
        name = maker.name if maker else label
        namesakes[name] += 1
        shares[f"{name} {namesakes[name]}"] = maker, rate * recipe.copies(split)
    return shares


def _scale(before: Shares, now: Shares) -> float:
    """No row is taken away, so for the weights to hold, a new maker's share grows by as much as the old ones' fell."""
    kept = sorted(before.keys() & now.keys())
    had, has = (sum(shares[name][1] for name in kept) for shares in (before, now))
    return max(had / has, 1) if has else 1
