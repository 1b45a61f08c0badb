"""A proxy in front of the API server that delays or fails chosen requests, to force a race."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from support.cluster import Cluster
from support.kube import write_kubeconfig
from support.server import LOOP, Server, drop
from support.wait import until


@dataclass
class Hold:
    method: str
    path: str
    arrived: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def wait(self, count: int = 1) -> None:
        """Returns once that many requests or events are being held."""
        until(lambda: self.arrived >= count, f"a {self.method} of {self.path}")

    def release(self) -> None:
        LOOP.call_soon_threadsafe(self.released.set)


@dataclass
class Failure:
    method: str
    path: str
    status: int
    forward: bool


class ApiProxy(Server):
    """Rules match a method, or "WATCH", and a part of the path."""

    def __init__(self, folder: Path, cluster: Cluster, namespace: str, token: str) -> None:
        self._cluster = cluster
        self._token = token
        self._holds: list[Hold] = []
        self._failures: list[Failure] = []
        super().__init__()
        self.kubeconfig = write_kubeconfig(folder / "kubeconfig", {"server": self.url}, "unused", namespace)

    def hold(self, method: str, path: str = "sandboxclaims") -> Hold:
        """Keeps requests from the API server until released, even if their sender gives up. "WATCH" holds events."""
        self._holds.append(hold := Hold(method, path))
        return hold

    def fail(
        self, method: str, status: int, path: str = "sandboxclaims", forward: bool = False, times: int = 1
    ) -> None:
        """Answers the next requests with `status`. With `forward`, the API server still carries them out."""
        self._failures += [Failure(method, path, status, forward)] * times

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        method = "WATCH" if request.query.get("watch") in ("true", "1") else request.method
        body = await request.content.read()
        if method != "WATCH":
            await self._pass_holds(method, request.path)
        failure = next((each for each in self._failures if each.method == method and each.path in request.path), None)
        if failure:
            self._failures.remove(failure)
            if not failure.forward:
                return _status(failure.status)
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        headers["Authorization"] = f"Bearer {self._token}"
        url = URL(self._cluster.url + request.raw_path, encoded=True)
        with suppress(aiohttp.ClientError, ConnectionError):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http,
                http.request(request.method, url, headers=headers, data=body, ssl=self._cluster.tls) as answer,
            ):
                if failure:
                    return _status(failure.status)
                response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if method == "WATCH":
                        await self._pass_holds(method, request.path)
                    await response.write(chunk)
                return response
        return drop(request)

    async def _pass_holds(self, method: str, path: str) -> None:
        for hold in self._holds:
            if hold.method == method and hold.path in path:
                hold.arrived += 1
                await hold.released.wait()


def _status(code: int) -> web.Response:
    reason = {403: "Forbidden", 404: "NotFound", 409: "Conflict", 410: "Expired", 504: "Timeout"}.get(code, "")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected", "reason": reason}
    return web.json_response({**status, "code": code}, status=code)
