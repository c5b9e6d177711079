"""Running the same tasks in this process, in local processes or on a Ray cluster."""

import importlib.util
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tqdm import tqdm

from sofake.core.errors import SofakeError, suggest
from sofake.core.imports import require

Task = TypeVar("Task")
EXECUTORS = ("local", "ray")
_KILLED = (
    "A worker was killed, most often for lack of memory. Run the command again, perhaps with fewer --workers: "
    "finished work is kept."
)


@dataclass(frozen=True)
class Executor:
    kind: str = "local"
    workers: int = 1

    def __post_init__(self) -> None:
        if self.kind not in EXECUTORS:
            raise SofakeError(f"Unknown executor '{self.kind}'. {suggest(self.kind, EXECUTORS)}")
        if self.workers < 1:
            raise SofakeError("--workers must be at least 1.")
        if self.kind == "ray" and importlib.util.find_spec("ray") is None:
            require("ray", "ray")

    def run(self, start: Callable[[], Callable[[Task], None]], tasks: Sequence[Task], title: str) -> None:
        """Call `start` once in each worker, and what it returns on each task. Tasks store their own results."""
        if not tasks:
            return
        finished: Iterator[None]
        if self.kind == "ray":
            finished = _on_ray(start, tasks, self.workers)
        elif self.workers > 1:
            finished = _in_processes(start, tasks, self.workers)
        else:
            finished = map(start(), tasks)
        for _ in tqdm(finished, desc=title, total=len(tasks), unit="shard"):
            pass


class _Worker(Generic[Task]):
    """Starts on its first task, so that a refusal reaches the caller as that task's error."""

    def __init__(self, start: Callable[[], Callable[[Task], None]]) -> None:
        self._start = start
        self._work: Callable[[Task], None] | None = None

    def work(self, task: Task) -> None:
        self._work = self._work or self._start()
        self._work(task)


_worker: _Worker[Any]


def _start_process(start: Callable[[], Callable[[Task], None]]) -> None:
    global _worker
    _worker = _Worker(start)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed run would race the resumed one."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work_in_process(task: object) -> None:
    _worker.work(task)


def _in_processes(start: Callable[[], Callable[[Task], None]], tasks: Sequence[Task], workers: int) -> Iterator[None]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_process, (start,))
    try:
        for future in as_completed([pool.submit(_work_in_process, task) for task in tasks]):
            yield future.result()
    except BrokenProcessPool as error:
        raise SofakeError(_KILLED) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(start: Callable[[], Callable[[Task], None]], tasks: Sequence[Task], workers: int) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    cluster = os.environ.get("RAY_ADDRESS")
    if not cluster:
        # Despite its name, this keeps a local Ray on loopback on any system. Ray reads it when it is imported.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = require("ray", "ray")
    if ours := not ray.is_initialized():
        ray.init(**({"address": cluster} if cluster else {"address": "local", "include_dashboard": False}))
    gpus = int(ray.cluster_resources().get("GPU", 0) >= workers)
    actors = [ray.remote(num_gpus=gpus)(_Worker).remote(start) for _ in range(workers)]
    try:
        yield from ray.util.ActorPool(actors).map_unordered(lambda actor, task: actor.work.remote(task), tasks)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
        raise SofakeError(_KILLED) from error
    finally:
        for actor in actors:
            ray.kill(actor)
        if ours:
            ray.shutdown()
