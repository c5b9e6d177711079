"""Adding a tenth more rows to a config should cost at most a fifth of its first build.

No model runs, so the share that `--add` spends on the old rows is as large as it gets. Every step ends with the audit.
"""

import sys
import tempfile
import time
from pathlib import Path

from measure import picture

import sofake

PHOTOGRAPHS = int(sys.argv[1]) if sys.argv[1:] else 500


def paint(request):
    return picture(request.seed, request.size)


def add_photographs(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        picture(number, (800, 600)).save(folder / f"{number}.jpg", quality=90)


def build(recipe, out, **options):
    """The CPU time, and the rows that the config then has."""
    start = time.process_time()
    record = sofake.build(recipe, out=out, **options)
    return time.process_time() - start, record["audit"]["rows"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        photos, out = Path(folder, "photos"), Path(folder, "workspace")
        add_photographs(photos, range(PHOTOGRAPHS))
        first = {"name": "first", "backend": "add_rows:paint"}
        recipe = {
            "sources": [{"kind": "folder", "path": str(photos)}],
            "generators": [first],
            "editors": ["splice", "removal"],
        }
        build(recipe | {"limit": 6}, Path(folder, "warm-up"))  # the imports happen here, off the clock
        whole, rows = build(recipe, out)
        print(f"first build: {rows} rows, {whole:.1f} s of CPU")

        def add(what, changed, before):
            seconds, after = build(changed, out, add=True)
            print(f"{what}: {(after - before) / rows:.1%} more rows, {seconds:.1f} s, ratio {seconds / whole:.3f}")
            return after

        add_photographs(photos, range(PHOTOGRAPHS, PHOTOGRAPHS * 11 // 10))
        grown = add("photographs", recipe, rows)
        add("a generator", recipe | {"generators": [first, first | {"name": "second", "weight": 0.28}]}, grown)


if __name__ == "__main__":
    main()
