import json
import os
import socket
import time
from dataclasses import replace

import pytest
from heartbeat import HeartbeatSender, Settings


class Clock:
    seconds = 0.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def sender(server, tmp_path):
    """The server stands for both Hermes and the collector."""
    (tmp_path / "open/plugin").mkdir(parents=True)
    os.utime(tmp_path / "open/plugin", (time.time() + 600,) * 2)
    (tmp_path / "outbox").mkdir()
    (tmp_path / "cron").mkdir()
    return HeartbeatSender(
        Settings(server.url, "token", server.url, "key", tmp_path, tmp_path), Clock()
    )


def after(sender, seconds):
    sender.clock.seconds += seconds
    return sender.heartbeat()


def test_a_bot_is_idle_or_busy_as_hermes_says(sender, server):
    assert after(sender, 0) == {"health": "idle", "traced": True, "routines": []}
    server.answer = {"readiness": {"checks": {"background_queues": {"active_api_runs": 1}}}}
    assert after(sender, 5)["health"] == "busy"


def test_a_hermes_that_gives_no_answer_is_stuck_only_after_a_while(sender, monkeypatch):
    monkeypatch.setattr("heartbeat.TIMEOUT_SECONDS", 0.05)
    sender.has_answered = True
    with socket.socket() as frozen:
        frozen.bind(("127.0.0.1", 0))
        sender.settings = replace(
            sender.settings, api=f"http://127.0.0.1:{frozen.getsockname()[1]}"
        )
        assert after(sender, 10)["health"] == "starting"
        frozen.listen()
        assert [after(sender, seconds)["health"] for seconds in (10, 20)] == ["busy", "stuck"]


@pytest.mark.parametrize("late", ["open/plugin", "outbox/span.gz"])
def test_a_bot_is_not_traced_once_its_plugin_or_its_spans_have_stalled(sender, tmp_path, late):
    (tmp_path / late).touch()
    os.utime(tmp_path / late, (0, 0))
    assert [after(sender, seconds)["traced"] for seconds in (30, 30)] == [True, False]
    for path in ("open/plugin", late):
        os.utime(tmp_path / path, (time.time() + 600,) * 2)
    assert after(sender, 5)["traced"]


def test_only_routines_that_are_waiting_to_run_are_listed(sender, tmp_path):
    soon = {"name": "digest", "next_run_at": "2100-01-01T02:00:00+02:00"}
    overdue = {"id": "ab12", "next_run_at": "2000-01-01T00:00:00+00:00"}
    others = [soon | {"enabled": False}, soon | {"run_claim": {"at": 1}}, {"next_run_at": None}, 7]
    (tmp_path / "cron/jobs.json").write_text(json.dumps({"jobs": [*others, soon, overdue]}))
    assert sender.routines() == [
        {"name": "ab12", "next_run": int(sender.launched)},
        {"name": "digest", "next_run": 4102444800},
    ]
    (tmp_path / "cron/jobs.json").write_text("{")
    assert sender.routines() == []


def test_a_crash_is_the_last_thing_that_the_collector_hears(sender, server):
    sender.start()
    sender.report_crash()
    headers, body = server.requests[-1]
    assert (server.paths[-1], headers["Authorization"]) == ("/v1/heartbeat", "Bearer token")
    assert json.loads(body)["health"] == "down"
