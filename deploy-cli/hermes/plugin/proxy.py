"""Which requests may go through the proxy that the environment names."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def may_use_proxy(url: str) -> bool:
    """A proxy cannot reach this host's loopback, and must not see what is meant for it."""
    host = urlsplit(url).hostname or ""
    try:
        return not ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"
