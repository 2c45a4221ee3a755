"""What a bot on a team needs from Hermes, beyond being traced."""

import logging
import os
import re
from asyncio import BaseEventLoop
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from . import handoff, scope, turns
from .patching import wrap, wrap_in_hermes

# Twice the turns that a bot from `swarm up` admits at once.
THREADS = 64
SPAN_ID = re.compile(r"[0-9a-f]{16}")
PLACEHOLDER = "openshell:resolve:env:"


def register(context: Any) -> None:
    for schema, handler in handoff.TOOLS:
        context.register_tool(
            name=schema["name"], toolset="peer_messaging", schema=schema, handler=handler
        )
    context.register_hook("pre_llm_call", handoff.remember_images)
    if os.environ.get("INFERENCE_API_KEY", "").startswith(PLACEHOLDER):
        context.register_middleware("llm_request", mask_placeholders)


def make_room_for_turns() -> None:
    """Hermes runs each turn in asyncio's default pool, which has six threads on two cores.

    Turns that wait for teammates would fill it, and the bot could then answer nobody.
    """
    pool = ThreadPoolExecutor(THREADS, thread_name_prefix="asyncio")

    def run_in_executor(original: Any, loop: Any, executor: Any, *work: Any) -> Any:
        return original(loop, executor or pool, *work)

    wrap(BaseEventLoop, "run_in_executor", run_in_executor)


def hand_off_without_pauses() -> None:
    """Hermes sleeps a second between a reply's tool calls. A chain of handoffs waits for each."""

    def run(original: Any, agent: Any, reply: Any, *args: Any, **kwargs: Any) -> Any:
        pause = getattr(agent, "tool_delay", 0)
        if all(call.function.name == handoff.MESSAGE_TEAMMATE["name"] for call in reply.tool_calls):
            agent.tool_delay = 0
        try:
            return original(agent, reply, *args, **kwargs)
        finally:
            agent.tool_delay = pause

    wrap_in_hermes("agent.tool_executor", "execute_tool_calls_sequential", run)


def tell_callers_of_failures() -> None:
    """Hermes' API answers for a turn that gave up, or was stopped, as if it had gone well."""

    def run(original: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(agent, *args, **kwargs)
        is_api_turn = getattr(agent, "platform", None) == "api_server"
        why = is_api_turn and turns.failure(result)
        return result | {"completed": False, "error": why} if why else result

    wrap_in_hermes("agent.conversation_loop", "run_conversation", run)


def report_running_turns() -> None:
    """Hermes' health page leaves out chat and scheduled turns, and `swarm ls` and `up` go by it."""

    def counts(original: Any, server: Any) -> tuple[int, ...]:
        scheduled = len(import_module("cron.scheduler").get_running_job_ids())
        return (server.active_agent_work_count() + scheduled, *original(server)[1:])

    wrap(api_server().APIServerAdapter, "_readiness_work_counts", counts)


def keep_heartbeats_out_of_the_log() -> None:
    """Each heartbeat asks Hermes' health page, and those lines would bury all the others."""
    access = logging.getLogger("aiohttp.access")
    access.addFilter(lambda line: "GET /health/detailed " not in line.getMessage())


def let_turns_be_stopped() -> None:
    """Hermes stops only a run of its Runs API. `swarm cancel` names a turn or a session there."""

    async def stop(original: Any, server: Any, request: Any) -> Any:
        agents = turns.agents_serving(request.match_info["run_id"])
        is_authorized = server._check_auth(request) is None
        if not (agents and is_authorized):
            return await original(server, request)
        for agent in agents:
            agent.interrupt()
        return api_server().web.json_response({"status": "stopping"})

    wrap(api_server().APIServerAdapter, "_handle_stop_run", stop)


def let_senders_name_turns() -> None:
    """`swarm chat` chooses its turn's id, so that it can cancel that turn and no other."""

    async def chat(original: Any, server: Any, request: Any) -> Any:
        chosen = request.headers.get("X-Swarm-New-Turn", "")
        if not SPAN_ID.fullmatch(chosen):
            return await original(server, request)
        with scope.entered(scope.Scope(chosen_turn_ids=[chosen])):
            return await original(server, request)

    wrap(api_server().APIServerAdapter, "_handle_chat_completions", chat)


def api_server() -> Any:
    return import_module("gateway.platforms.api_server")


def mask_placeholders(request: dict[str, Any], **_: Any) -> dict[str, Any]:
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
