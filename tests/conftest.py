import functools
import gc
import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

HERE = Path(__file__).parent
os.environ |= {
    # The models are tiny, and the tests run two at a time: more threads would only fight over the cores.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_XET": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # No test downloads these two. One that asks for `tiny` gets a tiny model for the first.
    "SOFAKE_QUALITY_MODEL": "none",
    "SOFAKE_CROSSCHECK_MODEL": "none",
    "PYTHONPATH": os.pathsep.join([str(HERE / "support" / "network"), str(HERE)]),
}
os.environ.pop("RAY_ADDRESS", None)
os.environ.pop("SOFAKE_MIRROR", None)
USUAL_GC_THRESHOLD = gc.get_threshold()
runpy.run_path(str(HERE / "support" / "network" / "sitecustomize.py"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries are imported by now, and no later search for garbage need look at them."""
    gc.freeze()
    gc.set_threshold(*USUAL_GC_THRESHOLD)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(name)` is the folder of a tiny model, made on first use."""

    @functools.cache
    def folder(name):
        from support.tiny import vision, vlms

        save = vlms.save_vlm if name in vlms.SIDES else vision.save_model
        return str(save(name, tmp_path_factory.mktemp("models") / name))

    os.environ["SOFAKE_QUALITY_MODEL"] = folder("siglip")
    return folder


@pytest.fixture(autouse=True)
def _quality_model_only_with_tiny(request, monkeypatch):
    """So that no test depends on which ran before it."""
    if "tiny" not in request.fixturenames:
        monkeypatch.setenv("SOFAKE_QUALITY_MODEL", "none")


@pytest.fixture(scope="session")
def chain(tmp_path_factory, tiny, worker_id):
    """A workspace after `sofake run` on tiny models. Tests that change it work on a copy.

    The first worker to need it makes it, and each worker gets a copy of its own.
    """
    import sofake
    from support.workspaces import tiny_workspace

    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    original = shared / "chain"
    with FileLock(shared / "chain.lock"):
        if not (original / "runs" / "scores.json").exists():
            sofake.run(out=tiny_workspace(original, tiny))
            (shared / "quality-model").write_text(tiny("siglip"))
    # Each worker has tiny models of its own, and another's name would have the explanations checked again.
    os.environ["SOFAKE_QUALITY_MODEL"] = (shared / "quality-model").read_text()
    return shutil.copytree(original, shared / f"chain-{worker_id}")


@pytest.fixture(scope="session")
def remote_code_cache(tmp_path_factory):
    """Where transformers copies a model's code. One folder serves all tests, as Python imports that package once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path_factory.mktemp("modules")))
        yield


@pytest.fixture
def workspace(chain, tmp_path):
    return shutil.copytree(chain, tmp_path / "workspace")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, checks its exit code, and returns its output: parsed, if `--json` was given."""
    from sofake.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert code == expect, out + err[-3000:]
        if expect == 2:
            assert out == ""
            return err[err.rindex("sofake: ") :]
        if "--json" in arguments:
            return [json.loads(line) for line in out.splitlines()] if arguments[0] == "detect" else json.loads(out)
        return out

    return run


@pytest.fixture
def services():
    from support.servers.services import Services

    with Services() as server:
        yield server


@pytest.fixture
def hub(monkeypatch):
    """A stand-in Hub, which this process's Hub client talks to."""
    from huggingface_hub import constants

    from support.servers.hub import Hub

    with Hub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(HERE / "no-token"))
        monkeypatch.setenv("HF_TOKEN", "")
        yield server


@pytest.fixture
def page():
    from support.browser import chromium

    with chromium() as browser:
        yield browser.new_page()
