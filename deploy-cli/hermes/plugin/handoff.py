"""The two tools. They answer in JSON, where an `error` key says that a handoff failed."""

import json
import os
import re
import secrets
import string
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from . import scope
from .proxy import may_use_proxy

Json = dict[str, Any]

DEFAULT_TIMEOUT_SECONDS = 300
DEFAULT_MAX_DEPTH = 6
DEPTH_IN_SESSION_ID = re.compile(r"(?:ho\.|handoff-).*_(\d+)")
MAX_REFUSAL_BYTES = 2000
MAX_IMAGES = 4
MAX_SESSIONS_WITH_IMAGES = 32
MAX_SESSION_ID_LENGTH = 256
# How Hermes names an attached file, by a path that means nothing in another sandbox.
ATTACHMENT = re.compile(r"\[Image attached[^\]]*\]|MEDIA:\S+")

images_by_session: dict[str, list[Json]] = {}


def remember_images(session_id: str = "", user_message: object = None, **_: Any) -> None:
    """A hook, since Hermes later strips the images for a model that cannot see."""
    parts = user_message if isinstance(user_message, list) else []
    images = [part for part in parts if isinstance(part, dict) and part.get("type") == "image_url"]
    images_by_session.pop(session_id, None)
    if images:
        images_by_session[session_id] = images[:MAX_IMAGES]
    for oldest in list(images_by_session)[:-MAX_SESSIONS_WITH_IMAGES]:
        images_by_session.pop(oldest, None)


def is_on_a_team() -> bool:
    return bool(os.environ.get("SWARM_TEAM_FILE"))


def read_team() -> Any:
    """Read at each call, so that a new teammate needs no restart."""
    return json.loads(Path(os.environ["SWARM_TEAM_FILE"]).read_text(encoding="utf-8-sig"))


def request_headers() -> dict[str, str]:
    """Tells swarm's gateway which request a call is for, so that it can hold that to its limits."""
    turn = scope.current().turn
    if turn is None or not is_on_a_team():
        return {}
    outermost = turn.outermost()
    session_id = quote(outermost.session_id, safe=string.punctuation + " ")
    return {"X-Swarm-Session": session_id, "X-Swarm-Turn": outermost.span_id}


def depth() -> int:
    """How many handoffs led to the running turn."""
    turn = scope.current().turn
    handed_over = turn and DEPTH_IN_SESSION_ID.fullmatch(turn.outermost().session_id)
    return int(handed_over[1]) if handed_over else 0


def is_too_deep() -> bool:
    limit = os.environ.get("SWARM_MAX_HANDOFF_DEPTH", "").strip() or DEFAULT_MAX_DEPTH
    return limit != "off" and depth() >= int(limit)


def handoff_id(sender: str) -> str:
    """The receiver's session id. It names the calling span and the depth, and is new each time."""
    here = scope.current()
    turn, call = here.turn.span_id if here.turn else "0", (here.tool_call_id or "").encode().hex()
    nonce = f"{secrets.token_hex(4)}_{depth() + 1}"
    exact = f"ho.{sender}.{turn}.{call}.{nonce}"
    if call and len(exact) <= MAX_SESSION_ID_LENGTH:
        return exact
    return f"handoff-{secrets.token_hex(4)}{nonce}"


def content(message: str, images: list[Json], images_expected: bool) -> str | list[Json]:
    text, attachments = ATTACHMENT.subn("(an image)", message)
    if images:
        return [{"type": "text", "text": text}, *images]
    if attachments or images_expected:
        return f"{text}\n\n(No image came with this message. Say so if you need one.)"
    return text


def ask(teammate: Json, session_id: str, message: str | list[Json], timeout: float) -> Json:
    body = {"model": "hermes-agent", "messages": [{"role": "user", "content": message}]}
    headers = {"Content-Type": "application/json", "X-Hermes-Session-Id": session_id}
    headers |= request_headers()
    # On Docker there is none, and the gateway adds it.
    if teammate.get("key"):
        headers["Authorization"] = f"Bearer {teammate['key']}"
    try:
        request = Request(teammate["url"], json.dumps(body).encode(), headers)
        opener = build_opener(ProxyHandler(None if may_use_proxy(teammate["url"]) else {}))
        with opener.open(request, timeout=timeout) as response:
            answer = json.load(response)
        choice = answer["choices"][0]
        reply = choice["message"]["content"]
    except HTTPError as refusal:
        return explain(refusal.code, refusal.read(MAX_REFUSAL_BYTES).decode(errors="replace"))
    except TimeoutError:
        return {"error": f"timed out after {timeout} s; the teammate may still be working"}
    except (OSError, HTTPException) as error:
        return {"error": f"could not reach the teammate: {error}"}
    except (ValueError, LookupError, TypeError):
        return {"error": "the teammate's answer was not a chat completion"}
    if choice.get("finish_reason") in ("error", "length"):
        why = (answer.get("hermes") or {}).get("error") or "it gave no reason"
        return {"error": f"the teammate's turn failed: {why}", "detail": reply}
    return {"reply": reply, "tokens": (answer.get("usage") or {}).get("total_tokens")}


def explain(status: int, body: str) -> Json:
    """A limit's refusal is written for the model, and is passed on as it is."""
    with suppress(ValueError, LookupError, TypeError):
        error = json.loads(body)["error"]
        if error["type"] == "swarm_limit":
            return {"error": error["message"], "limit": error["code"]}
    return {"error": f"the request failed with HTTP {status}", "detail": body}


def message_teammate(args: Json, session_id: str = "", **_: Any) -> str:
    team = read_team()
    name = str(args.get("teammate") or "").strip()
    message = str(args.get("message") or "").strip()
    if name not in team["teammates"]:
        known = list(team["teammates"])
        return json.dumps({"error": f"there is no teammate {name!r}", "known_teammates": known})
    if not message:
        return json.dumps({"error": "the message is empty"})
    if is_too_deep():
        why = f"this request has been passed on {depth()} times; answer with what you have"
        return json.dumps({"teammate": name, "error": why, "limit": "handoff-depth"})
    # Some models write booleans as text, and "false" must not send anything.
    with_images = str(args.get("with_images")).lower() == "true"
    images = images_by_session.get(session_id, []) if with_images else []
    teammate = team["teammates"][name]
    timeout = team.get("timeout_seconds", DEFAULT_TIMEOUT_SECONDS)
    result = ask(teammate, handoff_id(team["name"]), content(message, images, with_images), timeout)
    if images:
        result["images_forwarded"] = len(images)
    return json.dumps({"teammate": name, **result}, ensure_ascii=False)


def list_teammates(_args: Json, **_: Any) -> str:
    teammates = read_team()["teammates"]
    listed = [
        {"name": name, "role_note": about.get("role", "")} for name, about in teammates.items()
    ]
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
