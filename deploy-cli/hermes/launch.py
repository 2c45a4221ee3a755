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
from importlib.metadata import version
from pathlib import Path
from threading import Thread
from typing import Any

import bridge
import forward
import ship

HERE = Path(__file__).parent
HOME = Path(os.environ["HERMES_HOME"])
YEAR_SECONDS = 365 * 24 * 3600


def release(package: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version(package).split(".")[:2])


def relay_settings(bot: str, collector: str) -> str:
    # Of Relay's projections, only OpenInference has session ids and tokens on every Hermes.
    return f"""
version = 1

[[components]]
kind = "observability"
enabled = true
config.version = {3 if release("nemo-relay") < (0, 9) else 4}

[components.config.opentelemetry]
enabled = true

[[components.config.opentelemetry.endpoints]]
type = "openinference"
transport = "http_binary"
endpoint = "{collector}/v1/traces"
service_name = "hermes-{bot}"
timeout_millis = 8000
resource_attributes = {{ "agent.name" = "{bot}" }}

[components.config.atof]
enabled = true

[[components.config.atof.sinks]]
type = "file"
mode = "append"
output_directory = "{ship.EVENTS.parent}"
filename = "{ship.EVENTS.name}"

[components.config.atif]
enabled = true
agent_name = "{bot}"
output_directory = "{ship.UNSENT_TRAJECTORIES}"
filename_template = "{{session_id}}.json"
storage = [{{ type = "http", endpoint = "{collector}/v1/atif" }}]
"""


def install_extras() -> None:
    for folder in ("plugins/own", "own-skills"):
        shutil.rmtree(HOME / folder, ignore_errors=True)
    with tarfile.open(HERE / "extras.tar") as extras:
        extras.extractall(HOME)


def prepare_home(bot: dict[str, Any]) -> None:
    config, environment = bot["config"], bot["environment"]
    shutil.copytree(HERE / "plugin", HOME / "plugins/teammates", dirs_exist_ok=True)
    install_extras()
    # A link, so that the operator's changes reach a running bot.
    (HOME / "SOUL.md").unlink(missing_ok=True)
    (HOME / "SOUL.md").symlink_to(HERE / "SOUL.md")
    environment["SWARM_TEAM_FILE"] = str(HERE / "team.json")
    if bot["collector"]:
        settings = HOME / "relay-plugins.toml"
        settings.write_text(relay_settings(bot["name"], bridge.start(bot["collector"])))
        environment["HERMES_NEMO_RELAY_PLUGINS_TOML"] = str(settings)
        environment["OTEL_BSP_SCHEDULE_DELAY"] = "500"
        if release("hermes-agent") < (0, 21):
            config["plugins"]["enabled"].append("observability/nemo_relay")
    (HOME / "config.yaml").write_text(json.dumps(config, indent=2))
    (HOME / ".env").write_text("".join(f"{name}={value}\n" for name, value in environment.items()))
    # Left by a gateway that was killed, these name a process id that may be in use again.
    for stale in ("gateway.pid", "gateway.lock"):
        (HOME / stale).unlink(missing_ok=True)
    # Hermes asks models.dev for a catalogue unless it has a fresh one, and would be denied.
    catalogue = HOME / "models_dev_cache.json"
    catalogue.write_text('{"none": {"models": {}}}')
    os.utime(catalogue, (time.time(), time.time() + 10 * YEAR_SECONDS))


def main() -> int:
    os.umask(0o077)
    bot = json.loads((HERE / "bot.json").read_text())
    prepare_home(bot)
    Thread(target=forward.serve, args=(sys.argv[1:],), daemon=True).start()
    if bot["collector"]:
        Thread(target=ship.Shipper(f"{bot['collector']}/v1/atof").run, daemon=True).start()
    hermes = subprocess.Popen([sys.executable, "-m", "hermes_cli.main", "gateway", "run", "-v"])
    signal.signal(signal.SIGTERM, lambda *_: hermes.terminate())
    return hermes.wait()


if __name__ == "__main__":
    sys.exit(main())
