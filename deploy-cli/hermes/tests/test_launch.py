from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("position", "kept"), [("4", None), ("2", "2\n"), ("", "1\n2\n"), ("99", "1\n2\n")]
)
def test_only_the_events_that_were_delivered_are_deleted(tmp_path, monkeypatch, position, kept):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    monkeypatch.setattr("ship.SPOOL", tmp_path)
    (tmp_path / "events.jsonl").write_text("1\n2\n")
    (tmp_path / "events.sent").write_text(position)
    import_module("launch").remove_relay_events()
    left = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert left == ({"undelivered.jsonl": kept} if kept else {})
