"""How a turn ended, from what Hermes returns."""

import pytest
from plugin import turns
from plugin.scope import NOWHERE
from plugin.spans import Tracer


@pytest.mark.parametrize(
    ("result", "error", "has_reply"),
    [
        ({"turn_exit_reason": "text_response(finish_reason=stop)"}, None, True),
        ({"turn_exit_reason": "max_iterations_reached(90/90)"}, "ran out of steps", True),
        ({"turn_exit_reason": "empty_response_exhausted"}, "only empty replies", False),
        ({"partial": True, "error": "Response truncated"}, "truncated", True),
        ({"partial": True, "error": "Some words"}, "Some words", False),
        ({"failed": True}, "Some words", False),
        ({"interrupted": True}, "stopped", False),
    ],
)
def test_a_turn_that_gave_up_has_failed_and_only_the_model_replies(result, error, has_reply):
    span = Tracer("lead").span(NOWHERE, "turn", {})
    turns.conclude(span, {"final_response": "Some words", **result})
    assert error in span.error if error else span.error is None
    assert ("gen_ai.output.messages" in span.texts) == has_reply
