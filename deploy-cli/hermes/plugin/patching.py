"""How the plugin reaches into Hermes, without ever being the reason that a bot fails."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any

logger = logging.getLogger(__name__)


@contextmanager
def if_possible(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        logger.warning("swarm cannot %s: %r", purpose, error)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has `wrapper` called in place of a function, with that function as its first argument."""
    original = getattr(owner, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    setattr(owner, name, wraps(original)(call_async if iscoroutinefunction(original) else call))


def wrap_in_hermes(module_name: str, name: str, wrapper: Callable[..., Any]) -> None:
    """The same for a module's function, also in the modules that have imported it by name."""
    home = import_module(module_name)
    original = getattr(home, name)
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(name) is original:
            wrap(module, name, wrapper)
