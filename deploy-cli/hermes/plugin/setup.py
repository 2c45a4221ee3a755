"""Reads the plugin's settings, and connects its parts to Hermes."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from . import handoff, model_calls, routines, scope, team, tool_calls, turns
from .courier import Courier
from .patching import if_possible
from .spans import Tracer
from .spool import Spool, default_folder


def register(context: Any) -> None:
    tracer = start_once()
    context.register_middleware("llm_execution", model_calls.middleware(tracer))
    context.register_middleware("tool_execution", tool_calls.middleware(tracer))
    context.register_hook("post_tool_call", tool_calls.record_if_refused(tracer))
    if handoff.is_on_a_team():
        team.register(context)


@cache
def start_once() -> Tracer:
    """Does all that concerns the whole process. A bot with no collector records nothing."""
    tracer = Tracer(os.environ.get("SWARM_BOT", "").strip() or "hermes")
    if endpoint := os.environ.get("SWARM_OTLP_ENDPOINT", "").strip():
        with if_possible("send traces"):
            spool = Spool(Path(os.environ.get("SWARM_SPOOL") or default_folder()))
            Courier(spool, endpoint, os.environ.get("SWARM_INGEST_TOKEN", "").strip()).start()
            tracer.spool = spool
    scope.carry_across_threads()
    with if_possible("trace turns"):
        turns.trace(tracer)
    with if_possible("name routines"):
        routines.trace(tracer)
    with if_possible("place titles under their turns"):
        turns.place_titles()
    with if_possible("tell what each model call is for"):
        model_calls.name_purposes(tracer)
    with if_possible("read model calls"):
        model_calls.trace(tracer)
    with if_possible("record calls to tools that do not exist"):
        tool_calls.record_if_unknown(tracer)
    if handoff.is_on_a_team():
        team.make_room_for_turns()
        team.keep_heartbeats_out_of_the_log()
        with if_possible("hand off without pauses"):
            team.hand_off_without_pauses()
        with if_possible("tell callers of failed turns"):
            team.tell_callers_of_failures()
        with if_possible("report running turns"):
            team.report_running_turns()
        with if_possible("stop a turn when asked"):
            team.let_turns_be_stopped()
        with if_possible("let a sender name its turn"):
            team.let_senders_name_turns()
    return tracer
