"""Model calls over real HTTP, in each API, and the turns and tools around them."""

import asyncio
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
from types import SimpleNamespace

import httpx
import pytest
from plugin import model_calls, scope, tool_calls, turns
from plugin.scope import Scope, Turn
from plugin.spans import Tracer

SDK = {"x-stainless-lang": "python"}
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "input": "Hi"}
PARTS = [
    {"type": "reasoning", "content": "Hm."},
    {"type": "text", "content": "One\u2028two"},
    {"type": "tool_call", "id": "c1", "name": "ls", "arguments": '{"a":1}'},
]


def delta(**fields):
    return {"id": "r1", "choices": [{"delta": fields}]}


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)


CHAT = [
    delta(reasoning_content="Hm."),
    delta(content="One\u2028"),
    delta(content="two"),
    delta(tool_calls=[{"index": 0, "id": "c1", "function": {"name": "ls", "arguments": '{"a"'}}]),
    delta(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}]),
    {"choices": [{"delta": {}, "finish_reason": "length"}]},
    {
        "choices": [],
        "usage": {
            "prompt_tokens": 30,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 20},
        },
    },
]
ANTHROPIC_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1}
ANTHROPIC = [
    {"type": "message_start", "message": {"id": "r1", "usage": ANTHROPIC_USAGE}},
    *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm."}, {"signature": "s"}),
    *block(1, {"type": "text", "text": ""}, {"text": "One\u2028"}, {"text": "two"}),
    *block(2, {"type": "tool_use", "id": "c1", "name": "ls"}, {"partial_json": '{"a":1}'}),
    {
        "type": "message_delta",
        "delta": {"stop_reason": "max_tokens"},
        "usage": {"output_tokens": 5},
    },
]
ITEMS = [
    {"type": "reasoning", "summary": [{"text": "Hm."}]},
    {"type": "message", "content": [{"type": "output_text", "text": "One\u2028two"}]},
    {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": '{"a":1}'},
]
RESPONSE = {
    "id": "r1",
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": {
        "input_tokens": 30,
        "output_tokens": 5,
        "input_tokens_details": {"cached_tokens": 20},
    },
}
RESPONSES = [
    *({"type": "response.output_item.done", "item": item} for item in ITEMS),
    {"type": "response.incomplete", "response": RESPONSE},
]


@pytest.fixture
def tracer(monkeypatch):
    """Its `ended` lists the spans. All that the plugin wraps is put back afterwards."""
    wrapped = [(httpx.Client, "send"), (httpx.AsyncClient, "send"), (Thread, "start")]
    for owner, name in [*wrapped, (ThreadPoolExecutor, "submit")]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    tracer = Tracer("qa")
    tracer.ended = []
    tracer.spool = SimpleNamespace(open=lambda _: None, close=tracer.ended.append)
    model_calls.trace(tracer)
    scope.carry_across_threads()
    return tracer


def stream_of(events, line_end="\n"):
    lines = [f"data: {json.dumps(event, ensure_ascii=False)}" for event in events]
    return (2 * line_end).join([": keep-alive", *lines, "data: [DONE]", ""]).encode()


def call(server, path="/chat/completions", request=REQUEST):
    with httpx.stream("POST", server.url + path, json=request, headers=SDK) as response:
        return response.read()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("path", "events"),
    [("/chat/completions", CHAT), ("/v1/messages", ANTHROPIC), ("/responses", RESPONSES)],
)
def test_each_api_gives_the_same_span(tracer, server, path, events, line_end):
    stream = stream_of(events, line_end)
    server.answer, server.answer_headers = gzip.compress(stream), {"Content-Encoding": "gzip"}
    assert call(server, path) == stream
    [span] = tracer.ended
    asked = {"role": "user", "parts": [{"type": "text", "content": "Hi"}]}
    assert span.texts == {
        "gen_ai.input.messages": [asked],
        "gen_ai.output.messages": [
            {"role": "assistant", "parts": PARTS, "finish_reason": "length"}
        ],
    }
    names = ("input_tokens", "cache_read.input_tokens", "output_tokens")
    assert [span.attributes[f"gen_ai.usage.{name}"] for name in names] == [30, 20, 5]
    assert (span.attributes["gen_ai.response.id"], span.error) == ("r1", None)


@pytest.mark.parametrize(
    ("status", "answer", "error"),
    [
        (403, {"error": {"message": "No."}}, "HTTP 403: No."),
        (502, b"Bad gateway", "HTTP 502: Bad gateway"),
        (200, b"<html>", "<html>"),
        (200, {"error": {"message": "Overloaded."}}, "Overloaded."),
        (200, stream_of([*CHAT[:2], {"error": {"message": "Overloaded."}}]), "Overloaded."),
        (200, stream_of(CHAT[:2]), "The reply broke off before its end."),
    ],
)
def test_a_failed_call_says_why_and_claims_no_tokens(tracer, server, status, answer, error):
    server.status, server.answer = status, answer
    call(server)
    [span] = tracer.ended
    assert (span.error, span.attributes["gen_ai.usage.input_tokens"]) == (error, None)


