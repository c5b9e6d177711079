"""What the stock `trl` commands need before they start: the base model's folder and the training view."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from sofake.core.config import Recipe
from sofake.core.errors import Conflict, SofakeError, suggest
from sofake.core.files import MARKER, atomic_folder, check_ours, link
from sofake.core.hashing import digest
from sofake.data.source import read_samples
from sofake.models.checkpoints import HEAD_FOLDER, SEGMENTER_FOLDER, carry, local_version, portable_model, read_model
from sofake.models.downloads import model_folder
from sofake.models.image_hashes import TRAINING_HASHES_FILE, carry_training_hashes, write_training_hashes
from sofake.models.vlm_families import FAMILIES
from sofake.schema.answers import question
from sofake.schema.sample import Sample
from sofake.storage.models import Policy, PolicyRecord, ViewRecord
from sofake.storage.steps import check_file, check_outputs, finish, finished
from sofake.training.corpus import Corpus, TrainingSplit
from sofake.training.vlm.views import View, keep_shares

PREPARE_FILE = "prepare.yaml"
# Left out of the fingerprint while they are off, so that what the first release prepared stays finished.
_LATER_KEYS = ("notes", "subjects", "focus")


class PrepareRecipe(Recipe):
    model: str
    output: str
    data: TrainingSplit = TrainingSplit()
    image_size: PositiveInt = 224
    evidence: str | None = None
    mask_from: Literal["sam2", "heat_map"] = "sam2"
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    max_tokens: PositiveInt = 256
    limit: PositiveInt | None = None
    balance: bool = True
    augment: float = Field(0, ge=0, le=1)
    seed: int = 0
    notes: bool = False
    subjects: bool = False
    focus: bool = False


def prepare_policy(recipe: PrepareRecipe, workspace: Path, *, replace: bool) -> PolicyRecord:
    """Write `<output>/base` and `<output>/view`, and return the base's record."""
    if recipe.mask_from == "heat_map" and not recipe.evidence:
        raise SofakeError("`mask_from: heat_map` needs a head. Name one under `evidence`, or use `sam2`.")
    if recipe.notes and not recipe.evidence:
        raise SofakeError("`notes` go with a head's finding. Name a head under `evidence`, or set `notes: false`.")
    corpus, base = recipe.data.open(workspace), workspace / recipe.output / "base"
    head = _head_folder(recipe.evidence, workspace) if recipe.evidence else None
    segmenter = portable_model(recipe.segmenter)
    unused = {key for key in _LATER_KEYS if not getattr(recipe, key)}
    settings = recipe.model_dump(mode="json", exclude=unused) | {
        "model": portable_model(recipe.model),
        "segmenter": segmenter,
        "evidence": head and head.name,
        "data": recipe.data.model_dump() | {"dataset": corpus.source.name},
    }
    head_version = read_model(head).fingerprint if head else None
    fingerprint = digest(settings, corpus.source.files_version, local_version(recipe.model), head_version)
    view = base.with_name("view")
    record = finished(PolicyRecord, base, fingerprint, replace=replace)
    with contextlib.suppress(Conflict):  # a view is only a cache, so one that is not right is made again
        if record and finished(ViewRecord, view, fingerprint, replace=False):
            return record

    from transformers import AutoConfig, AutoProcessor

    from sofake.models.loading import pretrained, revision_of

    config = pretrained(AutoConfig, recipe.model)
    if (family := FAMILIES.get(config.model_type)) is None:
        raise SofakeError(
            f"sofake has no adapter for the family '{config.model_type}'. {suggest(config.model_type, FAMILIES)}"
        )
    processor = pretrained(AutoProcessor, recipe.model)
    family.set_image_size(processor, config, recipe.image_size)
    frame = family.box_frame(recipe.image_size)
    policy = Policy(
        recipe.image_size,
        frame,
        question(frame),
        bool(head),
        recipe.mask_from,
        segmenter,
        recipe.max_tokens,
        recipe.notes,
    )
    data = corpus.describe()
    view_record = ViewRecord(fingerprint=fingerprint, policy=policy, data=data, recipe=settings)
    record = PolicyRecord(
        fingerprint=fingerprint,
        base_model=portable_model(recipe.model),
        base_revision=revision_of(recipe.model),
        policy=policy,
        data=data,
        view_rows=_write_view(recipe, policy, processor.tokenizer, corpus, data.labels, head, view, view_record),
        recipes={"prepare": settings},
        history={},
    )
    with atomic_folder(base) as folder:
        source = model_folder(recipe.model)
        for pattern in ("*.safetensors*", "config.json", "generation_config.json"):
            for file in source.glob(pattern):
                check_file(file, "Restore it, or download the model again.")
                link(file.resolve(), folder / file.name)
        processor.save_pretrained(folder)  # no `trl` key sets the image size, so it travels in the folder
        carry_training_hashes(view, folder)
        if head:
            carry(head, folder / HEAD_FOLDER)
        if Path(recipe.segmenter).is_dir():
            carry(Path(recipe.segmenter), folder / SEGMENTER_FOLDER)
        return finish(record, folder)


def _head_folder(name: str, workspace: Path) -> Path:
    if not (workspace / name).exists() and "/" not in name:
        raise SofakeError(f"A guided policy needs the head '{name}'. Train it: sofake train trl_recipes/evidence.yaml")
    return model_folder(workspace / name if (workspace / name).exists() else name)


def _write_view(
    recipe: PrepareRecipe,
    policy: Policy,
    tokenizer: Any,
    corpus: Corpus,
    counts: dict[str, int],
    head: Path | None,
    folder: Path,
    record: ViewRecord,
) -> int:
    from sofake.models.head.predictor import HeadPredictor

    check_ours(folder)
    if not _can_resume(folder, record.fingerprint):
        shutil.rmtree(folder, ignore_errors=True)
    (folder / "README.md").unlink(missing_ok=True)  # it is written last, so the view is not finished without it
    record.write(folder / MARKER)
    find = HeadPredictor(head).out_of_fold if head else None
    shares = keep_shares(counts, recipe.limit, recipe.balance)
    view = View(policy, tokenizer, shares, recipe.augment, recipe.seed, find, recipe.subjects, recipe.focus)
    rows = view.write(corpus, folder)
    (folder / TRAINING_HASHES_FILE).unlink(missing_ok=True)  # models hold links to it
    write_training_hashes(folder, _rows_behind(folder, corpus), base=model_folder(recipe.model))
    finish(record.model_copy(update={"rows": rows}), folder)
    return rows


def _rows_behind(view: Path, corpus: Corpus) -> Iterator[Sample]:
    """The dataset's rows whose groups are in the view. Under a `limit`, they are far fewer than all."""
    import pyarrow.parquet as pq

    groups = set()
    for shard in view.glob("*.parquet"):
        with shard.open("rb") as stream:  # Arrow cannot open a path that is not UTF-8
            groups.update(pq.read_table(stream, columns=["group"])["group"].to_pylist())
    rows = (row for part in corpus.parts() for row in read_samples(part))
    return (row for row in rows if isinstance(row, Sample) and row.group in groups)


def _can_resume(view: Path, fingerprint: str) -> bool:
    try:
        earlier = ViewRecord.read(view)
        if earlier.checksums:
            check_outputs(earlier, view, content=True)
    except SofakeError:
        return False
    return earlier.fingerprint == fingerprint
