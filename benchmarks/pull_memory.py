"""Peak memory of `sofake pull` on one Parquet file of 8 row groups, and on one of 64."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import isolated, picture

import sofake
from sofake.imaging.images import encode


def pull(file, out):
    return sofake.pull(file, out=out, config="ood")["splits"]["test"]["rows"]


def main():
    images = [{"bytes": encode(picture(seed, (512, 512), grain=100), "BMP"), "path": None} for seed in range(32)]
    group, peaks = pa.table({"image": images, "label": ["real"] * len(images)}), []
    for groups in (8, 64):
        with tempfile.TemporaryDirectory() as folder:
            with pq.ParquetWriter(file := Path(folder, "test.parquet"), group.schema) as writer:
                for _ in range(groups):
                    writer.write_table(group)
            rows, peak = isolated(pull, file, folder)
            peaks.append(peak)
            print(f"{rows} rows, {groups} row groups of {group.nbytes / 2**20:.0f} MB: peak {peak:.0f} MB")
    print(f"ratio: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
