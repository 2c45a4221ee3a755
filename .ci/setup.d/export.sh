# shellcheck shell=bash
# Phoenix gets a venv of its own, since it does not start with the newest OpenTelemetry SDK.
python3 -m venv "$SWARM_TOOLS/phoenix"
"$SWARM_TOOLS/phoenix/bin/pip" install --quiet --requirement tests/requirements/export.txt
# Only Harbor's ATIF validator is used. That needs no more than pydantic, and runs on Python 3.11.
"$SWARM_TOOLS/phoenix/bin/pip" install --quiet --no-deps --ignore-requires-python harbor==0.26.0
export SWARM_PHOENIX_VENV="$SWARM_TOOLS/phoenix"
