"""Local workers, and one Ray cluster on loopback with two CPUs and two pretended GPUs."""

import functools
import signal
import sys

import pytest

import sofake
from sofake.core.executors import Executor, _actor_options
from support.builds import note_worker
from support.pictures import cheap_recipe, photo_folder
from support.workspaces import rows_of


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # despite its name, this keeps Ray on loopback
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        import ray

        ray.init(address="local", num_cpus=2, num_gpus=2, include_dashboard=False)
        yield
        ray.shutdown()


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Its generator is in the user's folder, where no worker starts. `alone/` holds what one process makes of it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "in_my_folder.py").write_text("from support.builds import paint")
    generator = {"name": "mine", "backend": "in_my_folder:paint", "options": {"fuse": str(tmp_path / "fuse")}}
    recipe = cheap_recipe(photo_folder(tmp_path / "photos", 16), generators=[generator])
    sofake.build(recipe, out="alone", audit=False)
    return recipe


def test_local_workers_make_the_same_rows(recipe, tmp_path):
    sofake.build(recipe, workers=2, audit=False)
    assert rows_of(tmp_path) == rows_of(tmp_path / "alone")


def test_surplus_actors_and_a_killed_one_end_with_the_same_rows(cluster, recipe, tmp_path, caplog):
    (tmp_path / "fuse").touch()
    sofake.build(recipe, executor="ray", workers=4, audit=False)
    assert caplog.text.count("A worker was lost") == 1
    assert rows_of(tmp_path) == rows_of(tmp_path / "alone")


def test_an_actor_gets_a_gpu_and_its_share_of_the_threads(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    Executor("ray", 1).run(functools.partial(functools.partial, note_worker), [tmp_path / "seen"], "Looking")
    assert (tmp_path / "seen").read_text() in ("2 threads, GPU 0", "2 threads, GPU 1")


@pytest.mark.parametrize(("gpus", "workers", "share"), [(0, 4, 0), (8, 4, 1), (2, 4, 0.5), (1, 6, 0.1666)])
def test_gpus_are_shared_when_there_are_too_few(gpus, workers, share):
    assert _actor_options({"CPU": 8, "GPU": gpus}, workers)["num_gpus"] == share


def test_each_local_worker_takes_another_accelerator(tmp_path, monkeypatch):
    """On a stand-in for torch that has two of them, and that holds each worker until both have chosen."""
    (tmp_path / "torch.py").write_text(f"""
import pathlib, time
class accelerator:
    device_count = lambda: 2
    def set_device_index(index):
        pathlib.Path({str(tmp_path)!r}, f"took-{{index}}").touch()
        deadline = time.time() + 60
        while len(list(pathlib.Path({str(tmp_path)!r}).glob("took-*"))) < 2 and time.time() < deadline:
            time.sleep(0.01)
""")
    monkeypatch.syspath_prepend(tmp_path)
    Executor("local", 2).run(functools.partial(functools.partial, exec), ["import torch"] * 2, "Importing")
    assert sorted(path.name for path in tmp_path.glob("took-*")) == ["took-0", "took-1"]


@pytest.mark.parametrize("kind", ["local", "ray"])
def test_a_task_that_always_kills_its_worker_ends_the_run(request, kind):
    if kind == "ray":
        request.getfixturevalue("cluster")
    start = functools.partial(functools.partial, signal.raise_signal)
    with pytest.raises(sofake.SofakeError, match="A worker was killed"):
        Executor(kind, 2).run(start, [signal.SIGKILL], "Dying")
