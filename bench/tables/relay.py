"""Adds a delay to each request on its way to a server. It prints its port, and runs until its input ends.

Bytes pass through the kernel alone, so that it takes little of the CPU that is being measured. Needs Linux.
"""

import fcntl
import os
import socket
import sys
import threading
import time
from contextlib import suppress

PIPE_BYTES = 1 << 20


def pump(source: socket.socket, target: socket.socket, answered: threading.Event, delay: float | None) -> None:
    """With a delay it carries requests, each of which starts with the first bytes after an answer."""
    out, into = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with suppress(OSError):
        while left := os.splice(source.fileno(), into, PIPE_BYTES):
            if delay is None:
                answered.set()
            elif answered.is_set():
                answered.clear()
                time.sleep(delay)
            while left:
                left -= os.splice(out, target.fileno(), left)
    os.close(out)
    os.close(into)
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def relay(client: socket.socket, port: int, delay: float) -> None:
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answered = threading.Event()
        answered.set()
        answers = threading.Thread(target=pump, args=(server, client, answered, None), daemon=True)
        answers.start()
        pump(client, server, answered, delay)
        answers.join()


def serve(listener: socket.socket, port: int, delay: float) -> None:
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], port, delay), daemon=True).start()


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listening.getsockname()[1], flush=True)
    threading.Thread(target=serve, args=(listening, int(sys.argv[1]), float(sys.argv[2])), daemon=True).start()
    sys.stdin.read()
