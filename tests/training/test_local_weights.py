"""A local model's weights count by their content, so a copy or a touch costs no training."""

import os
import shutil

from sofake.models.checkpoints import local_version


def test_weights_count_by_their_content(tmp_path):
    weights = tmp_path / "model" / "model.safetensors"
    weights.parent.mkdir()
    weights.write_bytes(b"first")
    os.utime(weights, (5, 5))
    version = local_version(str(weights.parent))
    copy = shutil.copytree(weights.parent, tmp_path / "copy", copy_function=shutil.copy)
    assert local_version(str(copy)) == version
    weights.write_bytes(b"other")
    os.utime(weights, (5, 5))
    assert local_version(str(weights.parent)) != version
    assert local_version("owner/name") == []
