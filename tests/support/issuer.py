"""A JWT issuer with a JWKS file, a JWKS URL and OIDC discovery."""

import json
import secrets
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from support.server import Server

AUDIENCE = "sandgate"
KEY_MAKERS: dict[str, Callable[[], Any]] = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
}
if "Ed25519" not in jwt.algorithms.get_default_algorithms():
    jwt.register_algorithm("Ed25519", jwt.algorithms.OKPAlgorithm())


class Issuer(Server):
    def __init__(self, folder: Path, algorithm: str = "ES256", tls: ssl.SSLContext | None = None) -> None:
        super().__init__(tls)
        self.algorithm = algorithm
        self.jwks_url = f"{self.url}/jwks"
        self.jwks_file = folder / "jwks.json"
        self.fetches = 0
        self.requests: list[web.BaseRequest] = []
        self.redirects: dict[str, str] = {}
        self.published: list[dict[str, Any]] = []
        self.rotate()

    def rotate(self, keep_old: bool = False) -> None:
        """Signs with a new key from now on."""
        self.key, self.key_id = KEY_MAKERS[self.algorithm](), secrets.token_hex(8)
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.key.public_key(), as_dict=True)
        kept = self.published if keep_old else []
        self.published = [*kept, {**public, "kid": self.key_id, "alg": self.algorithm, "use": "sig"}]
        draft = self.jwks_file.with_suffix(".new")
        draft.write_text(json.dumps({"keys": self.published}))
        draft.replace(self.jwks_file)

    def token(self, subject: str | None, **claims: Any) -> str:
        """A claim that is set to None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 3600, **claims}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, self.key, self.algorithm, headers={"kid": self.key_id})

    def config(self, source: str = "file", name: str = "corp") -> dict[str, str]:
        """An entry of `auth.issuers`."""
        keys = {"file": {"jwksFile": str(self.jwks_file)}, "url": {"jwksUrl": self.jwks_url}, "discovery": {}}
        return {"name": name, "issuer": self.url, "audience": AUDIENCE, **keys[source]}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.requests.append(request)
        if location := self.redirects.get(request.path):
            return web.Response(status=302, headers={"Location": location})
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"issuer": self.url, "jwks_uri": self.jwks_url})
        if request.path == "/jwks":
            self.fetches += 1
            return web.json_response({"keys": self.published})
        return web.Response(status=404)
