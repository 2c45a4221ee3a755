# The agent frameworks get a venv of their own, since they and Hermes want different versions of openai.
python3 -m venv "$SWARM_TOOLS/venv-frameworks"
"$SWARM_TOOLS/venv-frameworks/bin/pip" install --quiet --requirement tests/requirements/formats.txt
export SWARM_FRAMEWORKS_PYTHON="$SWARM_TOOLS/venv-frameworks/bin/python"
