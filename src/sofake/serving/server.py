"""Running the application on a port."""

import contextlib
import errno
import ipaddress
import logging
import os
import signal
import socket
import threading
import time

import uvicorn
from starlette.types import ASGIApp

from sofake.core.errors import SofakeError

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "SOFAKE_API_TOKEN"
_USUAL_PORTS = range(7860, 7960)


def read_token(host: str = LOOPBACK) -> str | None:
    """The token in the environment. It is required unless `host` is an address of this machine alone."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token:
        return token
    with contextlib.suppress(ValueError):  # a name, and not an address
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    raise SofakeError(f"Other machines can reach '{host}'. Set a secret in {TOKEN_VARIABLE}, or stay on {LOOPBACK}.")


class Server:
    """An application that is being served from a thread.

    Args:
        port: None takes the first that is free from 7860 on.

    Attributes:
        local_url: where it answers, ending in a slash.
    """

    def __init__(self, app: ASGIApp, host: str, port: int | None) -> None:
        listener = _listen(host, port)
        port = listener.getsockname()[1]
        self.local_url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        # The access log would hold query strings and addresses. The application keeps a log of its own.
        self._server = uvicorn.Server(uvicorn.Config(app, access_log=False, log_config=None, lifespan="on"))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise SofakeError("The server did not start. The messages above say why.")
            time.sleep(0.01)
        logger.info("Serving at %s", self.local_url)

    def wait(self) -> None:
        """Serve until SIGTERM or Ctrl-C, and then finish the requests in flight. A second Ctrl-C does not wait."""
        if threading.current_thread() is not threading.main_thread():
            self._thread.join()
            return
        before = {number: signal.signal(number, self._server.handle_exit) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            # Any thread may catch a signal, but only this one runs its handler, so it must wake now and then.
            while self._thread.is_alive():
                self._thread.join(0.1)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def close(self) -> None:
        """Finish the requests in flight, and stop."""
        self._server.should_exit = True
        self._thread.join()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in _USUAL_PORTS if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate), family=family)
        except (OSError, OverflowError) as error:
            if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
                continue
            raise SofakeError(
                f"Cannot listen on {host}, port {candidate}: {error}. Check --host and --port."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small answer waits for an ACK
        return listener
    raise SofakeError(f"Every port from {_USUAL_PORTS[0]} to {_USUAL_PORTS[-1]} is taken. Choose another with --port.")
