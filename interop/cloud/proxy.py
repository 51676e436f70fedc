"""An HTTP proxy on loopback that records requests, and fails those that a test picks."""

import http.client
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Answer:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def refusal(status: int, code: str, message: str = "") -> Answer:
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return Answer(status, [("Content-Length", str(len(body)))], body)


@dataclass
class Request:
    server: str
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    def forward(self) -> Answer:
        connection = http.client.HTTPConnection(self.server)
        try:
            connection.request(self.method, self.path, self.body or None, self.headers)
            response = connection.getresponse()
            body = response.read()
            dropped = ("transfer-encoding", "connection", "content-length")
            headers = [(name, value) for name, value in response.getheaders() if name.lower() not in dropped]
            return Answer(
                response.status,
                [*headers, ("Content-Length", response.getheader("Content-Length", str(len(body))))],
                body,
            )
        finally:
            connection.close()

    @property
    def commits(self) -> bool:
        return self.method == "PUT" and urlsplit(self.path).path.endswith(".manifest")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            del self.headers["Transfer-Encoding"]
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                body += chunk
        request = Request(self.server.behind, self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        answer = self.server.rule(request)
        if answer is None:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in answer.headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)
            self.close_connection = len(answer.body) < int(dict(answer.headers)["Content-Length"])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Proxy(ThreadingHTTPServer):
    """Its rule answers each request. For None, or a body that is short, it drops the connection."""

    request_queue_size = 256

    def __init__(self, endpoint: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.behind, self.endpoint = urlsplit(endpoint).netloc, f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.rule: Callable[[Request], Answer | None] = Request.forward
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on what they fetched ahead and no longer need."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
