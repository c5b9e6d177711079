"""A loopback HTTP server that can be told to misbehave."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    """Subclasses define `answer(request)`, which returns a status, a body and perhaps headers.

    `trouble(request)` may return such an answer in its place, or "drop" to cut the real one off half way.
    """

    def __init__(self):
        self.requests, self.sent = [], 0
        self.trouble = lambda request: None
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append((self.command, self.path))
                trouble = server.trouble(self)
                status, body, *more = trouble if isinstance(trouble, tuple) else server.answer(self)
                headers = {
                    "Content-Type": "application/octet-stream" if isinstance(body, bytes) else "application/json"
                }
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)} | dict(*more)).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.close_connection = trouble == "drop"
                    server.sent += self.wfile.write(body[: len(body) // 2] if trouble == "drop" else body)

            do_GET = do_HEAD = do_POST = do_PUT = respond

            def log_message(self, *args):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()
