"""The gateway against upstream's Go router: its credentials and its timeouts."""

import base64
import json
import secrets

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from support.client import Client
from support.node.upstream import ROUTER_FILES, ROUTER_SERVICE


def use_scoped_tokens_v1(installation):
    key = secrets.token_hex(32)
    flag = f"--authz-scoped-token-secret-file={ROUTER_FILES}/key"
    installation.start_router("--authz-mode=scoped-token", flag, files={"key": key})
    installation.create_secret("router", {"key": key})
    return {"router": {"scopedTokenKeySecret": {"name": "router", "key": "key"}}}


def use_scoped_tokens_v2(installation):
    key = Ed25519PrivateKey.generate()
    public_key = base64.urlsafe_b64encode(key.public_key().public_bytes_raw()).decode().rstrip("=")
    key_set = json.dumps({"keys": [{"kid": "first", "publicKey": public_key}]})
    flag = f"--authz-scoped-token-verification-keys-file={ROUTER_FILES}/keys.json"
    installation.start_router("--authz-mode=scoped-token", flag, files={"keys.json": key_set})
    private_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    installation.create_secret("router", {"key.pem": private_key})
    return {"router": {"scopedTokenV2": {"keySecret": {"name": "router", "key": "key.pem"}, "keyId": "first"}}}


@pytest.mark.parametrize("use_tokens", [use_scoped_tokens_v1, use_scoped_tokens_v2], ids=["v1", "v2"])
def test_scoped_tokens_reach_a_sandbox_that_has_no_service(node, installation, use_tokens):
    values = use_tokens(installation)
    installation.install(values, tenant={"warmPool": installation.create_plain_pool()})
    session = installation.session()

    assert session.upload("a folder/a%b.txt", b"signed").status_code == 200
    assert session.download("a folder/a%b.txt").content == b"signed"
    assert session.run("cat 'a folder/a%b.txt'")["stdout"] == "signed"

    assert node.list("Service", installation.tenant_namespace) == []
    router = node.get("Service", installation.router_namespace, ROUTER_SERVICE)["spec"]["clusterIP"]
    target = {"X-Sandbox-ID": installation.sandbox_pod(session), "X-Sandbox-Namespace": installation.tenant_namespace}
    with Client(f"http://{router}:8080", target) as without_token:
        assert without_token.execute("true").status_code == 401


def test_a_command_that_the_router_cuts_off_names_the_timeout_and_runs_once(installation):
    installation.start_router("--response-header-timeout=8s")
    installation.install()
    session = installation.session()

    result = session.run("echo started >> starts; sleep 60")

    assert result["exit_code"] != 0
    assert "--response-header-timeout" in result["stderr"]
    assert session.run("cat starts")["stdout"] == "started\n"
