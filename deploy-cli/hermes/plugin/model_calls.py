"""A span for each model call, read where it leaves Hermes, in `httpx`.

Only there is every call seen, whole, with the provider's own token counts. Hermes' hooks cut long
text, and miss its retries, titles, compressions and approvals.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import Any

import httpx

from . import apis, handoff, scope
from .apis import Api, Json, anthropic, chat
from .otlp import CLIENT, Span, as_text
from .patching import if_possible, wrap, wrap_in_hermes
from .spans import Tracer, fail_with

PURPOSE_OF_TASK = {
    "approval": "approval",
    "compression": "compression",
    "title_generation": "title",
}


class ModelCall:
    """One attempt. Its open copy has no prompt, so that the prompt is sent only once."""

    def __init__(self, tracer: Tracer, api: Api, request: Json, host: str | None = None) -> None:
        self.tracer, self.api, self.request = tracer, api, request
        here = scope.current()
        self.turn = here.turn
        is_conversation = here.turn is not None and here.tool_call_id is None
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": here.provider,
            "gen_ai.request.model": request.get("model"),
            "gen_ai.request.max_tokens": apis.token_limit(request),
            "server.address": host,
            "swarm.purpose": here.purpose or (None if is_conversation else "auxiliary"),
        }
        name = f"chat {request.get('model') or ''}".strip()
        self.span: Span = tracer.span(here, name, attributes, CLIENT)

    def end(self, reply: Callable[[], Json] | None, error: BaseException | None = None) -> None:
        with if_possible("read a prompt"):
            self.span.texts["gen_ai.input.messages"] = self.api.prompt(self.request)
            self.add_tool_definitions()
        if reply:
            try:
                apis.describe(self.span, self.api, reply())
            except Exception as unreadable:  # noqa: BLE001
                self.span.fail("bad_reply", f"The reply could not be read: {unreadable!r}")
        if error:
            fail_with(self.span, error)
        self.tracer.close(self.span)

    def add_tool_definitions(self) -> None:
        """They are most of a short prompt, so a turn's later calls do not repeat them."""
        definitions = as_text(self.request.get("tools") or None)
        if not definitions or self.turn and self.turn.tool_definitions_hash == hash(definitions):
            return
        self.span.texts["gen_ai.tool.definitions"] = definitions
        if self.turn:
            self.turn.tool_definitions_hash = hash(definitions)


