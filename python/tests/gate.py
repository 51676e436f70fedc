"""A relay in front of the S3 server that can hold a request, and so a task in the middle of its work."""

import contextlib
import re
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import psutil


class Gate(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream = urlsplit(endpoint).hostname, urlsplit(endpoint).port
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.lock, self.pattern = threading.Lock(), None
        self.held, self.released = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def hold(self, pattern, times=1):
        """Holds the next requests whose first line matches. They never reach the server."""
        self.pattern, self.times = re.compile(pattern.encode()), times

    def wait(self):
        assert self.held.acquire(timeout=120), f"no request matched {self.pattern}"

    def holds(self, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(connection.laddr.port == self.held_port for connection in process.net_connections())

    def takes(self, data):
        with self.lock:
            if taken := bool(self.pattern and self.times and self.pattern.match(data)):
                self.times -= 1
            return taken

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            for end in [self.request, upstream]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pump, args=[upstream, self.request], daemon=True).start()
            self.pump(self.request, upstream)

    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if self.server.takes(data):
                    self.server.held_port = self.client_address[1]
                    self.server.held.release()
                    self.server.released.wait()
                    return
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
