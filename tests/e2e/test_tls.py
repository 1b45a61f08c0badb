"""TLS, HTTP/2 and client certificates on the main port."""

import asyncio
import shutil

import httpx
import pytest

from support.wait import until


@pytest.fixture
def authority(lab):
    return lab.authority()


@pytest.fixture
def secure(lab, authority):
    served = authority.issue("gateway")
    tls = {"certFile": served.cert_file, "keyFile": served.key_file, "clientCaFile": authority.ca_file}
    members = [{"certificate": "agent-server"}, {"certificate": "spiffe://example/admin", "role": "admin"}]
    return lab.serve({"tls": tls}, {"members": lab.tenant()["members"] + members})


def test_commands_and_large_files_pass_over_http2(secure, authority):
    session, content = secure.session(verify=authority.context(), http2=True), bytes(range(256)) * 12_000
    assert session.upload("a.bin", content).http_version == "HTTP/2"
    assert session.download("a.bin").content == content
    assert session.run("sleep 1.2; wc -c < a.bin")["stdout"] == f"{len(content)}\n"


def test_an_upload_that_waits_for_its_sandbox_does_not_block_its_http2_connection(lab, secure, authority):
    async def run():
        options = {"base_url": secure.url, "verify": authority.context(), "http2": True, "trust_env": False}
        async with httpx.AsyncClient(**options, headers={"Authorization": f"Bearer {secure.token()}"}) as client:

            def post(session, path, **body):
                return asyncio.create_task(client.post(path, headers={"X-Session-ID": session}, timeout=180, **body))

            await post("live", "/execute", json={"command": "true"})
            lab.cluster.controller.pause(lab.namespace)
            waiting = post("cold", "/upload", files={"file": ("a", bytes(8 << 20))})
            await asyncio.to_thread(until, lambda: len(lab.cluster.claims(lab.namespace)) == 2)
            await asyncio.sleep(1)
            beside = post("live", "/execute", json={"command": "true"})
            await asyncio.to_thread(until, lambda: len(lab.router.commands) == 2, "the command arrived")
            lab.cluster.controller.resume(lab.namespace)
            return [(await answer).status_code for answer in (beside, waiting)]

    assert asyncio.run(run()) == [200, 200]


def test_a_client_certificate_is_a_credential(lab, secure, authority):
    def status(certificate, path="/v1/sessions"):
        return secure.client(None, verify=authority.context(certificate)).get(path).status_code

    assert status(authority.issue("agent-server")) == 200
    assert status(authority.issue("agent-server"), "/v1/policies") == 403
    assert status(authority.issue("any", uris=["spiffe://example/admin"]), "/v1/policies") == 200
    assert status(authority.issue("stranger")) == status(None) == 401
    with pytest.raises(httpx.TransportError):
        status(lab.authority().issue("agent-server"))


def test_a_new_certificate_applies_once_its_key_has_arrived_too(lab, secure, authority):
    def trusts(signer):
        try:
            return secure.client(verify=signer.context()).get("/healthz").is_success
        except httpx.ConnectError:
            return False

    successor = lab.authority()
    renewed, files = successor.issue("gateway"), secure.config["tls"]
    shutil.copy(renewed.cert_file, files["certFile"])
    secure.wait_for_log("do not go together")
    assert trusts(authority)
    shutil.copy(renewed.key_file, files["keyFile"])
    until(lambda: trusts(successor), "the new certificate was served")
