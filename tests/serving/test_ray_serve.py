import os
import re
import socket
import sys
from pathlib import Path

from support.commands import call
from support.pictures import photo

MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"

CLIENT = """
import sys, httpx2, ray
from concurrent.futures import ThreadPoolExecutor
from ray import serve
from replicas import app

ray.init(address="local", include_dashboard=False, num_cpus=2)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})
serve.run(app)
client = httpx2.Client(base_url=f"http://127.0.0.1:{sys.argv[1]}", timeout=60)
assert client.post("/v1/detect").status_code == 401
client.headers["Authorization"] = "Bearer s3cret"
assert "Drop images here" in client.get("/").text

def ask(number):
    [verdict] = client.post("/v1/detect", files={"file": (str(number), open("a.png", "rb"))}).json()["verdicts"]
    assert verdict["path"] == str(number)
    return verdict["explanation"]

print("replicas:", len(set(ThreadPoolExecutor(8).map(ask, range(60)))))
serve.shutdown()
"""


def test_the_manuals_deployment_answers_from_two_replicas(tmp_path):
    [deployment] = re.findall(r"```python\n(# replicas.py.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "replicas.py").write_text(deployment)
    (tmp_path / "panel.yaml").write_text("sources: ['which:process']")
    (tmp_path / "which.py").write_text(
        "import os\ndef process(image):\n    return {'label': 'real', 'explanation': str(os.getpid())}\n"
    )
    photo(0).save(tmp_path / "a.png")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        "SOFAKE_API_TOKEN": "s3cret",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]]),
    }
    assert "replicas: 2" in call(sys.executable, "-c", CLIENT, port, cwd=tmp_path, env=environment).stdout
