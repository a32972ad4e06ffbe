"""A web server on loopback that can play S3 or the Hugging Face Hub, and can misbehave."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY = "datasets/some/data"


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def content_hash(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append((self.command, path, self.headers["Range"]))
        if server.failures:
            told = {"Retry-After": server.retry_after} if server.retry_after else {}
            self.answer(server.failures.pop(), b"<Error><Code>SlowDown</Code></Error>", told)
        elif path.startswith("/api/"):
            self.answer(200, json.dumps(self.tree() if "/tree/" in path else {"id": "x"}).encode())
        else:
            self.send_file(server.folder / path.removeprefix(f"/{REPOSITORY}/resolve/main")[1:])

    do_HEAD = do_GET

    def tree(self):
        return [
            {"type": "file", "path": it.name, "size": it.stat().st_size, "oid": content_hash(it)}
            for it in self.server.folder.iterdir()
        ]

    def send_file(self, file):
        if not file.is_file():
            return self.answer(403 if file.is_dir() else 404, b"")
        data, span = file.read_bytes(), self.server.has_ranges and self.headers["Range"]
        if span:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            data = data[first : last + 1]
        return self.answer(206 if span else 200, data, self.server.marks(file))

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def web_server(folder):
    """`failures` are the statuses of the next answers, and `marks` gives a file's headers."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
    server.requests, server.failures, server.retry_after, server.has_ranges = [], [], None, True
    server.marks = lambda file: {}
    return running(server)
