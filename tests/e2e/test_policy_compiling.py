"""Compiling is metered for each tenant, delays no other tenant, and stops when its caller leaves."""

import os
import signal
import socket
import time
from pathlib import Path

import httpx
import pytest

from support.gateway import Gateway
from support.policies import python_example
from support.tenant_policies import install_crd, padded, push, pushed, rule, two_tenants, unruly
from support.wait import until


@pytest.fixture(scope="module", autouse=True)
def crd(module_lab):
    install_crd(module_lab.cluster)


def uncached(module: bytes) -> bytes:
    return padded(module, os.urandom(8))


def start_push(gateway: Gateway, **files: bytes) -> socket.socket:
    """Sends a whole push, and returns its open connection."""
    request = httpx.Request("PUT", f"{gateway.url}/v1/policies/guard", files=files)
    request.headers["Authorization"] = f"Bearer {gateway.token('admin')}"
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection((request.url.host, request.url.port))
    connection.sendall(f"PUT {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
    return connection


def read(file: Path) -> str:
    """A file below /proc, or nothing if its thread has ended."""
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def threads(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def compiler(gateway: Gateway) -> int | None:
    children = [int(pid) for thread in threads(gateway.process.pid) for pid in read(thread / "children").split()]
    return next((pid for pid in children if "compile\0module" in read(Path(f"/proc/{pid}/cmdline"))), None)


def cpu_ticks(pid: int) -> int:
    return sum(map(int, read(Path(f"/proc/{pid}/stat")).split()[13:15]))


def test_a_tenant_over_its_compile_budget_gets_429_and_can_still_stop_an_agent(lab, binary):
    module = unruly(binary)
    gateway = lab.serve({**two_tenants(lab), "policyLimits": {"compileSecondsPerHour": 1}})
    pushed(gateway, "guard", module=uncached(module), mode="monitor")
    answers = (push(gateway, "other", module=uncached(module)) for _ in range(50))
    refused = next(answer for answer in answers if answer.status_code != 200)
    assert (refused.status_code, "compileSecondsPerHour" in refused.json()["detail"]) == (429, True)

    pushed(gateway, "guard", mode="enforce")
    pushed(gateway, "stop", module="command-filter", settings={"rules": [{"name": "make", "program": "make"}]})
    assert rule(gateway.session().execute("make")) == "make"
    gateway.client("admin").post("/v1/policies/guard/rollback").raise_for_status()
    pushed(gateway, "guard", "beta-admin", module=uncached(module))


def test_a_long_compile_delays_nobody_else_and_ends_when_its_caller_leaves(lab, binary):
    gateway = lab.serve({**two_tenants(lab), "policyLimits": {"compileSecondsPerHour": 1}})
    with start_push(gateway, module=uncached(python_example(binary).read_bytes())):
        pid = until(lambda: compiler(gateway), "the compiler started")
        until(lambda: cpu_ticks(pid) > 2 * os.sysconf("SC_CLK_TCK"), "the compiler used the budget")
        # A stopped compiler never finishes, however fast the machine is.
        os.kill(pid, signal.SIGSTOP)
        assert "RAYON_NUM_THREADS=2\0" in read(Path(f"/proc/{pid}/environ"))
        assert len(threads(pid)) == 4, "the main thread, its monitor and two workers"

        pushed(gateway, "guard", "beta-admin", module=uncached(unruly(binary)))
        (file := lab.dir / "platform.wasm").write_bytes(uncached(unruly(binary)))
        gateway.reconfigure({"policies": [{"name": "new", "module": str(file)}]})
        gateway.wait_for_log("reloaded the configuration")
        assert compiler(gateway) == pid

    until(lambda: compiler(gateway) is None, "the compiler was killed")
    assert gateway.client("admin").get("/v1/policies").json()["policies"] == []
    assert push(gateway, "guard", module=unruly(binary)).status_code == 429


def test_examples_stop_when_the_caller_leaves(lab, binary):
    gateway = lab.serve({"policyLimits": {"callMilliseconds": 600_000}})
    pushed(gateway, "guard", module=unruly(binary))
    pid = gateway.process.pid
    before = cpu_ticks(pid)
    # All of these examples together take many minutes.
    with start_push(gateway, settings=b"{examples: 1000, example: work 2000000000}"):
        until(lambda: cpu_ticks(pid) > before + os.sysconf("SC_CLK_TCK"), "the examples started")

    def is_idle() -> bool:
        for _ in range(20):
            slow = [thread for thread in threads(pid) if read(thread / "comm") == "policy-slow\n"]
            if any(") R " in read(thread / "stat") for thread in slow):
                return False
            time.sleep(0.01)
        return True

    assert not gateway.audit(type="policy", change="refused")
    until(is_idle, "the examples stopped")
    assert gateway.client("admin").get("/v1/policies/guard").json()["revision"] == 1
