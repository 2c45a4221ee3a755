"""Stands in for a model, so that the example needs no key. It calls one tool, and then answers."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# For the agent that has each tool: what it calls the tool with, and what it answers afterwards.
SCRIPT = {
    "ask_reviewer": (
        {"request": "Check the release notes against the changelog."},
        "Not yet: the notes lack the fix for retries.",
    ),
    "read_changelog": ({}, "One entry is missing: the fix for retries."),
}


def completion(request: dict[str, Any]) -> dict[str, Any]:
    tool = request["tools"][0]["function"]["name"]
    arguments, answer = SCRIPT[tool]
    message: dict[str, Any]
    if request["messages"][-1]["role"] == "tool":
        message, reason = {"content": answer}, "stop"
    else:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        message, reason = {"tool_calls": [call]}, "tool_calls"
    read, written = len(json.dumps(request)) // 4, len(json.dumps(message)) // 4
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [
            {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        ],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion(request)).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the example's output short."""


def serve() -> str:
    """Starts it on loopback, and returns its URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
