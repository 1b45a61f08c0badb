"""Tenants' policies: the CRD, the API, and a module that misbehaves on request."""

import functools
import json
import os
import subprocess
from pathlib import Path

import httpx

from support.gateway import Gateway
from support.kube import Kube, Object
from support.lab import Lab
from support.policies import compilers
from support.tools import ROOT

CRD = ROOT / "charts/sandgate/crds/sandboxpolicy.yaml"


@functools.cache
def unruly(binary: Path) -> bytes:
    project = ROOT / "tests/unruly"
    subprocess.run([binary, "policy", "build", project], check=True, env={**os.environ, **compilers()})
    return (project / "policy.wasm").read_bytes()


def padded(module: bytes, padding: bytes) -> bytes:
    """The same policy under another digest, with `padding` in a custom section. That adds 8 bytes more."""
    size = len(padding) + 2
    five_bytes = bytes(size >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    return module + b"\0" + five_bytes + b"\1x" + padding


def install_crd(cluster: Kube) -> None:
    cluster.kubectl("apply", "-f", CRD)
    cluster.wait_served("SandboxPolicy")


def two_tenants(lab: Lab) -> Object:
    """The configuration of acme and beta."""
    return {"tenants": [lab.tenant(), lab.tenant("beta", lab.new_namespace())]}


def push(gateway: Gateway, name: str, subject: str = "admin", **fields: object) -> httpx.Response:
    """Bytes go as a file, a dictionary as JSON and anything else as text."""

    def part(value: object) -> tuple[str | None, bytes]:
        if isinstance(value, bytes):
            return "file", value
        return None, (json.dumps(value) if isinstance(value, dict) else str(value)).encode()

    files = {key: part(value) for key, value in fields.items()}
    with gateway.client(subject) as client:
        return client.put(f"/v1/policies/{name}", files=files, timeout=900)


def pushed(gateway: Gateway, name: str, subject: str = "admin", **fields: object) -> Object:
    answer = push(gateway, name, subject, **fields)
    assert answer.status_code == 200, answer.text
    view: Object = answer.json()
    assert view["state"] == "Active", view
    return view


def rule(answer: httpx.Response) -> str | None:
    """The rule that denied a command, or None if it ran."""
    assert answer.status_code == 200, answer.text
    denial = answer.json().get("denial")
    assert denial or answer.json()["exit_code"] == 0, answer.text
    return denial["rule"] if denial else None


def command_line(lab: Lab, gateway: Gateway, *arguments: object) -> subprocess.CompletedProcess[str]:
    """`sandgate policy`, as the tenant's admin."""
    env = {"SANDGATE_SERVER": gateway.url, "SANDGATE_TOKEN": gateway.token("admin")}
    return lab.sandgate("policy", *arguments, env=env)
