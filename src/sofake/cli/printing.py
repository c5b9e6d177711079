"""Results as lines for a person to read."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sofake.core.text import figure

Record = dict[str, Any]

_HANDFUL = 50
_RUN_KEYS = ("balanced_accuracy", "f1_macro", "auroc", "iou", "box_iou", "rouge_l", "unparsed")
_FAITHFULNESS_KEYS = (
    *("explanation_faithfulness", "explanation_claims"),
    *("explanation_faithfulness_shuffled", "explanation_faithfulness_constant"),
)


def describe(command: str, result: Record, options: Record) -> Iterator[str]:
    if command == "run":
        return _run(result, options)
    if command == "build" and options.get("dry_run"):
        return _plan(result)
    printers = {"init": _init, "build": _config, "pull": _config, "audit": _audit, "eval": _result, "score": _result}
    return (printers | {"leaderboard": _board, "push": _pushed, "calibrate": _calibrated}).get(command, _trained)(
        result
    )


def _table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _score(result: Record, key: str) -> str:
    return figure(result["scores"][key], result["intervals"].get(key))


def _run(summary: Record, options: Record) -> Iterator[str]:
    for config in ("set", "ood"):
        results = [result for result in summary["results"] if result["dataset"]["config"] == config]
        data, chance = results[0]["dataset"], results[0]["baselines"]["commonest_class"]
        yield f"{config} / {data['split']}: {data['rows']} rows from {data['groups']} source images"
        explains = any(result["scores"]["explanation_faithfulness"] is not None for result in results)
        keys = _RUN_KEYS + _FAITHFULNESS_KEYS if explains else _RUN_KEYS
        rows = [[key, *(_score(result, key) for result in results), figure(chance[key])] for key in keys]
        yield from _table([["", *(result["model"]["name"] for result in results), "chance"], *rows])
        yield from (f"{result['model']['name']}: {warning}" for result in results for warning in result["warnings"])
        yield from (f"Audit: {fault}" for fault in summary["audit"][config])
        yield ""
    workspace = Path(options.get("out", "."))
    yield "Brackets hold 95% intervals. Chance is what always giving the commonest class would score."
    yield summary["note"]
    if summary["failed"]:
        yield f"{summary['failed']} inputs failed. The causes are under {workspace / 'runs' / 'data'}, in drops/."
    yield ""
    yield f"The report is {workspace / 'runs' / 'report.html'}. Next:"
    last_model = summary["results"][-1]["model"]["name"]
    yield f"    sofake detect --model {shlex.quote(str(workspace / last_model))} IMAGE"
    if summary["source_images"] < _HANDFUL:
        yield "A model trained on a handful of photographs only demonstrates the chain. For a useful one:"
        yield "    sofake run --out mine --photos DIR --generated DIR"


def _init(result: Record) -> Iterator[str]:
    yield f"Wrote {', '.join(result['metrics'])}, and {len(result['recipes'])} recipes that were not there."


def _plan(plan: Record) -> Iterator[str]:
    def count(rows: int | None) -> str:
        return "?" if rows is None else f"{rows:,}"

    yield f"Config '{plan['config']}', from {count(plan['photographs'])} photographs."
    rows = [["class", "made by", "backend", "rows"], ["real", "", "", count(plan["real_rows"])]]
    for label, makers in (("full_synthetic", plan["generators"]), ("tampered", plan["editors"])):
        rows += [[label, maker["name"], maker["backend"], count(maker["rows"])] for maker in makers]
    yield from _table(rows)
    yield f"Cap on requests to services: {plan['max_requests'] or 'none'}."
    yield from (f"To download: {name}" for name in plan["downloads"])
    yield from (f"Missing: {problem}" for problem in plan["missing"])


def _config(config: Record) -> Iterator[str]:
    yield f"Config '{config['config']}' ({config['origin']}), content hash {config['content_hash']}"
    yield from (f"  {name}: {_counts(split['labels'])}" for name, split in config["splits"].items())
    if additions := config.get("additions"):
        yield f"Grown by --add: {' rows, then '.join(str(addition['rows']) for addition in additions)} rows."
    for title, key in (("Dropped", "drops"), ("Failed", "failed")):
        if config[key]:
            yield f"{title}: {_counts(config[key])}. See runs/data/{config['config']}/drops."
    yield from (f"{count} {note}." for note, count in config["notes"].items())
    yield from (f"Audit: {fault}" for fault in config.get("audit", {}).get("faults", ()))


def _audit(audit: Record) -> Iterator[str]:
    for name, report in audit["configs"].items():
        yield f"{name}: {report['rows']} rows"
        yield from (f"  {split}: {_counts(labels)}" for split, labels in report["labels"].items())
        yield f"  categories: {_counts(report['categories'])}"
        if report["shortcut_auroc"] is not None:
            auroc = figure(report["shortcut_auroc"], report["shortcut_interval"])
            yield f"  shortcut_auroc {auroc} for {report['shortcut_class']}; worst feature: {report['worst_feature']}"
        yield from (f"  {remark}" for remark in report["remarks"])
        yield from (f"  Fault: {fault}" for fault in report["faults"])
    yield "Passed." if audit["passed"] else "Failed."


def _trained(run: Record) -> Iterator[str]:
    if held := run.get("held_out"):
        keys = [key for key in ("balanced_accuracy", "auroc", "iou", "iou_ungated") if held.get(key) is not None]
        scores = ", ".join(f"{key} {figure(held[key])}" for key in keys)
        yield f"On held-out {'collections' if 'by_collection' in held else 'groups'}: {scores}."
    yield from run.get("warnings", ())
    if run.get("learnt") is False:
        yield f"{run['output']} is no better than the model that it started from."
    else:
        yield f"{run['output']} is ready."


def _result(result: Record) -> Iterator[str]:
    from sofake.benchmark.baselines import comparable_baselines  # here, so that `sofake --help` imports nothing heavy
    from sofake.benchmark.wording import key_findings
    from sofake.storage.results import ResultSummary

    summary = ResultSummary(**result)
    data, baselines = result["dataset"], comparable_baselines(summary)
    warnings = list(summary.warnings)
    if summary.is_on_training_rows:
        yield warnings.pop(0)
    yield f"{result['model']['name']} on {data['config'] or data['name']} / {data['split']}, {data['rows']} rows"
    keys = [key for key, value in result["scores"].items() if value is not None]
    rows = [[key, _score(result, key), *(figure(scores[key]) for scores in baselines.values())] for key in keys]
    yield from _table([["", "score (95% interval)", *(name.replace("_", " ") for name in baselines)], *rows])
    if "generator_mean" in result:
        yield from ("", *_by_generator(result))
    if result["robustness"]:
        shown = ["balanced_accuracy" if "balanced_accuracy" in keys else "binary_balanced_accuracy", "iou"]
        rows = [[name, *(_score(entry, key) for key in shown)] for name, entry in result["robustness"].items()]
        yield from ("", *_table([["", *shown], *rows]))
    yield from ("", *key_findings(summary))
    yield from (*warnings, *result["notes"], *filter(None, [result["model"]["note"]]))
    yield f"The report is {Path(result['folder'], 'report.html')}."


def _by_generator(result: Record) -> Iterator[str]:
    mean = result["generator_mean"]
    keys = [key for key, value in mean["scores"].items() if value is not None]
    entries = [(name, entry) for name, entry in result["slices"]["generator"].items() if "real_rows" in entry]
    rows = [[name, *(_score(entry, key) for key in keys)] for name, entry in [*entries, ("mean", mean)]]
    return _table([["generator, against real", *keys], *rows])


def _board(board: Record) -> Iterator[str]:
    rows = [
        [row["rank"] or "", row["model"], _score(row, board["by"]), figure(row["p_value"])] for row in board["rows"]
    ]
    yield from _table([["rank", "model", board["by"], "p against the leader"], *rows])
    if table := board.get("table"):
        rows = [[row["model"], *map(_starred, row["values"], row["best"])] for row in table["rows"]]
        yield from ("", table["caption"].replace("is in bold", "has a star"), *_table([["", *table["columns"]], *rows]))
    yield from ("", board["verdict"], *board["warnings"], *board["notes"])
    yield f"Wrote {', '.join(board['files'])}."


def _starred(value: float | None, best: bool) -> str:
    return figure(value) + "*" * best


def _calibrated(report: Record) -> Iterator[str]:
    columns = {"auroc": "AUROC", "recall": "forgeries flagged", "false_alarm_rate": "real images flagged"}
    yield f"{report['real']} real and {report['forged']} forged images, in {report['groups']} groups."
    yield "Each is scored by a fit that never saw its group. Brackets hold 95% intervals."
    entrants = {"the panel": report["held_out"]} | {f"{name} alone": each for name, each in report["sources"].items()}
    rows = [
        [name, *(figure(held_out["scores"][key], held_out["intervals"].get(key)) for key in columns)]
        for name, held_out in entrants.items()
    ]
    yield from _table([["", *columns.values()], *rows])
    if report["held_out"]["intervals"]["auroc"][0] <= 0.5:
        yield "On these images the panel is not clearly better than chance."
    if report["failed"]:
        yield f"{report['failed']} images could not be read or judged, and were left out."
    yield f"Wrote {report['output']}. Use it with:"
    yield f"    sofake detect --model {shlex.quote(report['output'])} IMAGE"


def _pushed(result: Record) -> Iterator[str]:
    for repository in result["repositories"]:
        files = repository["files"]
        title = f"{repository['id']} ({repository['type']})"
        if repository.get("skipped"):
            yield f"{title}: skipped. {repository['skipped']}"
            continue
        sent = "" if repository.get("sent") is None else f", {len(repository['sent'])} sent"
        yield f"{title}: {len(files)} files, {sum(files.values()) / 1e6:.1f} MB{sent}"
        yield from (f"    {name}  {size:,}" for name, size in files.items() if result["dry_run"])
        yield from (f"    removed {name}" for name in repository["removed"])
    if result["dry_run"]:
        yield "Nothing was sent, and the Hub was not asked what it already holds."
        return
    for title, public in (("Public, for anyone to read", True), ("Private", False)):
        if names := [repository["id"] for repository in result["repositories"] if repository["public"] is public]:
            yield f"{title}: {', '.join(names)}."
