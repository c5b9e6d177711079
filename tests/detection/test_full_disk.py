"""A disk that fills up. A limit on the size of files stands in for it, in a process of its own."""

import json

from support.commands import python
from support.pictures import class_folders

_RUN_WITH_LIMITS = """
import contextlib, io, json, resource
from sofake.cli.main import main

def run(limit, *command):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    said = io.StringIO()
    with contextlib.redirect_stderr(said), contextlib.redirect_stdout(io.StringIO()):
        code = main(command)
    print(json.dumps([code, said.getvalue().strip().splitlines()[-1:]]))

for limit in (0, 9000, resource.RLIM_INFINITY):
    run(limit, "detect", "data", "--model", "support.detectors:by_marks", "--out", "out", "--report", "review.html")
    run(limit, "calibrate", "support.detectors:by_marks", "data", "--false-alarm-rate", "0.2")
"""


def test_detect_and_calibrate_name_the_cause_and_then_go_on(tmp_path):
    class_folders(tmp_path / "data", 25)
    *full, detected, calibrated = map(json.loads, python(_RUN_WITH_LIMITS, cwd=tmp_path).splitlines())
    assert [(code, "Free some space" in said or "too large" in said) for code, [said] in full] == [(2, True)] * 4
    assert (detected[0], calibrated[0]) == (0, 0)
