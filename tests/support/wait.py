"""Waiting for something to become true."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(probe: Callable[[], T | None], what: str = "", timeout: float = 120) -> T:
    """The first truthy value of `probe`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or probe}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
