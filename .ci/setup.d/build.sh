# shellcheck shell=bash
# jemalloc is built with make.
if ! command -v make >/dev/null; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends make
fi
