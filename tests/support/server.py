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
        self.start()

    @abstractmethod
    async def handle(self, request: web.BaseRequest) -> web.StreamResponse: ...

    def start(self) -> None:
        async def listen() -> None:
            self._http = web.Server(self.handle, access_log=None, max_line_size=65536, max_field_size=65536)
            self._listener = await LOOP.create_server(self._http, "127.0.0.1", self.port, ssl=self._tls, backlog=2048)

        call(listen())

    def stop(self) -> None:
        """Closes the port and every connection."""

        async def close() -> None:
            # asyncio takes some turns to adopt a connection, and leaves it open for ever if the listener closes first.
            for listening in self._listener.sockets:
                LOOP.remove_reader(listening.fileno())
            for _ in range(5):
                await asyncio.sleep(0)
            self._listener.close()
            self._http.pre_shutdown()
            await self._http.shutdown(0.01)

        call(close())
