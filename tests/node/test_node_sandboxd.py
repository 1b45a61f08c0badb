"""The gateway in front of upstream's sandboxd and Go router."""

import base64
import hashlib
import json
import secrets
from xml.etree import ElementTree

import pytest

from e2e.test_sandboxd import GUARD, GUARD_SETTINGS, TENANT, TestWithAnyDaemon, daemon
from support import guides, tools
from support.client import Client
from support.node import images
from support.sandboxd import Result, Sandboxd

__all__ = ["TestWithAnyDaemon", "daemon"]


@pytest.fixture(scope="session", autouse=True)
def clients():
    tools.prefix("sdk-newest")
    tools.prefix("deepagents-0.5.2")


@pytest.fixture(scope="module")
def installed(node, open_installation):
    """Two replicas, with a sandboxd that asks for a token."""
    with open_installation() as installation:
        token = secrets.token_hex(16)
        files = {"token": token.encode(), "guard.wasm": GUARD.read_bytes()}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        node.create(
            {"kind": "Secret", "metadata": {"namespace": installation.namespace, "name": "extra"}, "data": data}
        )
        # LangChain's suite runs `python`, which the image has only as `python3`.
        metadata = {"namespace": installation.tenant_namespace, "name": "python"}
        node.create({"kind": "ConfigMap", "metadata": metadata, "data": {"python": '#!/bin/sh\nexec python3 "$@"\n'}})
        values = {
            "replicas": 2,
            "service": {"routerAlias": True},
            "sandbox": {
                "image": images.SANDBOXD,
                "volumes": [{"name": "python", "configMap": {"name": "python", "defaultMode": 0o755}}],
                "volumeMounts": [{"name": "python", "mountPath": "/opt/python"}],
                "env": [{"name": "PATH", "value": "/usr/local/bin:/usr/bin:/opt/python"}],
                "sandboxdArgs": [f"--auth-token-sha256={hashlib.sha256(token.encode()).hexdigest()}"],
            },
            "policies": [{"name": "guard", "module": "/extra/guard.wasm", "settings": GUARD_SETTINGS}],
            "extraVolumes": [{"name": "extra", "secret": {"secretName": "extra"}}],
            "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        }
        sandboxd = {**TENANT["sandboxd"], "tokenFile": "/extra/token"}
        installation.install(values, {**TENANT, "runtime": "sandboxd", "sandboxd": sandboxd})
        yield installation


@pytest.fixture(scope="module")
def session(installed):
    """One for all tests, because a pod takes long to start."""
    return installed.session()


def test_the_newest_sdk_works_through_its_router_tunnel(node, installed):
    (pool,) = node.list("SandboxWarmPool", installed.tenant_namespace)
    options = {
        "connection": {"router_namespace": installed.namespace, "router_auth_token": installed.key()},
        "pool": pool["metadata"]["name"],
        "namespace": installed.tenant_namespace,
    }
    program = [tools.python("sdk-newest"), tools.ROOT / "tests/clients/sandboxd_flow.py", json.dumps(options)]

    assert json.loads(guides.run(*program, env=node.environment)) == {
        "run": [3, "/workspace b\n"],
        "first": "ready\n",
        "signalled": 143,
        "read": "héllo",
        "listed": ["b.txt"],
        "deleted": True,
        "timed out": [124, ""],
        "denied": [126, ""],
        "runs": "run\n",
        "denied move": 403,
    }
    denied = [record for record in installed.records() if record.get("command") == "echo run >> runs; git push --force"]
    assert len(denied) == 1, "The SDK sent the denied command again."


def test_input_reaches_a_process_through_another_replica(installed, session):
    headers = {name: session.headers[name] for name in ("Authorization", "X-Session-ID")}
    urls = [f"http://{pod['status']['podIP']}:8080" for pod in installed.pods()]
    with (
        Client(urls[0], headers) as first,
        Client(urls[1], headers) as second,
        Sandboxd(first).start("head -n1") as process,
    ):
        Sandboxd(second).write_stdin(process.id, b"across\n")
        assert process.finish() == Result(0, b"across\n")


def test_langchains_suite_passes(installed, tmp_path):
    report = tmp_path / "report.xml"
    settings = {"SANDGATE_SERVER": installed.url, "SANDGATE_TOKEN": installed.key()}
    guides.run_tests("deepagents-0.5.2", "langchain_suite.py", f"--junitxml={report}", env=settings)
    assert len(list(ElementTree.parse(report).iter("testcase"))) == 86


def test_doctor_finds_no_fault(installed):
    done = installed.doctor()
    assert done.returncode == 0, done.stdout + done.stderr
