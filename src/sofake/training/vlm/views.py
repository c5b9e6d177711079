"""The training view: a dataset's rows as prompts and targets, stored, since the stock `trl` command cannot map them."""

import dataclasses
import itertools
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from sofake.core.errors import SofakeError
from sofake.core.files import write_file
from sofake.core.hashing import digest, seeded
from sofake.data.parquet_schema import ParquetRow, stored_image
from sofake.data.shards import write_parquet
from sofake.data.source import sample_name
from sofake.forge.stages.explain import TEMPLATE, holds, rationale, report
from sofake.imaging.boxes import Box, convert_box, whole_box
from sofake.imaging.degradations import AnnotatedImage, random_chain
from sofake.imaging.images import encode, resize
from sofake.metrics.explanation.faithfulness import check_claims
from sofake.schema.answers import write_answer
from sofake.schema.facts import ImageFacts, measure_truth
from sofake.schema.labels import TAMPERED
from sofake.schema.sample import Sample
from sofake.schema.verdicts import Verdict
from sofake.storage.models import Policy, told_of
from sofake.storage.steps import is_intact
from sofake.training.corpus import Corpus, collection_of, picture_of, samples
from sofake.training.rewards import has_substance
from sofake.training.vlm.curriculum import PRIORITY, priority
from sofake.training.vlm.lengths import answer_tokens

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    policy: Policy
    tokenizer: Any
    keep: dict[str, float]
    """For each class, the share of its rows to use."""
    augment: float
    seed: int
    find: Callable[[Image.Image, str, str], Verdict] | None = None
    """Gives a guided policy the out-of-fold finding for an image, its group and its collection."""
    subjects: bool = False
    """Targets name what the dataset says is in the picture."""
    focus: bool = False
    """Rows carry a priority, by which GRPO draws them."""

    def write(self, corpus: Corpus, folder: Path) -> int:
        """Write one shard for each part that has none yet, then the card. Returns the number of rows."""
        import pyarrow.parquet as pq

        files, labels, schema = [], Counter[str](), _schema(self.focus)
        for number, part in enumerate(tqdm(list(corpus.parts()), desc="Writing the training view", unit="shard")):
            path = folder / f"train-{number:06}.parquet"
            if not _is_written(path, schema):
                write_parquet(path, (row for sample in samples(part) for row in self._rows(sample, corpus)), schema)
            if written := pq.read_table(path, columns=["label"])["label"].to_pylist():
                files.append(path)
                labels.update(written)
        for label in self.keep:
            if not labels[label]:  # a small draw can miss a class
                files.append(folder / f"train-{label}.parquet")
                write_parquet(files[-1], [self._first_row(label, corpus)], schema)
                labels[label] = 1
        # `datasets` keys its cache on the card and not on the files, so the card must change when they do.
        stamp = digest([(path.stat().st_size, path.stat().st_mtime_ns) for path in files])
        paths = "".join(f"    - {path.name}\n" for path in files)
        config = (
            f"- config_name: default\n  description: content hash {stamp}\n  data_files:\n  - split: train\n    path:\n"
        )
        write_file(folder / "README.md", f"---\nconfigs:\n{config}{paths}---\n")
        return labels.total()

    def _first_row(self, label: str, corpus: Corpus) -> ParquetRow:
        whole_class = dataclasses.replace(self, keep=dict.fromkeys(self.keep, 0.0) | {label: 1.0})
        for sample in itertools.chain.from_iterable(map(samples, corpus.parts())):
            for row in whole_class._rows(sample, corpus):
                return row
        raise SofakeError(
            f"Every {label} row of {corpus.source.name} was skipped, so the model would never give that class. "
            "Mend them, or use other data."
        )

    def _rows(self, sample: Sample, corpus: Corpus) -> Iterator[ParquetRow]:
        rng = seeded(self.seed, sample.id)
        if rng.random() >= self.keep[sample.label] or (picture := picture_of(sample)) is None:
            return
        if sample.label == TAMPERED and picture.box is None:
            logger.warning("Skipped %s: it is tampered, and has no mask or box to learn from", sample_name(sample))
            return
        if rng.random() < self.augment:
            picture = random_chain(picture, rng)
        frame, size = self.policy.box_frame, picture.image.size
        box = picture.box and whole_box(convert_box(picture.box, size, frame), frame)
        collection = collection_of(sample, corpus.source.name)
        finding = self.find(picture.image, sample.group, collection) if self.find else None
        truth = self._truth(sample, picture, finding)
        reasoning = self._reasoning(sample, truth, box)
        row = {
            "image": stored_image(encode(resize(picture.image, (self.policy.image_size,) * 2))),
            "prompt": [{"role": "user", "content": self.policy.prompt(finding, size, picture.image)}],
            "completion": [{"role": "assistant", "content": write_answer(sample.label, reasoning, box)}],
            "label": sample.label,
            "box": box,
            "frame": frame,
            "group": sample.group,
            "facts": json.dumps(dataclasses.asdict(truth)),
            "claims": len(check_claims(reasoning, truth)),
        }
        yield row | {PRIORITY: priority(truth)} if self.focus else row

    def _truth(self, sample: Sample, picture: AnnotatedImage, finding: Verdict | None) -> ImageFacts:
        image = picture.image
        named = {"caption": sample.caption, "subject": sample.provenance.get("object")} if self.subjects else {}
        told = told_of(finding, image)
        return measure_truth(
            sample.label, image, picture.box, image.size, generator=sample.generator, told=told, **named
        )

    def _reasoning(self, sample: Sample, truth: ImageFacts, box: Box | None) -> str:
        """The first whose answer fits `max_tokens`, at which the model is cut off in use."""
        for text in _reasonings(sample, truth):
            tokens = answer_tokens(self.tokenizer, write_answer(sample.label, text, box))
            if tokens <= self.policy.max_tokens:
                return text
        raise SofakeError(
            f"`max_tokens: {self.policy.max_tokens}` cannot hold the answer for {sample_name(sample)}, which has "
            f"{tokens}, so the model would be cut off before its label. Raise it."
        )


