"""A transport for an httpx client that threads share."""

import threading
from typing import Any

import httpx


class PerThread(httpx.BaseTransport):
    """Gives each thread its own connections. In a shared pool, one thread can close what another has just taken."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._pools: dict[int, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        thread = threading.get_ident()
        if thread not in self._pools:
            self._pools[thread] = httpx.HTTPTransport(**self._options)
        return self._pools[thread].handle_request(request)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()
