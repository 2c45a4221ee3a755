import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

sys.path.insert(0, str(Path(__file__).parent.parent))


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.headers, body))
        self.server.paths.append(self.path)
        status, answer = self.server.status, self.server.answer
        self.send_response(status(body) if callable(status) else status)
        for name, value in self.server.answer_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Records each request, and gives the status and the answer that the test sets."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, server.status, server.answer = [], 200, {}
        server.answer_headers, server.paths = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
