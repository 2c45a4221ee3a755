# shellcheck shell=bash
# The gateway's tests use curl as a client, and ip to give a network namespace its addresses.
if ! command -v curl >/dev/null || ! command -v ip >/dev/null; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends curl iproute2
fi
