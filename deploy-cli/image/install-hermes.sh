# Installs Hermes under /opt/hermes: the published release, or HERMES_REF of HERMES_REPOSITORY.
set -eu

python3 -m venv /opt/hermes/.venv
. /opt/hermes/.venv/bin/activate
export PIP_NO_CACHE_DIR=1 PIP_PROGRESS_BAR=off

# Lines that begin with "swarm: " become the build's error.
give_up() {
    echo "swarm: Hermes ${HERMES_REF:-0.19.0} $1 on $(python --version), which BASE_IMAGE has"
    # A release can allow this Python, and yet need the one that it is developed on.
    cat /opt/hermes/source/.python-version 2>/dev/null | sed 's/^/swarm: it is developed on Python /'
    grep -s '^requires-python' /opt/hermes/source/pyproject.toml | sed 's/^/swarm: it says /'
    exit 1
}

# Hermes' API server needs aiohttp, but does not ask for it.
if [ -z "$HERMES_REF" ]; then
    pip install hermes-agent==0.19.0 aiohttp==3.14.1 || give_up "could not be installed"
else
    git clone --depth 1 --branch "$HERMES_REF" -- "$HERMES_REPOSITORY" /opt/hermes/source
    rm -rf /opt/hermes/source/.git /opt/hermes/source/tests
    # Hermes refuses to be built as a wheel.
    pip install --editable /opt/hermes/source aiohttp || give_up "could not be installed"
    python -m compileall -qq /opt/hermes/source || true
fi

# pip succeeds even where it skips dependencies that are marked for a newer Python.
if ! HERMES_HOME=$(mktemp -d) python -c 'import gateway.run, run_agent' 2>/tmp/import.log; then
    tail -n 1 /tmp/import.log | sed 's/^/swarm: /'
    give_up "cannot start"
fi
