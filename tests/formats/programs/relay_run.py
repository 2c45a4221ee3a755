"""One agent run under NeMo Relay, sent as each output named: otlp, atif, http_post or ndjson.

It stops in the middle of its tool call until standard input closes.
"""

import asyncio
import os
import sys

from nemo_relay import LLMRequest, ScopeType, llm, plugin, scope, subscribers, tools

collector, *outputs = sys.argv[1:]


def configuration():
    transports = [output for output in outputs if output in ("http_post", "ndjson")]
    url = f"{collector}/v1/atof?bot=researcher"
    sinks = [{"type": "stream", "url": url, "transport": transport} for transport in transports]
    storage = [{"type": "http", "endpoint": f"{collector}/v1/atif"}]
    endpoint = {
        "type": "gen_ai",
        "endpoint": f"{collector}/v1/traces",
        "resource_attributes": {"agent.name": "researcher"},
    }
    config = {"version": 3}
    if sinks:
        config["atof"] = {"enabled": True, "sinks": sinks}
    if "atif" in outputs:
        config["atif"] = {"enabled": True, "agent_name": "researcher", "storage": storage}
    if "otlp" in outputs:
        config["opentelemetry"] = {"enabled": True, "endpoints": [endpoint]}
    return {"version": 1, "components": [{"kind": "observability", "config": config}]}


def chat(messages, answer, prompt_tokens):
    request = LLMRequest({}, {"model": "gpt-4o", "messages": messages})
    call = llm.call("openai", request, model_name="gpt-4o")
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10}
    llm.call_end(call, {"model": "gpt-4o", "choices": [{"message": answer}], "usage": usage})


async def main():
    async with plugin.plugin(configuration()):
        with scope.scope("researcher", ScopeType.Agent):
            question = {"role": "user", "content": "Is it safe?"}
            arguments = '{"teammate": "reviewer", "message": "Check it."}'
            function = {"name": "message_teammate", "arguments": arguments}
            asks = {"role": "assistant", "tool_calls": [{"id": "call_1", "function": function}]}
            chat([question], asks, 100)

            handoff = {"teammate": "reviewer", "message": "Check it."}
            call = tools.call("message_teammate", handoff, tool_call_id="call_1")
            sys.stdin.read()
            tools.call_end(call, {"reply": "Yes."})

            result = {"role": "tool", "tool_call_id": "call_1", "content": '{"reply": "Yes."}'}
            chat([question, asks, result], {"role": "assistant", "content": "It is safe."}, 200)
        await subscribers.flush_async()


asyncio.run(main())
# All is sent by now, and Relay's threads sometimes crash an interpreter that is shutting down.
os._exit(0)
