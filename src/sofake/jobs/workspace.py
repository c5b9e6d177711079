"""The workspace: the folder that commands work in."""

from pathlib import Path
from typing import Any

from sofake.core.files import PathLike, write_file
from sofake.core.resources import bundled


def init(out: PathLike = ".") -> dict[str, Any]:
    """Write the metric modules, and copy in each recipe that is absent. No recipe is ever overwritten."""
    from sofake.hub.metric_bundle import MODULES, write_metric_module

    for name in MODULES:
        write_metric_module(name, Path(out))
    copied = []
    for folder in ("trl_recipes", "dataset_scripts"):
        for source in sorted(bundled(folder).rglob("*.yaml")):
            name = source.relative_to(bundled("."))
            if source.name != "generators.yaml" and not (out / name).exists():
                write_file(out / name, source.read_bytes())
                copied.append(name.as_posix())
    return {"metrics": list(MODULES), "recipes": copied}


def locate(name: PathLike, out: PathLike) -> str:
    """A dataset or model as the user named it: from here if it is here, or else from the workspace."""
    inside = Path(out, name)
    if Path(name).exists() or inside.exists():
        # A checkout holds `trl_recipes/` too, so a bare name means the workspace's own where it has one.
        return str((inside if inside.exists() else Path(name)).absolute())
    return str(name)


def locate_recipe(name: PathLike, out: PathLike, folder: str) -> Path:
    """A recipe by its path, or a shipped one by its name alone, as in `so-fake-set` or `smolvlm-256m/sft`."""
    names = (str(name), f"{folder}/{name}", f"{folder}/{name}.yaml")
    places = (Path(root, each) for each in names for root in (out, ".", bundled(".")))
    return next((path for path in places if path.exists()), Path(name))
