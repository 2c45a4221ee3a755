"""A model server that streams as real ones do, and logs each call that it serves.

Usage: model.py LOG   It prints its port. The first line of the latest user message is its script:

    Run N times: COMMAND    N `terminal` calls, one after another, then a reply
    Ask BOT                 a handoff of the message's other lines
    Delegate                a subagent, with the other lines as its goal
    Invent                  a call to a tool that does not exist
    Fail                    HTTP 500
    Ramble                  a reply that is cut at the token limit
    anything else           a reply

A reply to the conversation repeats the message's other lines, and comes with reasoning.
"""

import json
import re
import secrets
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import Any

Json = dict[str, Any]

CHUNK_CHARACTERS = 4000
# `swarm up` tries the model with this. That call is no bot's, and is not logged.
PROBE = "Run `echo ready`"
LOG_LOCK = Lock()
# Words in the prompts of Hermes' own calls, and what each of those calls is for.
PURPOSES = {
    "APPROVE, DENY, or ESCALATE": "approval",
    "context checkpoint": "compression",
    "skill library": "review",
}


def purpose_of(messages: list[Json]) -> str | None:
    asked = next(str(each["content"]) for each in reversed(messages) if each["role"] == "user")
    return next((purpose for words, purpose in PURPOSES.items() if words in asked), None)


def answer(messages: list[Json], purpose: str | None) -> tuple[Json, str]:
    """The assistant's message, and why it ended."""
    if purpose:
        return {"content": "ESCALATE" if purpose == "approval" else "Nothing of note."}, "stop"
    asked_at = max(at for at, each in enumerate(messages) if each["role"] == "user")
    script, _, rest = messages[asked_at]["content"].partition("\n")
    steps_taken = sum(each["role"] == "tool" for each in messages[asked_at:])
    run = re.fullmatch(r"Run (\d+) times: (.*)", script)
    if run and steps_taken < int(run[1]):
        return call("terminal", command=run[2].replace("STEP", str(steps_taken)))
    if script.startswith(PROBE):
        return call("terminal", command="echo ready")
    if script.startswith("Ask ") and not steps_taken:
        return call("message_teammate", teammate=script.removeprefix("Ask "), message=rest)
    if script == "Delegate" and not steps_taken:
        return call("delegate_task", goal=rest)
    if script == "Invent" and not steps_taken:
        return call("juggle")
    said = {"reasoning_content": f"I was told: {script}", "content": f"Heard: {rest}".strip()}
    return said, {"Ramble": "length", "Fail": "error"}.get(script, "stop")


def call(tool: str, **arguments: str) -> tuple[Json, str]:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(6)}", "type": "function", "function": function}
    return {"tool_calls": [call]}, "tool_calls"


def deltas(said: Json) -> Iterator[Json]:
    def pieces(text: str) -> list[str]:
        return [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]

    for field in ("reasoning_content", "content"):
        yield from ({field: piece} for piece in pieces(said.get(field, "")))
    for index, call in enumerate(said.get("tool_calls", [])):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield {"tool_calls": [call | {"index": index, "function": {"name": name}}]}
        for piece in pieces(arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class Model(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.respond(200, json.dumps({"data": [{"id": "scripted-model"}]}))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/chat/completions"):
            return self.respond(404, "{}")
        request = json.loads(body)
        purpose = purpose_of(request["messages"])
        said, finish_reason = answer(request["messages"], purpose)
        if finish_reason == "error":
            log({"failed": True})
            return self.respond(500, json.dumps({"error": {"message": "the model is down"}}))
        usage = {
            "prompt_tokens": len(body) // 4,
            "completion_tokens": len(json.dumps(said)) // 4,
            "prompt_tokens_details": {"cached_tokens": len(body) // 8},
        }
        head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "model": request["model"]}
        prompt = request["messages"]
        if PROBE not in str(prompt[-1]):
            log(head | {"purpose": purpose, "usage": usage, "said": said, "prompt": prompt})
        end = {"index": 0, "finish_reason": finish_reason}
        if not request.get("stream"):
            choice = end | {"message": said | {"role": "assistant"}}
            return self.respond(200, json.dumps(head | {"choices": [choice], "usage": usage}))
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas(said)]
        events: list[Json] = [
            *chunks,
            {"choices": [end | {"delta": {}}]},
            {"choices": [], "usage": usage},
        ]
        stream = "".join(f"data: {json.dumps(head | event)}\n\n" for event in events)
        self.respond(200, stream + "data: [DONE]\n\n", "text/event-stream")

    def respond(self, status: int, body: str, content_type: str = "application/json") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def log(call: Json) -> None:
    with LOG_LOCK, open(sys.argv[1], "a") as file:
        print(json.dumps(call), file=file)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    print(server.server_port, flush=True)
    server.serve_forever()
