"""A server in this process, and sources that a test can hold up."""

import contextlib
import threading
import time

import httpx2

import sofake
from sofake.imaging.images import encode
from support.pictures import photo


class Gate:
    """Judges an image by its width, and waits while it is shut."""

    batch_size = 8

    def __init__(self):
        self.open, self.entered, self.batches = threading.Event(), threading.Event(), []

    def examine(self, inputs):
        self.entered.set()
        assert self.open.wait(60)
        self.batches.append([entry.image.width for entry in inputs])
        return [sofake.Evidence(label="real", details={"width": entry.image.width}) for entry in inputs]


gate = Gate()


def upload(width, name=None):
    return "file", (name or f"{width}.png", encode(photo(0, (width, 128))))


@contextlib.contextmanager
def served(model, **options):
    """A client for the server, which is closed afterwards."""
    server = sofake.serve(model, port=0, block=False, **{"api_only": True} | options)
    try:
        with httpx2.Client(base_url=server.local_url, timeout=60) as client:
            yield client
    finally:
        gate.open.set()
        server.close()


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def metric(client, name):
    lines = (line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines())
    return next((float(value) for key, value in lines if key == name), 0)


def waiting(client, queue="verdicts"):
    return metric(client, f'sofake_waiting_images{{queue="{queue}"}}')
