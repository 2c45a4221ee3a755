"""Gives the turns that Hermes' scheduler starts the name of their routine."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .apis import chat
from .otlp import Span
from .patching import if_possible, wrap_in_hermes
from .scope import NOWHERE
from .spans import Tracer

ATTRIBUTE = "swarm.routine"


@dataclass
class Run:
    name: str
    has_turn: bool = False


# Hermes copies the context to the thread on which it runs the job's turn.
_current: ContextVar[Run | None] = ContextVar("swarm_routine", default=None)


def trace(tracer: Tracer) -> None:
    def run_job(original: Any, job: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        run = Run(str(job.get("name") or job.get("id")))
        stand_in = tracer.span(NOWHERE, f"invoke_agent {tracer.bot}", {ATTRIBUTE: run.name})
        previous = _current.set(run)
        try:
            result = original(job, *args, **kwargs)
        finally:
            _current.reset(previous)
        with if_possible("record a routine that failed"):
            has_succeeded, *_, error = result
            if not (has_succeeded or run.has_turn):
                record_failure(tracer, stand_in, job, str(error or ""))
        return result

    wrap_in_hermes("cron.scheduler", "run_job", run_job)


def name_for_new_turn() -> str | None:
    """Only a run's first turn is the routine's own. Any other is a subagent's."""
    run = _current.get()
    if run is None or run.has_turn:
        return None
    run.has_turn = True
    return run.name


def record_failure(tracer: Tracer, span: Span, job: dict[str, Any], error: str) -> None:
    """A run can fail before it has a turn, as when its script does. It must not go unseen."""
    span.attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": tracer.bot}
    if task := job.get("prompt") or job.get("script"):
        span.texts["gen_ai.input.messages"] = [chat.message({"role": "user", "content": task})]
    span.fail("routine_failed", error)
    tracer.close(span)
