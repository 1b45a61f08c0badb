"""The HTTP server under each stand-in. All of them share one event loop on a background thread."""

import asyncio
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import web

from support.process import free_port

T = TypeVar("T")

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, name="stand-ins", daemon=True).start()


def call(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, LOOP).result()


def drop(request: web.BaseRequest) -> web.Response:
    """Closes the connection without an answer."""
    if request.transport:
        request.transport.abort()
    return web.Response()


class Server(ABC):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._tls = tls
        self._runner: web.ServerRunner | None = None
        self.start()

    @abstractmethod
    async def handle(self, request: web.BaseRequest) -> web.StreamResponse: ...

    def start(self) -> None:
        async def listen() -> None:
            server = web.Server(self.handle, access_log=None, max_line_size=65536, max_field_size=65536)
            self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls, backlog=2048).start()

        call(listen())

    def stop(self) -> None:
        """Closes the port and every connection."""
        if self._runner:
            call(self._runner.cleanup())
            self._runner = None
