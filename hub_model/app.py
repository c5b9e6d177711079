"""The demo Space. It runs the copy of sofake in `vendor/`, on the model that `demo.json` names."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "vendor"))

import sofake
from sofake.hub.demo import launch

if __name__ == "__main__":
    model = json.loads(Path(__file__).with_name("demo.json").read_text())["model"]
    # Spaces set this variable. Anywhere else the page stays on loopback.
    launch(sofake.load_detector(model), host=os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"))
