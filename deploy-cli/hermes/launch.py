"""Runs one bot: prepares Hermes' home from this folder, then runs Hermes until it exits.

Usage: launch.py [FROM TO]...   Each pair is a connection to forward meanwhile.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from threading import Event, Thread
from typing import Any

import forward
import heartbeat
import ship

HERE = Path(__file__).parent
HOME = Path(os.environ["HERMES_HOME"])
# Only on OpenShell. On Docker, the gateway adds the token.
TOKEN = HERE / "ingest.token"
YEAR_SECONDS = 365 * 24 * 3600


def install_plugins_and_skills() -> None:
    for folder in ("plugins/swarm", "plugins/teammates", "plugins/own", "own-skills"):
        shutil.rmtree(HOME / folder, ignore_errors=True)
    shutil.copytree(HERE / "plugin", HOME / "plugins/swarm")
    with tarfile.open(HERE / "extras.tar") as extras:
        extras.extractall(HOME)


def remove_relay_events() -> None:
    """A bot made by an earlier swarm has a copy of its traces, which no purge would reach."""
    events, position = ship.SPOOL / "events.jsonl", ship.SPOOL / "events.sent"
    if not events.exists():
        return
    noted = position.read_text().strip() if position.exists() else ""
    is_credible = noted.isdecimal() and int(noted) <= events.stat().st_size
    if undelivered := events.read_bytes()[int(noted) if is_credible else 0 :]:
        kept = ship.SPOOL / "undelivered.jsonl"
        kept.write_bytes(undelivered)
        print(f"swarm: {kept} never reached the collector; `swarm import` reads it", flush=True)
    events.unlink()
    position.unlink(missing_ok=True)


def prepare_home(bot: dict[str, Any]) -> None:
    config, environment = bot["config"], bot["environment"]
    install_plugins_and_skills()
    remove_relay_events()
    # A link, so that the operator's changes reach a running bot.
    (HOME / "SOUL.md").unlink(missing_ok=True)
    (HOME / "SOUL.md").symlink_to(HERE / "SOUL.md")
    environment["SWARM_TEAM_FILE"] = str(HERE / "team.json")
    environment["SWARM_BOT"] = bot["name"]
    if bot["collector"]:
        environment["SWARM_OTLP_ENDPOINT"] = bot["collector"]
        environment["SWARM_SPOOL"] = str(ship.SPOOL)
        environment["SWARM_INGEST_TOKEN"] = TOKEN.read_text() if TOKEN.exists() else ""
    (HOME / "config.yaml").write_text(json.dumps(config, indent=2))
    (HOME / ".env").write_text("".join(f"{name}={value}\n" for name, value in environment.items()))
    # Left by a gateway that was killed, these name a process id that may be in use again.
    for stale in ("gateway.pid", "gateway.lock"):
        (HOME / stale).unlink(missing_ok=True)
    # Hermes asks models.dev for a catalogue unless it has a fresh one, and would be denied.
    catalogue = HOME / "models_dev_cache.json"
    catalogue.write_text('{"none": {"models": {}}}')
    os.utime(catalogue, (time.time(), time.time() + 10 * YEAR_SECONDS))


def heartbeat_sender(bot: dict[str, Any]) -> heartbeat.HeartbeatSender:
    port = bot["config"]["gateway"]["platforms"]["api_server"]["extra"]["port"]
    settings = heartbeat.Settings(
        collector=bot["collector"],
        ingest_token=bot["environment"]["SWARM_INGEST_TOKEN"].strip(),
        api=f"http://127.0.0.1:{port}",
        api_key=bot["environment"]["API_SERVER_KEY"],
        home=HOME,
        spool=ship.SPOOL,
    )
    return heartbeat.HeartbeatSender(settings)


def main() -> int:
    os.umask(0o077)
    bot = json.loads((HERE / "bot.json").read_text())
    prepare_home(bot)
    Thread(target=forward.serve, args=(sys.argv[1:],), daemon=True).start()
    hermes = subprocess.Popen([sys.executable, "-m", "hermes_cli.main", "gateway", "run", "-v"])
    asked_to_end = Event()

    def end(*_: object) -> None:
        asked_to_end.set()
        hermes.terminate()

    signal.signal(signal.SIGTERM, end)
    if not bot["collector"]:
        return hermes.wait()
    sender = heartbeat_sender(bot)
    sender.start()
    status = hermes.wait()
    if status != 0 and not asked_to_end.is_set():
        sender.report_crash()
    return status


if __name__ == "__main__":
    sys.exit(main())
