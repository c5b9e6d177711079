"""CPU time of the near-duplicate search over 10,000 rows and over 100,000, as `build` and `audit` use it.

The hashes are those of pictures whose spectrum falls off as a photograph's does. One row in twenty is a noisy copy of
the row before it, and one in twenty is the same placeholder picture. Hashing is not timed.
"""

import time

import numpy as np
from PIL import Image

from sofake.data.audit.duplicates import NearDuplicates, perceptual_hash

SIDE = 32
REPEATS = 3


def hashes(count):
    rng = np.random.default_rng(0)
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE))) + 1 / SIDE
    placeholder = pixels = rng.uniform(0, 255, (SIDE, SIDE))
    for row in range(count):
        if row % 20 == 0:
            pixels = placeholder
        elif row % 20 == 10:
            pixels = pixels + rng.normal(0, 3, pixels.shape)
        else:
            pixels = 128 + 200 * np.fft.ifft2(np.fft.fft2(rng.normal(0, 0.04, (SIDE, SIDE))) / frequency).real
        yield perceptual_hash(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def search(values):
    start, found = time.process_time(), 0
    seen = NearDuplicates()
    for row, value in enumerate(values):
        found += bool(set(seen.matches(value)))
        seen.add(value, f"row {row}")
    return time.process_time() - start, found


def main():
    values, seconds = list(hashes(100_000)), []
    for rows in (10_000, 100_000):
        best, found = min(search(values[:rows]) for _ in range(REPEATS))
        seconds.append(best)
        print(f"{rows:,} rows: {best:.2f} s of CPU, {found:,} duplicates")
    print(f"ratio: {seconds[1] / seconds[0]:.1f}")


if __name__ == "__main__":
    main()
