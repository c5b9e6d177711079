"""Building 2,000 and 20,000 rows with stages that need no model: time should grow tenfold, and memory not at all."""

import functools
import tempfile
from pathlib import Path

from measure import isolated, picture, timed

import sofake


def build(photos, rows, out):
    recipe = {
        "sources": [{"kind": "folder", "path": str(photos)}],
        "limit": rows // 2,
        "encoding": {"sizes": [[96, 96]]},
        "editors": ["copy-move"],
    }
    job = functools.partial(sofake.build, recipe, out=out, audit=False)  # the imports happen here, off the clock
    return timed(job), sum(split["rows"] for split in job()["splits"].values())


def main():
    with tempfile.TemporaryDirectory() as folder:
        (photos := Path(folder, "photos")).mkdir()
        for number in range(10_000):
            picture(number, (128, 128)).save(photos / f"{number}.jpg")
        measured = []
        for wanted in (2_000, 20_000):
            (seconds, rows), peak = isolated(build, photos, wanted, Path(folder, str(wanted)))
            measured.append((seconds / rows, peak))
            print(f"{rows} rows: {seconds:.1f} s, peak {peak:.0f} MB")
    (small_time, small_peak), (large_time, large_peak) = measured
    print(f"time for each row: ratio {large_time / small_time:.2f}; memory: ratio {large_peak / small_peak:.2f}")


if __name__ == "__main__":
    main()
