"""A stand-in for the sandbox routers. It records what it sees, and fails on request."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import httpx
from aiohttp import WSMsgType, web

from support import runtime
from support.client import TRUST_NOBODY, Client
from support.pod import Pod
from support.router_auth import Open, Refusal
from support.server import Server, drop

FLAVOURS = ["python-0.3", "python-0.5", "go"]
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

Fault = Callable[[web.BaseRequest, "Seen"], Awaitable[web.StreamResponse]]


@dataclass
class Seen:
    """A request as it arrived. `complete` stays false if its body broke off."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes = b""
    complete: bool = False

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Router(Server):
    def __init__(self, pods: Mapping[tuple[str, str], Pod], flavour: str, auth: Open) -> None:
        if flavour not in FLAVOURS:
            raise ValueError(f"the flavours are {FLAVOURS}")
        self.flavour = flavour
        self.auth = auth
        self.seen: list[Seen] = []
        self.probes = 0
        # While this is false, no sandbox's runtime accepts connections yet.
        self.runtimes_listen = True
        self._pods = pods
        self._faults: deque[Fault] = deque()
        super().__init__(auth.server_tls)
        self.config = {"url": self.url, **auth.config}

    @property
    def commands(self) -> list[str]:
        return [seen.json["command"] for seen in self.seen if seen.path == "/execute" and seen.complete]

    def client(self, namespace: str, sandbox: str) -> Client:
        """Reaches a sandbox without the gateway."""
        headers = {
            "X-Sandbox-ID": sandbox,
            "X-Sandbox-Namespace": namespace,
            **self.auth.credential(namespace, sandbox),
        }
        return Client(self.url, headers, verify=self.auth.client_tls or TRUST_NOBODY)

    def inject(self, fault: str, after_running: bool = True, times: int = 1) -> None:
        """The next requests end with a status such as "502", a closed connection ("drop") or nothing ("stall")."""

        async def fail(request: web.BaseRequest, seen: Seen) -> web.StreamResponse:
            if after_running:
                await self._forward(request, seen)
            if fault == "stall":
                await asyncio.Event().wait()
            return drop(request) if fault == "drop" else web.json_response({"detail": "injected"}, status=int(fault))

        self._faults.extend([fail] * times)

    def reply(self, status: int, body: object, headers: Mapping[str, str] | None = None, delay: float = 0) -> None:
        """The next request gets this answer, and reaches no sandbox. A body that is not bytes or text goes as JSON."""
        content = body if isinstance(body, bytes | str) else json.dumps(body)

        async def answer(request: web.BaseRequest, seen: Seen) -> web.StreamResponse:
            await asyncio.sleep(delay)
            return web.Response(
                status=status, body=content, headers={"Content-Type": "application/json", **(headers or {})}
            )

        self._faults.append(answer)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.raw_path == "/healthz" and request.method == "GET":
            return web.json_response({"status": "ok"})
        seen = Seen(request.method, request.raw_path, request.headers)
        # The gateway's readiness probes are only counted, and get no injected faults.
        is_probe = request.headers.get("User-Agent") == "sandgate-probe"
        self.probes += is_probe
        self.seen += [] if is_probe else [seen]
        try:
            seen.body, seen.complete = await request.content.read(), True
            await self.auth.check(request.headers)
            return await (self._faults.popleft() if self._faults and not is_probe else self._forward)(request, seen)
        except Refusal as refusal:
            status, detail = refusal.args
            return web.json_response({"detail": detail}, status=status)
        except (ConnectionError, web.RequestPayloadError):
            return drop(request)

    async def _forward(self, request: web.BaseRequest, seen: Seen) -> web.StreamResponse:
        pod, target = self._find(seen.headers), self._rewrite(seen.path)
        if seen.headers.get("Upgrade", "").lower() == "websocket":
            if self.flavour == "python-0.3":
                raise Refusal(403, "this router has no WebSocket")
            return await _echo_websocket(request)
        port = int(seen.headers.get("X-Sandbox-Port", runtime.PORT))
        answer = None
        if port == runtime.PORT:
            # Only this router honours the header. The command runs on.
            timeout = seen.headers.get("X-Sandbox-Timeout") if self.flavour == "python-0.5" else None
            work = asyncio.ensure_future(runtime.handle(pod, seen.method, target, seen.headers, seen.body))
            if not (await asyncio.wait([work], timeout=float(timeout) if timeout else None))[0]:
                raise Refusal(504, "timed out waiting for the sandbox")
            answer = work.result()
        if not pod.alive:
            raise Refusal(502, "the connection to the sandbox broke")
        if answer is not None:
            return answer
        headers = {name.lower(): value for name, value in seen.headers.items()}
        if self.flavour != "python-0.3":
            headers.pop("authorization", None)
        body = seen.body.decode(errors="replace")
        return web.json_response(
            {"method": seen.method, "path": target, "port": port, "headers": headers, "body": body}
        )

    def _find(self, headers: Mapping[str, str]) -> Pod:
        namespace, name = headers.get("X-Sandbox-Namespace", "default"), headers.get("X-Sandbox-ID", "")
        old = self.flavour == "python-0.3"
        if not name or not DNS_LABEL.fullmatch(namespace) or not (old or DNS_LABEL.fullmatch(name)):
            raise Refusal(400, "invalid routing headers")
        if not old and (ip := headers.get("X-Sandbox-Pod-IP")):
            pod = next((pod for pod in list(self._pods.values()) if pod.ip == ip), None)
        elif (pod := self._pods.get((namespace, name))) and not (pod.has_service or self.auth.needs_pod_cache):
            pod = None
        if not pod or not self.runtimes_listen:
            raise Refusal(502, f"Could not connect to the backend sandbox: {name}")
        return pod

    def _rewrite(self, target: str) -> str:
        """The path and query that the sandbox receives."""
        path, mark, query = target.partition("?")
        if self.flavour == "go":
            if "//" in path or {".", ".."} & set(path.split("/")):
                raise Refusal(307, "Go's server redirects to the clean path")
            return quote(unquote(path), safe="/$&+,:;=@") + mark + query
        try:
            # Both paste the path into a URL, where dot segments collapse. The old one decodes it first.
            pasted = unquote(path) if self.flavour == "python-0.3" else target
            return httpx.URL(f"http://sandbox{pasted}").raw_path.decode()
        except httpx.InvalidURL as error:
            raise Refusal(500, "An internal error occurred in the proxy.") from error


async def _echo_websocket(request: web.BaseRequest) -> web.WebSocketResponse:
    offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",")]
    socket = web.WebSocketResponse(protocols=offered)
    await socket.prepare(request)
    async for message in socket:
        if message.type == WSMsgType.TEXT:
            await socket.send_str(message.data)
        elif message.type == WSMsgType.BINARY:
            await socket.send_bytes(message.data)
    return socket
