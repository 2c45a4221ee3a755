"""Which request a turn's calls are counted for."""

import json
from types import SimpleNamespace

import pytest
from plugin import handoff, scope, tool_calls, turns
from plugin.scope import Scope
from plugin.spans import Tracer

TRACER = Tracer("lead")
AGENT = SimpleNamespace(session_id="chat")


@pytest.fixture(autouse=True)
def on_a_team(monkeypatch):
    monkeypatch.setenv("SWARM_TEAM_FILE", "team.json")


def take_turn(message, tool="terminal", result=None):
    """Runs a turn with one tool call, and returns the id by which the gateway knows it."""
    _, turn = turns.begin(TRACER, AGENT, message)
    turns.remember(AGENT, Scope(turn=turn))
    with scope.entered(Scope(turn=turn)):
        tool_calls.middleware(TRACER)(tool, {}, lambda _: json.dumps(result))
        return handoff.request_headers()["X-Swarm-Turn"]


@pytest.mark.parametrize(
    ("tool", "job", "report"),
    [
        ("delegate_task", "deleg_0badcaf", "[ASYNC DELEGATION BATCH COMPLETE — {}]"),
        ("delegate_task", "deleg_1badcaf", "[IMPORTANT: 2 background subagent delegations]\n{}"),
        ("terminal", "proc_0123456789a", "[IMPORTANT: Background process {} completed normally"),
    ],
)
def test_a_chain_of_background_results_stays_in_the_request_that_began_it(tool, job, report):
    first = take_turn("Look into it.", tool, {"id": f"{job}1"})
    assert take_turn(f"Meanwhile, how is {job}1?") != first
    assert take_turn(report.format(f"{job}1"), tool, {"id": f"{job}2"}) == first
    assert take_turn(report.format(f"{job}2")) == first


def test_a_result_that_overtakes_its_tool_call_stays_with_the_sessions_latest_request():
    latest = take_turn("Look into it.")
    assert take_turn("[ASYNC DELEGATION COMPLETE — deleg_ffffffff]") == latest
    assert take_turn("[IMPORTANT: The user has invoked a skill.]") != latest


def test_the_id_that_a_sender_chose_goes_to_one_turn():
    with scope.entered(Scope(chosen_turn_ids=["ab" * 8])):
        assert [take_turn("Hello") == "ab" * 8 for _ in range(2)] == [True, False]
