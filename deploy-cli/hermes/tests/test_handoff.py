import json
import re
import socket

import pytest
from plugin import handoff, scope, team
from plugin.scope import Scope, Turn

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(autouse=True)
def teammate(server, tmp_path, monkeypatch):
    members = {"name": "lead", "teammates": {"qa": {"url": server.url, "role": "Tests things."}}}
    (tmp_path / "team.json").write_text(json.dumps(members))
    monkeypatch.setenv("SWARM_TEAM_FILE", str(tmp_path / "team.json"))
    server.answer = {"choices": [{"message": {"content": "fine"}}], "usage": {"total_tokens": 7}}


def hand_off(call_id="call_1", received="Hello", turn=None, **args):
    handoff.remember_images(session_id="s", user_message=received)
    with scope.entered(Scope(turn=turn, tool_call_id=call_id)):
        args = {"teammate": "qa", "message": "Check it.", **args}
        return json.loads(handoff.message_teammate(args, session_id="s"))


def sessions(server):
    return [headers["X-Hermes-Session-Id"] for headers, _ in server.requests]


def last_content(server):
    return json.loads(server.requests[-1][1])["messages"][0]["content"]


def test_each_handoff_names_its_call_in_a_new_session(server):
    assert hand_off() == hand_off() == {"teammate": "qa", "reply": "fine", "tokens": 7}
    first, second = sessions(server)
    assert re.fullmatch(r"ho\.lead\.0\.63616c6c5f31\.[0-9a-f]{8}_1", first)
    assert first != second


@pytest.mark.parametrize("call_id", [None, "x" * 200])
def test_a_call_id_that_hermes_would_refuse_is_left_out(server, call_id):
    assert hand_off(call_id)["reply"] == "fine"
    assert re.fullmatch(r"handoff-[0-9a-f]{16}_1", sessions(server)[0])


@pytest.mark.parametrize("with_images", [None, False, "false"])
def test_images_stay_unless_they_are_asked_for(server, with_images):
    hand_off(received=[IMAGE], with_images=with_images)
    assert last_content(server) == "Check it."


def test_at_most_four_images_of_this_turn_cross(server):
    message = "Check [Image attached at: /tmp/a.png]"
    assert (
        hand_off(received=[IMAGE] * 5, with_images=True, message=message)["images_forwarded"] == 4
    )
    assert last_content(server) == [{"type": "text", "text": "Check (an image)"}, *[IMAGE] * 4]
    hand_off(with_images=True)
    assert "No image came" in last_content(server)


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (502, {}),
        (200, []),
        (200, {"choices": [{"message": {"content": "no model"}, "finish_reason": "error"}]}),
        (200, {"choices": [{"message": {"content": "Half of"}, "finish_reason": "length"}]}),
    ],
)
def test_a_failure_is_an_error_and_never_a_reply(server, status, answer):
    server.status, server.answer = status, answer
    result = hand_off()
    assert "error" in result
    assert "reply" not in result


def test_a_subagents_handoff_names_its_own_turn_and_the_request_that_it_serves(server):
    hand_off(turn=Turn("bb" * 8, "child", started_by=Turn("aa" * 8, "chat é\n")))
    headers, _ = server.requests[0]
    assert headers["X-Hermes-Session-Id"].startswith(f"ho.lead.{'bb' * 8}.")
    assert (headers["X-Swarm-Session"], headers["X-Swarm-Turn"]) == ("chat %C3%A9%0A", "aa" * 8)


def test_the_model_is_told_which_limit_refused_a_handoff(server):
    refusal = {"type": "swarm_limit", "code": "handoff-depth", "message": "Too deep."}
    server.status, server.answer = 403, {"error": refusal}
    assert hand_off() == {"teammate": "qa", "error": "Too deep.", "limit": "handoff-depth"}


@pytest.mark.parametrize(("limit", "handoffs"), [("", 6), ("2", 2), ("off", 10)])
def test_a_chain_of_handoffs_ends_at_its_limit(server, monkeypatch, limit, handoffs):
    monkeypatch.setenv("SWARM_MAX_HANDOFF_DEPTH", limit)
    for _ in range(10):
        result = hand_off(turn=Turn("aa" * 8, ["chat_9", *sessions(server)][-1]))
    assert len(server.requests) == handoffs
    assert result.get("limit") == (None if limit == "off" else "handoff-depth")


def test_a_handoff_waits_as_long_as_the_team_file_says(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        qa = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        members = {"name": "lead", "teammates": {"qa": qa}, "timeout_seconds": 0.2}
        (tmp_path / "team.json").write_text(json.dumps(members))
        assert "timed out after 0.2 s" in hand_off()["error"]


def test_an_unknown_teammate_is_answered_with_the_known_ones():
    assert hand_off(teammate="nobody")["known_teammates"] == ["qa"]
    listed = json.loads(handoff.list_teammates({}))
    assert listed == {"teammates": [{"name": "qa", "role_note": "Tests things."}]}


def test_a_placeholder_is_masked_in_a_requests_body_but_not_in_its_headers():
    def request(shown):
        messages = [{"role": "tool", "content": f"KEY={shown}v1_KEY"}]
        return {"messages": messages, "stream": True, "extra_headers": {"Key": team.PLACEHOLDER}}

    masked = team.mask_placeholders(request(team.PLACEHOLDER))
    assert masked == {"request": request("openshell_resolve_env_")}


def test_a_handoff_on_loopback_never_goes_to_a_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    hand_off()
    assert server.paths == ["/"]
