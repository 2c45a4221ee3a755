# shellcheck shell=bash
# The dashboard's tests drive Debian's Chromium, so Playwright downloads no browser.
if ! command -v chromium >/dev/null; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends chromium fonts-liberation
fi
