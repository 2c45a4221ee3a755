"""Sends each request, `METHOD URL [HOST]`, with the named library, and prints its status."""

import re
import sys
import urllib.error
import urllib.request

import httpx


def with_urllib(method, url, headers):
    try:
        request = urllib.request.Request(url, method=method, headers=headers)
        with urllib.request.urlopen(request, timeout=60) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code
    except urllib.error.URLError as error:
        return re.search(r"Tunnel connection failed: (\d+)", str(error))[1]


def with_httpx(method, url, headers):
    try:
        reply = httpx.request(method, url, headers=headers, follow_redirects=True, timeout=60)
    except httpx.ProxyError as error:
        return str(error).split()[0]
    return reply.status_code


send = {"urllib": with_urllib, "httpx": with_httpx}[sys.argv[1]]
for line in sys.argv[2:]:
    method, url, *host = line.split()
    print(send(method, url, {"Host": host[0]} if host else {}))
