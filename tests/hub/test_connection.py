"""A push through a network that misbehaves."""

import contextlib
import socket
import threading
import time
import types

import httpx2
import pytest
from huggingface_hub import get_session, set_client_factory
from huggingface_hub.utils import _http

import sofake
from sofake.hub.remote import connection
from support.pictures import class_folders
from support.servers.hub import Repo

STEPS = [
    "/whoami",
    "/api/datasets/ns/sofake",
    "/tree/",
    "/commits/",
    "/preupload/",
    "/batch",
    "/blobs/",
    "/validate-yaml",
    "/commit/",
    "/repos/create",
    "/resolve/",
]
PAGE = b"<html>Sign in to this network</html>"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connection")
    sofake.pull(class_folders(folder / "data", 1), config="ood", out=folder / "workspace", audit=False)
    return folder / "workspace"


@pytest.fixture
def push(hub, cli, stored, monkeypatch):
    """`push(step, answer)` is the message of a push whose requests for that step get `answer()`."""
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    monkeypatch.setattr("sofake.core.retries.time", types.SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr(_http, "time", types.SimpleNamespace(sleep=lambda seconds: None))

    def run(step, answer):
        other_rows = {"ood/test-00000.parquet": b"rows", "ood/sofake.json": b"{}"} if step == "/resolve/" else {}
        if step != "/repos/create":
            hub.repos["dataset", "ns/sofake"] = Repo(other_rows, private=True)
        hub.trouble = lambda request: answer() if step in request.path else None
        message = cli("push", "ns", "--out", stored, expect=2)
        assert step in hub.requests[-1][1]
        assert not any(repo.commits for repo in hub.repos.values())
        return message

    return run


def limit_silence(monkeypatch, seconds):
    monkeypatch.setattr(connection, "_SILENT_SECONDS_READING", seconds)
    monkeypatch.setattr(connection, "_SILENT_SECONDS_WRITING", seconds)


@pytest.mark.parametrize("step", STEPS)
def test_a_proxys_page_is_named_as_the_cause(push, step):
    assert "A proxy" in push(step, lambda: (200, PAGE, {"Content-Type": "text/html; charset=utf-8"}))


def test_so_is_a_page_that_does_not_say_that_it_is_one(push):
    assert "A proxy" in push("/whoami", lambda: (200, PAGE))


@pytest.mark.parametrize("step", STEPS)
def test_a_hub_that_never_answers_is_given_up(hub, push, step, monkeypatch):
    hub._http.handle_error = lambda *request: None  # its late answers find the connection closed
    limit_silence(monkeypatch, 0.1)
    ended = threading.Event()

    def silence():
        ended.wait(20)
        return 400, {}

    try:
        assert "did not answer in time" in push(step, silence)
    finally:
        ended.set()


def test_a_slow_upload_that_makes_progress_is_not_cut(monkeypatch):
    limit_silence(monkeypatch, 1)
    megabytes = 60

    def receive(listener):
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            while stream.readline().strip():
                pass
            for _ in range(megabytes):
                stream.read(1 << 20)
                time.sleep(0.03)
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener, connection.hub_connection():
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
        threading.Thread(target=receive, args=(listener,), daemon=True).start()
        response = get_session().put(f"http://127.0.0.1:{listener.getsockname()[1]}", content=bytes(megabytes << 20))
    assert response.elapsed.total_seconds() > 1.5


def test_the_limit_outlasts_a_connection_that_is_refused(monkeypatch):
    limit_silence(monkeypatch, 0.1)
    with socket.socket() as server, connection.hub_connection():
        server.bind(("127.0.0.1", 0))
        # It refuses the first attempt. By the second it listens, and never answers.
        monkeypatch.setattr(_http, "time", types.SimpleNamespace(sleep=lambda seconds: server.listen()))
        start = time.monotonic()
        with pytest.raises(httpx2.ReadTimeout):
            _http.http_backoff("GET", f"http://127.0.0.1:{server.getsockname()[1]}", max_retries=1, timeout=10)
    assert time.monotonic() - start < 10


def test_the_users_own_client_is_used_and_left_as_it_was():
    def own_client():
        echo = httpx2.MockTransport(lambda request: httpx2.Response(200, json=request.extensions["timeout"]))
        return httpx2.Client(transport=echo, timeout=None)

    with contextlib.ExitStack() as stack:
        stack.callback(set_client_factory, _http.default_client_factory)
        set_client_factory(own_client)
        with connection.hub_connection():
            assert set(get_session().get("http://127.0.0.1").json().values()) == {30}
        assert set(get_session().get("http://127.0.0.1").json().values()) == {None}
