"""Gives the collector an address on loopback, the only kind to which Relay 0.9 sends plain HTTP."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from ship import post


def start(collector: str) -> str:
    """Returns the URL that now stands for `collector`."""

    class Bridge(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = post(collector + self.path, body, self.headers["Content-Type"])
            self.send_response_only(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Bridge)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
