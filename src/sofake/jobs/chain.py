"""`sofake run`: every link, one after another. Each skips what it has already finished."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sofake.benchmark.report import render_report
from sofake.core.errors import Conflict, SofakeError, suggest
from sofake.core.files import PathLike, read_json, write_file, write_json
from sofake.core.folders import check_has_images
from sofake.core.names import DATASET, HEAD, POLICY
from sofake.core.records import Sample
from sofake.core.settings import read_yaml
from sofake.core.version import FORMAT_VERSION
from sofake.data.reader import open_source
from sofake.data.source import read_samples
from sofake.data.store import read_configs
from sofake.jobs.datasets import audit, build, pull
from sofake.jobs.scoring import SECTION_FILE, evaluate
from sofake.jobs.starter import starter_recipes
from sofake.jobs.training import merge, prepare, train
from sofake.jobs.workspace import check_apart, init, locate_recipe
from sofake.models.stored import read_description, training_note

logger = logging.getLogger(__name__)


def run(
    *,
    out: PathLike = ".",
    photos: PathLike | None = None,
    generated: PathLike | None = None,
    ood: PathLike | None = None,
    source: PathLike | None = None,
    per_class: int | None = None,
    recipe: str = "smolvlm-256m",
    replace: bool = False,
) -> dict[str, Any]:
    """Make the dataset, train both models, score them, and write the cards and the report. Returns the scores.

    With `source`, such as "set", the data is pulled and not built: `per_class` rows of each class from it, and from
    the published OOD or `ood`. `replace` allows redoing the steps that were finished with other inputs or settings.
    """
    workspace = Path(out)
    _check_options(photos, generated, None if source else ood, source, per_class)
    check_apart(out, (photos, generated, ood))
    init(workspace)
    if not ((recipes := locate_recipe(recipe, out, "trl_recipes")) / "sft.yaml").exists():
        known = [path.parent.name for path in workspace.glob("trl_recipes/*/sft.yaml")]
        raise SofakeError(f"There is no recipe '{recipe}'. {suggest(recipe, known)}")

    def step(title: str, job: Callable[..., dict[str, Any]], subject: Any, **options: Any) -> dict[str, Any]:
        logger.info(title)
        try:
            return job(subject, out=workspace, **options)
        except Conflict:
            if not replace:
                raise
        return job(subject, out=workspace, replace=True, **options)

    if source:
        for config, name in (("set", source), ("ood", ood or "ood")):
            step(f"1/5 Pulling {config}", pull, name, config=config, per_class=per_class, explain=True)
    else:
        for values in starter_recipes(workspace, photos, generated, ood):
            step(f"1/5 Building {values['config']}", build, values, audit=False)
    if any("audit" not in config for config in read_configs(workspace / DATASET).values()):
        audit(out=workspace)
    step(
        "2/5 Training the evidence head",
        train,
        workspace / "trl_recipes" / "evidence.yaml",
        overrides={"output": HEAD},
    )
    step("3/5 Preparing So-Fake-R1", prepare, recipes)
    for stage, target in (("sft", None), ("grpo", POLICY)):
        values = read_yaml(recipes / f"{stage}.yaml")
        step(f"3/5 Training So-Fake-R1: {stage.upper()}", train, recipes / f"{stage}.yaml")
        step(f"3/5 Merging the {stage.upper()} adapter", merge, workspace.absolute() / values["output_dir"], to=target)
    logger.info("4/5 Scoring both models")
    results = [_scored(workspace, model, config) for model in (HEAD, POLICY) for config in ("set", "ood")]
    logger.info("5/5 Writing the report")
    return _report(workspace, results)


def _check_options(photos: Any, generated: Any, ood: Any, source: Any, per_class: int | None) -> None:
    if source and (photos or generated):
        raise SofakeError("--from pulls the data, and --photos and --generated build it. Use one way or the other.")
    if bool(source) != (per_class is not None):
        raise SofakeError("--from and --per-class go together, as in: sofake run --from set --per-class 300")
    for folder in filter(None, (photos, generated, ood)):
        check_has_images(Path(folder))


def _scored(workspace: Path, model: str, config: str) -> dict[str, Any]:
    """The scores come from the workspace's own `evaluate` module, just as anyone else's would."""
    import evaluate as hub_evaluate

    result = evaluate(model, DATASET, out=workspace, config=config)
    folder, metric = (
        Path(result["folder"]),
        hub_evaluate.load(str(workspace.absolute() / "sofake-metrics"), keep_in_memory=True),
    )
    parts = open_source(workspace / DATASET, config).parts(result["dataset"]["split"])
    rows = (row for part in parts for row in read_samples(part) if isinstance(row, Sample))
    with (folder / "predictions.jsonl").open(encoding="utf-8") as lines:
        for prediction in map(json.loads, lines):
            row = next(row for row in rows if row.id == prediction["id"])
            metric.add(
                prediction=prediction | {"mask": prediction["mask"] and folder / prediction["mask"]},
                reference=vars(row),
            )
    return result | {"scores": metric.compute()}


def _report(workspace: Path, results: list[dict[str, Any]]) -> dict[str, Any]:
    models = [read_description(workspace / name) for name in (HEAD, POLICY)]
    sections = [read_json(Path(result["folder"], SECTION_FILE)) for result in results]
    sections.sort(key=lambda shown: shown["result"]["model"]["name"] != POLICY)  # its examples have explanations
    write_file(workspace / "runs" / "report.html", render_report(sections, models[0]["history"] | models[1]["history"]))
    configs = read_configs(workspace / DATASET)
    summary = {
        "format_version": FORMAT_VERSION,
        "note": training_note(models[0]),
        "source_images": models[0]["trained_on"]["groups"],
        "failed": sum(sum(configs[name]["failed"].values()) for name in ("set", "ood"))
        + sum(r["failed"] for r in results),
        "audit": {name: configs[name]["audit"]["faults"] for name in ("set", "ood")},
        "results": [
            result | {"folder": Path(result["folder"]).relative_to(workspace).as_posix()} for result in results
        ],
    }
    write_json(workspace / "runs" / "scores.json", summary)
    return summary
