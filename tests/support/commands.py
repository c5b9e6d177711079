"""Running things as a user does: in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def call(*command, cwd, env=None, expect=0):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == expect, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def python(code, *, cwd, env=None):
    return call(sys.executable, "-c", code, cwd=cwd, env=env).stdout
