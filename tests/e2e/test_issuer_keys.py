"""An issuer's audiences, and how its keys are fetched."""

import asyncio
import base64
from contextlib import suppress

import pytest

from support.issuer import Issuer
from support.server import LOOP, call

NO_PROXIES = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"])


def status(gateway, token):
    return gateway.client(token=token).get("/v1/sessions").status_code


def start(lab, issuer, source="url", env=None, **settings):
    config = {"auth": {"issuers": [issuer.config(source) | settings]}}
    return lab.dev(config=config | {"tenants": [lab.tenant(namespace="default")]}, env=NO_PROXIES | (env or {}))


def credentials(issuer):
    return {request.headers.get("Authorization") for request in issuer.requests}


@pytest.fixture
def token_file(lab):
    file = lab.dir / "token"
    file.write_text("secret\r\n", encoding="utf-16")
    return file


@pytest.fixture
def secure(lab):
    """An issuer with TLS, and the file of its certificate authority."""
    authority = lab.authority()
    tls = authority.context(authority.issue("issuer"), server=True)
    tls.verify_mode = 0
    issuer = Issuer(lab.dir, tls=tls)
    yield issuer, authority.ca_file
    issuer.stop()


@pytest.mark.parametrize(
    "settings",
    [{"audience": ["a", "7"]}, {"audience": None, "audiences": ["a", "7"]}, {"audience": 7, "audiences": ["a"]}],
)
def test_an_issuer_may_have_several_audiences(lab, issuer, settings):
    gateway = start(lab, issuer, **settings)
    statuses = [status(gateway, issuer.token("agent", aud=audience)) for audience in ("a", ["x", "7"], "x", [])]
    assert statuses == [200, 200, 401, 401]


def test_redirects_are_followed_and_the_token_stays_with_its_own_server(lab, issuer, token_file):
    outside = lab.new_issuer()
    issuer.redirects = {"/jwks": "moved", "/moved": outside.jwks_url}
    gateway = start(lab, issuer, tokenFile=token_file)
    assert status(gateway, outside.token("agent", iss=issuer.url)) == 200
    assert (credentials(issuer), credentials(outside)) == ({"Bearer secret"}, {None})
    assert all(request.headers["User-Agent"].startswith("sandgate/") for request in issuer.requests + outside.requests)


def test_keys_that_discovery_places_on_another_server_are_fetched_without_the_token(lab, issuer, token_file):
    outside = lab.new_issuer()
    issuer.jwks_url = outside.jwks_url
    gateway = start(lab, issuer, "discovery", tokenFile=token_file)
    assert status(gateway, outside.token("agent", iss=issuer.url)) == 200
    assert (credentials(issuer), credentials(outside)) == ({"Bearer secret"}, {None})


@pytest.mark.parametrize(("redirects", "expected"), [(5, 200), (6, 503)])
def test_redirects_are_limited(lab, issuer, redirects, expected):
    issuer.redirects = {f"/{n}": f"/{n - 1}" for n in range(2, redirects + 1)} | {"/1": "/jwks"}
    gateway = start(lab, issuer, jwksUrl=f"{issuer.url}/{redirects}")
    assert status(gateway, issuer.token("agent")) == expected


def test_a_redirect_from_https_to_http_is_refused(lab, secure):
    issuer, ca_file = secure
    plain = lab.new_issuer()
    issuer.redirects = {"/jwks": plain.jwks_url}
    gateway = start(lab, issuer, caFile=ca_file)
    assert status(gateway, plain.token("agent", iss=issuer.url)) == 503
    gateway.wait_for_log("which is not https")
    assert plain.requests == []


@pytest.mark.parametrize(("no_proxy", "is_used"), [(None, True), ("127.0.0.1", False)])
def test_keys_are_fetched_through_https_proxy(lab, secure, no_proxy, is_used):
    issuer, ca_file = secure
    heads = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", issuer.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = call(asyncio.start_server(tunnel, "127.0.0.1", 0))
    env = {"HTTPS_PROXY": f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}", "NO_PROXY": no_proxy}
    gateway = start(lab, issuer, "discovery", env, caFile=ca_file)
    assert status(gateway, issuer.token("agent")) == 200
    LOOP.call_soon_threadsafe(proxy.close)
    assert bool(heads) == is_used
    for head in heads:
        assert head.startswith(f"CONNECT 127.0.0.1:{issuer.port} ") and base64.b64encode(b"me:pw").decode() in head