class Tap(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Keeps a copy of a response's body as Hermes reads it, and ends the call when that ends."""

    def __init__(self, call: ModelCall, response: httpx.Response) -> None:
        self.call, self.status, self.headers = call, response.status_code, response.headers
        self.stream: Any = response.stream
        self.chunks: list[bytes] = []

    def __iter__(self) -> Iterator[bytes]:
        with self.being_read():
            for chunk in self.stream:
                self.chunks.append(chunk)
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self.being_read():
            async for chunk in self.stream:
                self.chunks.append(chunk)
                yield chunk

    def close(self) -> None:
        self.end()
        self.stream.close()

    async def aclose(self) -> None:
        self.end()
        await self.stream.aclose()

    @contextmanager
    def being_read(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.end(error)
            raise
        finally:
            self.end()

    def end(self, error: Exception | None = None) -> None:
        if not self.call.span.end_ns:
            self.call.end(self.reply, error)

    def reply(self) -> Json:
        # A response of our own undoes whatever compression the provider chose.
        copy = httpx.Response(self.status, headers=self.headers, content=b"".join(self.chunks))
        return apis.read_response(self.call.api, copy)


def trace(tracer: Tracer) -> None:
    def send(original: Any, client: Any, request: httpx.Request, **options: Any) -> Any:
        with watching(tracer, request) as watch:
            return watch(original(client, request, **options))

    async def send_async(original: Any, client: Any, request: httpx.Request, **options: Any) -> Any:
        with watching(tracer, request) as watch:
            return watch(await original(client, request, **options))

    wrap(httpx.Client, "send", send)
    wrap(httpx.AsyncClient, "send", send_async)


@contextmanager
def watching(
    tracer: Tracer, request: httpx.Request
) -> Iterator[Callable[[httpx.Response], httpx.Response]]:
    """Gives a function through which the response to `request` must pass."""
    call = None
    with if_possible("read a request"):
        call = begin(tracer, request)

    def watch(response: httpx.Response) -> httpx.Response:
        if call and response.is_closed:
            call.end(lambda: apis.read_response(call.api, response))
        elif call:
            response.stream = Tap(call, response)
        return response

    try:
        yield watch
    except BaseException as error:
        if call:
            call.end(None, error)
        raise


def begin(tracer: Tracer, request: httpx.Request) -> ModelCall | None:
    """Returns nothing for a request that is no model call, or if the bot is not traced."""
    here, api = scope.current(), apis.at(request.url.path)
    # A tool may post to the same path on another bot, which counts those tokens itself.
    is_from_sdk = "x-stainless-lang" in request.headers
    if api is None or request.method != "POST" or not (is_from_sdk or here.call_seen):
        return None
    if here.call_seen:
        here.call_seen.set()
    request.headers.update(handoff.request_headers())
    if tracer.spool is None:
        return None
    call = ModelCall(tracer, api, json.loads(request.content), request.url.host)
    tracer.open(call.span)
    return call


@contextmanager
def expecting_call(tracer: Tracer, request: Json) -> Iterator[Callable[[Any], Any]]:
    """Surrounds a call that Hermes makes, and gives a function through which its reply must pass.

    A call to a provider with an API of its own, such as Bedrock, is not seen on the wire. It is
    recorded from what Hermes made of it.
    """
    here = scope.current()
    seen = here.call_seen or Event()
    call = ModelCall(tracer, chat, request)

    def record(reply: Any, error: Exception | None = None) -> Any:
        # A stream has not been read yet, so its call may be still to come.
        if not seen.is_set() and not isinstance(reply, Iterator | AsyncIterator):
            seen.set()
            # For Claude on Bedrock, Hermes passes on the reply of Anthropic's own library.
            if getattr(reply, "type", None) == "message":
                call.api = anthropic
            call.end(None if error else lambda: as_json(reply), error)
        return reply

    try:
        with scope.entered(replace(here, call_seen=seen)):
            yield record
    except Exception as error:
        record(None, error)
        raise


def as_json(reply: Any) -> Any:
    return json.loads(json.dumps(reply, default=lambda it: getattr(it, "__dict__", None)))


def middleware(tracer: Tracer) -> Callable[..., Any]:
    def run(request: Json, next_call: Callable[[Json], Any], **call: Any) -> Any:
        with (
            scope.entered(replace(scope.current(), provider=call.get("provider") or None)),
            expecting_call(tracer, {"model": call.get("model"), **request}) as record,
        ):
            return record(next_call(request))

    return run


def name_purposes(tracer: Tracer) -> None:
    """Hermes makes each call that is not the conversation's through one of two functions."""

    @contextmanager
    def for_task(task: str | None, request: Json) -> Iterator[Callable[[Any], Any]]:
        purpose = PURPOSE_OF_TASK.get(task or "", "auxiliary")
        with (
            scope.entered(replace(scope.current(), purpose=purpose, provider=None)),
            expecting_call(tracer, request) as record,
        ):
            yield record

    def call(original: Any, task: str | None = None, **request: Any) -> Any:
        with for_task(task, request) as record:
            return record(original(task, **request))

    async def call_async(original: Any, task: str | None = None, **request: Any) -> Any:
        with for_task(task, request) as record:
            return record(await original(task, **request))

    wrap_in_hermes("agent.auxiliary_client", "call_llm", call)
    wrap_in_hermes("agent.auxiliary_client", "async_call_llm", call_async)
