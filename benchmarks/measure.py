"""What the benchmarks share: a clock, a peak-memory gauge, and pictures to work on."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def isolated(function, *arguments):
    """The function's result and its peak resident memory in MB, from a fresh process. It needs Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    result = function(*arguments)
    # Not getrusage, whose peak is inherited from the parent.
    return result, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def picture(seed, size, grain=5):
    """Smooth random colour with some grain."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(20, 235, (8, 8, 3), dtype=np.uint8)).resize(size, Image.Resampling.BICUBIC)
    noise = rng.integers(-grain, grain + 1, (size[1], size[0], 1), dtype=np.int16)
    return Image.fromarray(np.clip(np.asarray(smooth) + noise, 0, 255).astype(np.uint8))
