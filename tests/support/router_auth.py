"""The ways in which a sandbox router authenticates the gateway."""

import asyncio
import base64
import hmac
import json
import secrets
import ssl
import time
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from support.certificates import Authority
from support.kube import Kube


class Refusal(Exception):
    """A status and a detail."""


class Open:
    """Lets every request in."""

    # Whether the router finds pods in its own cache, so that a sandbox needs no Service.
    needs_pod_cache = False

    def __init__(self) -> None:
        self.config: dict[str, object] = {}
        self.server_tls: ssl.SSLContext | None = None
        self.client_tls: ssl.SSLContext | None = None

    def credential(self, namespace: str, sandbox: str) -> dict[str, str]:
        """The headers that get a request in."""
        return {}

    async def check(self, headers: Mapping[str, str]) -> None:
        """Raises a Refusal."""


def _bearer(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(401, "no bearer token")
    return token


class SharedToken(Open):
    def __init__(self, folder: Path, token: str | None = None) -> None:
        super().__init__()
        self.file = folder / "token"
        self.config = {"tokenFile": str(self.file)}
        self.rotate(token)

    def rotate(self, token: str | None = None) -> None:
        self.token = token or secrets.token_hex(16)
        self.file.write_text(f"{self.token}\n")

    def credential(self, namespace: str, sandbox: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    async def check(self, headers: Mapping[str, str]) -> None:
        if _bearer(headers) != self.token:
            raise Refusal(401, "invalid token")


class TokenReview(SharedToken):
    def __init__(self, folder: Path, kube: Kube, namespace: str) -> None:
        super().__init__(folder, kube.token(namespace, "router-caller"))
        self._kube = kube

    async def check(self, headers: Mapping[str, str]) -> None:
        review = await asyncio.to_thread(
            self._kube.create, {"kind": "TokenReview", "spec": {"token": _bearer(headers)}}
        )
        if not review["status"].get("authenticated"):
            raise Refusal(401, "the API server does not know this token")


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class ScopedToken(Open):
    needs_pod_cache = True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._key = secrets.token_hex(32)
        (folder / "key").write_text(f"{self._key}\n")
        self.config = {"scopedTokenKeyFile": str(folder / "key")}

    def credential(self, namespace: str, sandbox: str) -> dict[str, str]:
        payload = _encode(json.dumps({"ns": namespace, "name": sandbox, "exp": int(time.time()) + 3600}).encode())
        return {"Authorization": f"Bearer {self._sign(payload)}"}

    async def check(self, headers: Mapping[str, str]) -> None:
        token = _bearer(headers)
        payload = token.removeprefix("v1.").partition(".")[0]
        if token != self._sign(payload):
            raise Refusal(401, "invalid token")
        claims = json.loads(base64.urlsafe_b64decode(f"{payload}=="))
        if claims["exp"] <= time.time():
            raise Refusal(401, "expired token")
        if (claims["ns"], claims["name"]) != (headers.get("X-Sandbox-Namespace"), headers.get("X-Sandbox-ID")):
            raise Refusal(403, "the token is for another sandbox")
        if "X-Sandbox-Pod-IP" in headers or "X-Sandbox-UID" in headers:
            raise Refusal(403, "a scoped token routes by name alone")

    def _sign(self, payload: str) -> str:
        mac = hmac.digest(self._key.encode(), f"agent-sandbox/scoped-token/v1.{payload}".encode(), "sha256")
        return f"v1.{payload}.{_encode(mac)}"


class ScopedTokenV2(Open):
    needs_pod_cache = True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        key = Ed25519PrivateKey.generate()
        (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        self._public_key = key.public_key()
        self.config = {"scopedTokenV2": {"keyFile": str(folder / "key.pem"), "keyId": "first"}}

    async def check(self, headers: Mapping[str, str]) -> None:
        version, key_id, payload, signature = _bearer(headers).split(".")
        signed = f"agent-sandbox/scoped-token/v2.{key_id}.{payload}".encode()
        self._public_key.verify(base64.urlsafe_b64decode(f"{signature}=="), signed)
        claims = json.loads(base64.urlsafe_b64decode(f"{payload}=="))
        is_for_sandbox = (
            claims["name"] == headers.get("X-Sandbox-ID") and claims["uid"] and claims["scope"] == "sandbox"
        )
        if (version, key_id) != ("v2", "first") or not is_for_sandbox or "X-Sandbox-Pod-IP" in headers:
            raise Refusal(403, "the token is not for this request")


class MutualTls(Open):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        authority = Authority(folder)
        client = authority.issue("sandgate")
        self.server_tls = authority.context(authority.issue("router"), server=True)
        self.client_tls = authority.context(client)
        files = {"caFile": authority.ca_file, "certFile": client.cert_file, "keyFile": client.key_file}
        self.config = {setting: str(file) for setting, file in files.items()}