def test_a_call_that_gets_no_answer_fails_with_its_prompt(tracer):
    def refuse(_):
        raise httpx.ConnectError("refused")

    client = httpx.Client(transport=httpx.MockTransport(refuse), headers=SDK)
    with pytest.raises(httpx.ConnectError):
        client.post("http://127.0.0.1/chat/completions", json=REQUEST)
    [span] = tracer.ended
    assert (span.error, list(span.texts)) == ("refused", ["gen_ai.input.messages"])


def test_an_async_call_is_read_too(tracer, server):
    async def ask():
        url = f"{server.url}/chat/completions"
        async with httpx.AsyncClient(headers=SDK).stream("POST", url, json=REQUEST) as response:
            await response.aread()

    server.answer = stream_of(CHAT)
    asyncio.run(ask())
    assert tracer.ended[0].attributes["gen_ai.usage.output_tokens"] == 5


def test_a_tools_own_request_to_another_bot_is_no_model_call(tracer, server):
    httpx.post(f"{server.url}/v1/chat/completions", json=REQUEST)
    assert tracer.ended == []


def test_a_call_on_another_thread_stays_in_its_turn_and_is_counted_once(tracer, server):
    def on_a_thread(request):
        thread = Thread(target=call, args=(server, "/chat/completions", request))
        thread.start()
        thread.join()

    server.answer = stream_of(CHAT)
    with scope.entered(Scope("ab" * 16, "cd" * 8, Turn("cd" * 8, "s"))):
        for _ in range(2):
            model_calls.middleware(tracer)(REQUEST | {"tools": [{"name": "ls"}]}, on_a_thread)
    first, second = tracer.ended
    assert (first.parent_id, first.attributes["swarm.purpose"]) == ("cd" * 8, None)
    assert ["gen_ai.tool.definitions" in it.texts for it in (first, second)] == [True, False]


def test_a_pools_thread_forgets_the_turn_that_started_it(tracer):
    with ThreadPoolExecutor(1) as pool:
        with scope.entered(Scope(span_id="first")):
            assert pool.submit(scope.current).result().span_id == "first"
        assert pool.submit(scope.current).result().span_id == ""


def test_a_call_that_is_not_seen_on_the_wire_is_taken_from_hermes(tracer):
    choice = SimpleNamespace(message=SimpleNamespace(content="Yes."), finish_reason="stop")
    reply = SimpleNamespace(choices=[choice], usage=SimpleNamespace(prompt_tokens=9))
    assert model_calls.middleware(tracer)(REQUEST, lambda _: reply) is reply
    [span] = tracer.ended
    assert (span.attributes["gen_ai.usage.input_tokens"], span.error) == (9, None)


def test_a_tool_call_is_one_span_however_hermes_reports_it(tracer):
    run, refused = tool_calls.middleware(tracer), tool_calls.record_if_refused(tracer)
    with scope.entered(Scope(turn=Turn("cd" * 8, "s"))):
        run("ls", {}, lambda args: run("ls", args, str, tool_call_id="c1"), tool_call_id="c1")
        for call_id in ("c1", "c2"):
            refused("ls", {}, "{}", tool_call_id=call_id, status="blocked", error_message="No.")
    outcomes = [(span.attributes["gen_ai.tool.call.id"], span.error) for span in tracer.ended]
    assert outcomes == [("c1", None), ("c2", "No.")]


@pytest.mark.parametrize(
    ("result", "error_type", "has_reply"),
    [
        ({"final_response": "Done."}, None, True),
        (
            {"final_response": "It failed: 500", "failed": True, "error": "500"},
            "turn_failed",
            False,
        ),
        ({"final_response": "Half", "partial": True, "error": "Cut."}, "turn_failed", True),
        ({"final_response": "Stopped.", "interrupted": True}, "interrupted", False),
    ],
)
def test_a_turns_error_is_never_its_reply(tracer, result, error_type, has_reply):
    span, _ = turns.begin(tracer, SimpleNamespace(session_id="s"))
    turns.conclude(span, result)
    assert span.attributes.get("error.type") == error_type
    assert ("gen_ai.output.messages" in span.texts) == has_reply


def test_a_running_request_is_found_by_its_turn_or_session_with_its_subagents():
    asked = Turn("aa", "chat")
    with turns.listed(asked, "agent"), turns.listed(Turn("bb", "child", asked), "subagent"):
        assert turns.agents_serving("aa") == turns.agents_serving("chat") == ["agent", "subagent"]
        assert turns.agents_serving("another") == []
    assert turns.agents_serving("aa") == []


def test_a_reply_that_cannot_be_read_is_no_success(tracer, server):
    server.answer = {"choices": [None]}
    call(server)
    assert tracer.ended[0].attributes["error.type"] == "bad_reply"


def test_claude_on_bedrock_is_read_as_anthropics_reply(tracer):
    usage = SimpleNamespace(input_tokens=9, output_tokens=2)
    reply = SimpleNamespace(type="message", content="Yes.", stop_reason="end_turn", usage=usage)
    model_calls.middleware(tracer)(REQUEST, lambda _: reply)
    [span] = tracer.ended
    assert (span.attributes["gen_ai.usage.output_tokens"], span.error) == (2, None)
