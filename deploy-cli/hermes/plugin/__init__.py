"""The Hermes plugin through which a bot passes work to its teammates."""

import os
from typing import Any

from . import relay, tools


def register(context: Any) -> None:
    for schema, handler in tools.TOOLS:
        context.register_tool(
            name=schema["name"], toolset="peer_messaging", schema=schema, handler=handler
        )
    context.register_hook("pre_llm_call", tools.remember_images)
    context.register_hook("pre_llm_call", relay.turn_began)
    context.register_hook("on_session_end", relay.turn_ended)
    with relay.if_hermes_allows("learn tool call ids"):
        context.register_middleware("tool_execution", tools.remember_call_id)
    if os.environ.get("INFERENCE_API_KEY", "").startswith(tools.PLACEHOLDER):
        with relay.if_hermes_allows("keep placeholders from the model"):
            context.register_middleware("llm_request", tools.mask_placeholders)
