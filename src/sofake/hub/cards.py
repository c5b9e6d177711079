"""Cards, made from what was measured. With a namespace, their snippets name the repositories on the Hub."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CardData, DatasetCardData, EvalResult, ModelCardData, SpaceCardData
from markupsafe import Markup

from sofake.core.errors import SofakeError
from sofake.core.names import DATASET, PREVIEW_FILE
from sofake.core.resources import render
from sofake.data.published import SO_FAKE
from sofake.hub.licenses import hub_license
from sofake.hub.results import other_metric_version
from sofake.models.checkpoints import training_note
from sofake.storage.configs import read_configs
from sofake.storage.models import ModelRecord, PolicyRecord
from sofake.storage.results import read_scores
from sofake.storage.shard_names import shard_patterns

_TAGS = ["image-forensics", "deepfake-detection", "so-fake"]
_SIZES = ((10**3, "n<1K"), (10**4, "1K<n<10K"), (10**5, "10K<n<100K"), (10**6, "100K<n<1M"), (10**7, "1M<n<10M"))


def dataset_card(folder: Path, namespace: str | None = None) -> str:
    configs = read_configs(folder, skip_damaged=True)
    rows = sum(split.rows for config in configs.values() for split in config.splits.values())
    license = hub_license([name for config in configs.values() for name in config.licenses])
    data = DatasetCardData(
        pretty_name="sofake",
        license=license,
        license_name="stated-in-each-row" if license == "other" else None,  # the Hub refuses `other` without one
        task_categories=["image-classification", "image-segmentation"],
        size_categories=[next((name for limit, name in _SIZES if rows < limit), "10M<n<100M")],
        tags=_TAGS,
        configs=[
            {
                "config_name": name,
                # `datasets` keys its cache on this YAML and not on the files. Without the hash it would serve old rows.
                "description": f"{config.origin}, content hash {config.content_hash}",
                "data_files": [
                    {"split": split, "path": [f"{name}/{pattern}" for pattern in shard_patterns(entry.files)]}
                    for split, entry in config.splits.items()
                ],
            }
            for name, config in configs.items()
        ],
    )
    body = render(
        "dataset_scripts/dataset_card.md",
        name=_hub_id(DATASET, namespace),
        configs=configs,
        sheets={name: f"{name}/{PREVIEW_FILE}" for name in configs if (folder / name / PREVIEW_FILE).exists()},
        as_code=_as_code,
        citation=SO_FAKE,
    )
    return _card(data, body)


def model_card(model: ModelRecord, folder: Path, namespace: str | None = None) -> str:
    if model.trained_on is None:
        raise SofakeError(f"{folder} holds a model that has not been trained. Put a merged model there.")
    name, results, trained = folder.resolve().name, read_scores(folder), model.trained_on.dataset
    measured = [
        EvalResult(
            task_type="image-classification",
            dataset_type=_hub_id(result.dataset.name, namespace),
            dataset_name=result.dataset.name,
            dataset_config=result.dataset.config,
            dataset_split=result.dataset.split,
            metric_type=key,
            metric_value=round(value, 4),
        )
        for result in results
        for key, value in result.scores.items()
        if value is not None
    ]
    data = ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="image-text-to-text" if isinstance(model, PolicyRecord) else "image-classification",
        base_model=model.base_model if "/" in model.base_model else None,
        datasets=[_hub_id(trained, namespace)] if "/" in _hub_id(trained, namespace) else None,
        tags=_TAGS,
        eval_results=measured or None,
    )
    body = render(
        "hub_model/model_card.md",
        title=name,
        name=_hub_id(name, namespace),
        dataset=_hub_id(trained, namespace),
        model=model,
        note=training_note(model),
        results=results,
        other_metric_version=other_metric_version,
        as_code=_as_code,
        citation=SO_FAKE,
    )
    return _card(data, body)


def space_card(title: str, sdk: str, body: str, **settings: Any) -> str:
    return _card(SpaceCardData(title=title, sdk=sdk, license="apache-2.0", **settings), body)


def _card(metadata: CardData, body: str) -> str:
    return f"---\n{metadata.to_yaml()}\n---\n{body}"


def _hub_id(name: str, namespace: str | None) -> str:
    return f"{namespace}/{name}" if namespace and name.startswith("sofake") and "/" not in name else name


def _as_code(value: Any) -> Markup:
    """YAML as an indented block, which nothing inside it can close."""
    lines = yaml.safe_dump(value, sort_keys=False, default_flow_style=None).splitlines()
    return Markup("\n".join(f"    {line}" for line in lines))
