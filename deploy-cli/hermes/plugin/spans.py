"""Begins and ends spans, and hands them to the spool."""

import secrets
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from .otlp import INTERNAL, Attributes, Span
from .patching import if_possible
from .scope import Scope
from .spool import Spool


class Tracer:
    def __init__(self, bot: str) -> None:
        self.bot = bot
        self.spool: Spool | None = None
        self.resource = {
            "agent.name": bot,
            "service.name": f"hermes-{bot}",
            "service.instance.id": str(uuid.uuid4()),
        }

    def span(self, parent: Scope, name: str, attributes: Attributes, kind: int = INTERNAL) -> Span:
        """A span that starts now, and is not recorded until it is opened or closed."""
        inherited = {
            "gen_ai.conversation.id": parent.turn.session_id if parent.turn else None,
            "swarm.purpose": parent.purpose,
        }
        return Span(
            resource=self.resource,
            trace_id=parent.trace_id or secrets.token_hex(16),
            span_id=secrets.token_hex(8),
            parent_id=parent.span_id,
            name=name,
            kind=kind,
            start_ns=time.time_ns(),
            attributes=inherited | attributes,
        )

    def open(self, span: Span) -> None:
        if self.spool:
            with if_possible("record the start of a span"):
                self.spool.open(span)

    def close(self, span: Span) -> None:
        span.end_ns = time.time_ns()
        if self.spool:
            with if_possible("record a span"):
                self.spool.close(span)

    @contextmanager
    def running(self, span: Span) -> Iterator[None]:
        self.open(span)
        try:
            yield
        except BaseException as error:
            fail_with(span, error)
            raise
        finally:
            self.close(span)


def fail_with(span: Span, error: BaseException) -> None:
    span.fail(type(error).__name__, str(error))
