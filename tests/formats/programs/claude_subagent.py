"""The Claude Agent SDK asks a subagent, on a scripted model. The environment says what it exports."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, query

REVIEWER_PROMPT = "You review refunds."
ORDERS = Path("orders.txt").resolve()
ASK = {
    "description": "Review",
    "subagent_type": "reviewer",
    "prompt": "Was order 17 paid?",
    "run_in_background": False,
}
# What each agent says before a tool has answered, and after, with that call's input tokens.
MAIN = [(("Agent", ASK), 100), ("Order 17 is refunded.", 800)]
REVIEWER = [(("Read", {"file_path": str(ORDERS)}), 200), ("It was paid.", 400)]


def stream(request: dict[str, Any]) -> list[dict[str, Any]]:
    script = REVIEWER if REVIEWER_PROMPT in json.dumps(request.get("system")) else MAIN
    said, tokens = script['"tool_result"' in json.dumps(request["messages"])]
    if isinstance(said, str):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": said}
    else:
        block = {"type": "tool_use", "id": f"toolu_{tokens}", "name": said[0], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(said[1])}, "tool_use"
    message = {
        "id": f"msg_{tokens}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": {"input_tokens": tokens, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not request.get("stream"):
            return self.send_error(404)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in stream(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


async def main() -> None:
    ORDERS.write_text("17 paid\n")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    options = ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        allowed_tools=["Agent", "Read"],
        agents={"reviewer": AgentDefinition("Reviews refunds", REVIEWER_PROMPT, tools=["Read"])},
        env={
            "ANTHROPIC_BASE_URL": address,
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # Anything else that it tries to reach ends at the scripted model, which refuses it.
            "HTTPS_PROXY": address,
            "NO_PROXY": "127.0.0.1",
        },
    )
    async for _ in query(prompt="Refund order 17.", options=options):
        pass


asyncio.run(main())
