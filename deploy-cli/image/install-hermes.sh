# Installs Hermes under /opt/hermes: the published release, or HERMES_REF of HERMES_REPOSITORY.
set -eu

python3 -m venv /opt/hermes/.venv
. /opt/hermes/.venv/bin/activate
export PIP_NO_CACHE_DIR=1 PIP_PROGRESS_BAR=off

# Hermes' API server needs aiohttp, but does not ask for it.
if [ -z "$HERMES_REF" ]; then
    pip install hermes-agent==0.19.0 aiohttp==3.14.1
else
    git clone --depth 1 --branch "$HERMES_REF" -- "$HERMES_REPOSITORY" /opt/hermes/source
    rm -rf /opt/hermes/source/.git /opt/hermes/source/tests
    # Hermes refuses to be built as a wheel.
    pip install --editable /opt/hermes/source aiohttp
    python -m compileall -qq /opt/hermes/source || true
fi

# Later releases pin Relay themselves. 0.19 allows newer ones, and then exports no spans.
if pip show hermes-agent | grep -q '^Version: 0\.19\.'; then
    pip install nemo-relay==0.7.3
fi