def _reasonings(sample: Sample, truth: ImageFacts) -> Iterator[str]:
    """The row's own explanation, where a model or a person wrote it and it passes every check; then the templates."""
    if sample.explanation and sample.provenance.get("explained_by") != TEMPLATE:
        text = f"{report(truth.told)} {sample.explanation}".strip()
        if holds(text, truth) and has_substance(text):
            yield text
    if has_substance(text := rationale(truth)):
        yield text
    yield rationale(dataclasses.replace(truth, caption=None))


def keep_shares(counts: dict[str, int], limit: int | None, balance: bool) -> dict[str, float]:
    if not balance:
        return dict.fromkeys(counts, limit / sum(counts.values()) if limit else 1.0)
    each = min(*counts.values(), limit / len(counts)) if limit else min(counts.values())
    return {label: each / count for label, count in counts.items()}


def _is_written(path: Path, schema: Any) -> bool:
    """A shard that an earlier release began has other columns, and is written again."""
    import pyarrow.parquet as pq

    return is_intact(path) and pq.read_schema(path).names == schema.names


def _schema(focus: bool) -> Any:
    import datasets

    text = datasets.Value("string")
    turns = datasets.List({"role": text, "content": text})
    columns = {
        "image": datasets.Image(),
        "prompt": turns,
        "completion": turns,
        "label": text,
        "box": datasets.List(datasets.Value("float64")),
        "frame": datasets.List(datasets.Value("int32")),
        "group": text,
        "facts": text,
        "claims": datasets.Value("int32"),
    }
    return datasets.Features(columns | {PRIORITY: datasets.Value("float64")} if focus else columns).arrow_schema
