"""An HTTP client for the router's five endpoints."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx

# Loading the system's authorities, as httpx does by default, is slow, and no test needs them.
TRUST_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Client(httpx.Client):
    def __init__(self, url: str, headers: Mapping[str, str] | None = None, **options: Any) -> None:
        defaults: dict[str, Any] = {"timeout": 120, "trust_env": False, "verify": TRUST_NOBODY}
        super().__init__(base_url=url, headers=headers, **(defaults | options))

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        try:
            return super().send(request, **options)
        except httpx.TransportError:
            # A broken TLS write stays in OpenSSL's error queue, where Python blames it on the thread's next
            # connection. Any SSLError empties the queue.
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    @property
    def session_id(self) -> str:
        return self.headers["X-Session-ID"]

    def execute(self, command: str, **options: Any) -> httpx.Response:
        return self.post("/execute", json={"command": command}, **options)

    def run(self, command: str, **options: Any) -> dict[str, Any]:
        response = self.execute(command, **options)
        assert response.status_code == 200, f"{response.status_code} {response.text}"
        return dict(response.json())

    def upload(self, path: str, content: bytes, **options: Any) -> httpx.Response:
        return self.post("/upload", files={"file": (path, content)}, **options)

    def download(self, path: str, **options: Any) -> httpx.Response:
        return self.get(f"/download/{quote(path, safe='')}", **options)

    def list(self, path: str = "", **options: Any) -> httpx.Response:
        return self.get(f"/list/{quote(path, safe='')}", **options)

    def exists(self, path: str, **options: Any) -> httpx.Response:
        return self.get(f"/exists/{quote(path, safe='')}", **options)

    def end(self) -> httpx.Response:
        return self.delete(f"/v1/sessions/{quote(self.session_id, safe='')}")
