"""The two tools. They answer in JSON, where an `error` key says that a handoff failed."""

import json
import os
import re
import secrets
from collections.abc import Callable
from contextvars import ContextVar
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from . import relay

Json = dict[str, Any]

TIMEOUT_SECONDS = 300
MAX_IMAGES = 4
MAX_SESSIONS_WITH_IMAGES = 32
MAX_SESSION_ID_LENGTH = 256
# How Hermes names an attached file, by a path that means nothing in another sandbox.
ATTACHMENT = re.compile(r"\[Image attached[^\]]*\]|MEDIA:\S+")
PLACEHOLDER = "openshell:resolve:env:"

call_id: ContextVar[str] = ContextVar("call_id", default="")
images_by_session: dict[str, list[Json]] = {}


def remember_call_id(args: Json, next_call: Callable[[Json], Any], **call: Any) -> Any:
    """Middleware, since Hermes does not tell a tool which call it is serving."""
    previous = call_id.set(call.get("tool_call_id") or "")
    try:
        return next_call(args)
    finally:
        call_id.reset(previous)


def mask_placeholders(request: Json, **_: Any) -> Json:
    """Middleware. Over plain HTTP, OpenShell refuses a request with one early in its body."""

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item) for item in value]
        if isinstance(value, str):
            return value.replace(PLACEHOLDER, PLACEHOLDER.replace(":", "_"))
        return value

    body = {key: mask(value) for key, value in request.items() if key != "extra_headers"}
    return {"request": request | body}


def remember_images(session_id: str = "", user_message: object = None, **_: Any) -> None:
    """A hook, since Hermes later strips the images for a model that cannot see."""
    parts = user_message if isinstance(user_message, list) else []
    images = [part for part in parts if isinstance(part, dict) and part.get("type") == "image_url"]
    images_by_session.pop(session_id, None)
    if images:
        images_by_session[session_id] = images[:MAX_IMAGES]
    for oldest in list(images_by_session)[:-MAX_SESSIONS_WITH_IMAGES]:
        images_by_session.pop(oldest, None)


def read_team() -> Any:
    """Read at each call, so that a new teammate needs no restart."""
    return json.loads(Path(os.environ["SWARM_TEAM_FILE"]).read_text(encoding="utf-8"))


def handoff_id(sender: str) -> str:
    """The receiver's session id. It names the calling span, and is new each time."""
    nonce = secrets.token_hex(4)
    exact = f"ho.{sender}.{relay.turn_span_id()}.{call_id.get().encode().hex()}.{nonce}"
    if call_id.get() and len(exact) <= MAX_SESSION_ID_LENGTH:
        return exact
    return f"handoff-{secrets.token_hex(8)}"


def content(message: str, images: list[Json], images_expected: bool) -> str | list[Json]:
    text, attachments = ATTACHMENT.subn("(an image)", message)
    if images:
        return [{"type": "text", "text": text}, *images]
    if attachments or images_expected:
        return f"{text}\n\n(No image came with this message. Say so if you need one.)"
    return text


def ask(teammate: Json, session_id: str, message: str | list[Json]) -> Json:
    body = {"model": "hermes-agent", "messages": [{"role": "user", "content": message}]}
    headers = {"Content-Type": "application/json", "X-Hermes-Session-Id": session_id}
    # On Docker there is none, and the gateway adds it.
    if teammate.get("key"):
        headers["Authorization"] = f"Bearer {teammate['key']}"
    try:
        request = Request(teammate["url"], json.dumps(body).encode(), headers)
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            answer = json.load(response)
        choice = answer["choices"][0]
        reply = choice["message"]["content"]
    except HTTPError as refusal:
        detail = refusal.read(500).decode(errors="replace")
        return {"error": f"the request failed with HTTP {refusal.code}", "detail": detail}
    except TimeoutError:
        return {"error": f"timed out after {TIMEOUT_SECONDS} s; the teammate may still be working"}
    except (OSError, HTTPException) as error:
        return {"error": f"could not reach the teammate: {error}"}
    except (ValueError, LookupError, TypeError):
        return {"error": "the teammate's answer was not a chat completion"}
    if choice.get("finish_reason") == "error":
        return {"error": "the teammate's turn failed", "detail": reply}
    return {"reply": reply, "tokens": (answer.get("usage") or {}).get("total_tokens")}


def message_teammate(args: Json, session_id: str = "", **_: Any) -> str:
    team = read_team()
    name = str(args.get("teammate") or "").strip()
    message = str(args.get("message") or "").strip()
    if name not in team["teammates"]:
        known = list(team["teammates"])
        return json.dumps({"error": f"there is no teammate {name!r}", "known_teammates": known})
    if not message:
        return json.dumps({"error": "the message is empty"})
    # Some models write booleans as text, and "false" must not send anything.
    with_images = str(args.get("with_images")).lower() == "true"
    images = images_by_session.get(session_id, []) if with_images else []
    teammate = team["teammates"][name]
    result = ask(teammate, handoff_id(team["name"]), content(message, images, with_images))
    if images:
        result["images_forwarded"] = len(images)
    return json.dumps({"teammate": name, **result}, ensure_ascii=False)


def list_teammates(_args: Json, **_: Any) -> str:
    teammates = read_team()["teammates"]
    listed = [{"name": name, "role_note": about["role"]} for name, about in teammates.items()]
    return json.dumps({"teammates": listed}, ensure_ascii=False)


MESSAGE_TEAMMATE: Json = {
    "name": "message_teammate",
    "description": (
        "Give a teammate a task or a question, and wait for the reply. The teammate sees only "
        "this message: none of your conversation and none of your files."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "teammate": {"type": "string", "description": "A name from list_teammates."},
            "message": {"type": "string", "description": "Everything the teammate needs."},
            "with_images": {
                "type": "boolean",
                "description": f"Also send the images of this turn, {MAX_IMAGES} at most.",
            },
        },
        "required": ["teammate", "message"],
    },
}
LIST_TEAMMATES: Json = {
    "name": "list_teammates",
    "description": "List the bots that you can message, each with its role.",
    "parameters": {"type": "object", "properties": {}},
}
TOOLS: list[tuple[Json, Callable[..., str]]] = [
    (MESSAGE_TEAMMATE, message_teammate),
    (LIST_TEAMMATES, list_teammates),
]
