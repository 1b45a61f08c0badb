"""Overload, idle connections, and ten-minute soaks."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from racing import workload
from racing.figures import table
from racing.proxies import UNLIMITED
from racing.rig import Proxy
from support import mcp
from support.internet import Site
from support.sandboxd import Sandboxd
from support.wait import until

SOAK_MINUTES = int(os.environ.get("SANDGATE_BENCH_SOAK_MINUTES", "10"))
SOAK_COLUMNS = ["Minute", "Resident MiB", "Descriptors", "Threads", "Tasks"]


@pytest.fixture
def requests(field, rig, commands):
    credentials = field.credentials("endurance")
    return rig.prepare([workload.execute(command, credentials) for command in commands])


def count(proxy, what):
    return len(os.listdir(f"/proc/{proxy.pid}/{what}"))


def test_overload(lab, field, rig, requests):
    """Against the default rate limit, and then with only the default cap on requests in flight."""
    rows = []
    for name, limits, load in [
        ("10 times the rate limit", {}, {"rate": 10_000}),
        ("10 times the in-flight limit", UNLIMITED, {"connections": 10_240}),
    ]:
        sandgate, gateway = field.sandgate([lab.tenant(limits=limits)])
        rig.run(sandgate, requests, connections=1, seconds=0)
        peaks = []
        for _ in range(6):
            tally = rig.run(sandgate, requests, seconds=5, **load)
            peaks.append(f"{sandgate.memory('VmHWM'):.0f}")
        assert 'outcome="over_quota"' in gateway.metrics()
        rows.append(
            [name, f"{tally.forwarded / tally.seconds:.0f}", f"{tally.refused / tally.seconds:.0f}", " ".join(peaks)]
        )
        gateway.stop()
    table(["Load", "Served a second", "Shed a second", "Peak MiB after each 5 s"], rows)


def test_idle_connections(field, rig, requests):
    sandgate, _ = field.sandgate()
    alone, memory, open_before = rig.run(sandgate, requests), sandgate.memory(), count(sandgate, "fd")
    with ExitStack() as held:
        for _ in range(10_000):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", sandgate.port)))
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n")
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
        crowded, grown = rig.run(sandgate, requests), sandgate.memory() - memory
    assert not crowded.refused
    until(lambda: count(sandgate, "fd") <= open_before, "the connections were closed")
    print(f"\nBeside 10,000 idle connections a request costs {crowded.cpu_us / alone.cpu_us:.2f} times as much")
    print(f"Each holds {grown * 1024 / 10_000:.1f} KiB")


def at_rest(proxy, gateway):
    """The gateway's memory, descriptors, threads and tasks, once no request is in flight."""
    until(lambda: "sandgate_requests_in_flight 0" in gateway.metrics(), "no request was in flight")
    tasks = next(line for line in gateway.metrics().splitlines() if line.startswith("sandgate_tasks "))
    return [f"{proxy.memory():.1f}", str(count(proxy, "fd")), str(count(proxy, "task")), tasks.split()[1]]


def test_soak(field, rig, requests):
    """Commands at a steady rate, while other sessions open, move files, are refused and end."""
    sandgate, gateway = field.sandgate()

    def churn(load):
        while not wait([load], timeout=0.5).done:
            with gateway.session(token=gateway.token(jti=os.urandom(4).hex())) as session:
                assert session.upload("a", bytes(2 << 20)).is_success
                assert session.download("100000").is_success
                assert session.run("sudo true")["exit_code"] == 126
                assert session.post("/execute", content=b"{").status_code == 400
                assert session.end().is_success

    rows = []
    with ThreadPoolExecutor() as pool:
        for minute in range(1, SOAK_MINUTES + 1):
            load = pool.submit(rig.run, sandgate, requests, seconds=60, rate=3000)
            churn(load)
            assert not load.result().refused
            rows.append([str(minute), *at_rest(sandgate, gateway)])
    table(SOAK_COLUMNS, rows)


def use_every_feature(gateway, url):
    with gateway.session() as session, gateway.client("admin") as admin:
        assert mcp.call(session, "write_file", path="build.sh", content="echo built")
        assert "built" in mcp.call(session, "execute_command", command="sh build.sh")["text"]
        assert "streamed" in session.execute("echo streamed", headers={"Accept": "text/event-stream"}).text
        assert session.post("/v1/check", json={"command": "git push -f"}).is_success

        daemon = Sandboxd(session)
        assert daemon.execute("cat build.sh").stdout == b"echo built"
        assert daemon.file("DELETE", "build.sh").is_success

        approval = session.run("echo a | tee b")["denial"]["approval"]["id"]
        assert admin.post(f"/v1/approvals/{approval}/approve", json={}).is_success
        assert session.run("echo a | tee b")["exit_code"] == 0

        assert session.run(f"curl -sS {url}")["stdout"].strip() == "hello"
        session.run("cat customers.csv")
        assert session.run(f"curl -sSf {url}")["exit_code"] != 0
        assert session.end().is_success


def test_soak_of_every_feature(lab):
    """Under `dev`, each session uses MCP, a script, a stream, sandboxd's API, an approval, egress and a mark."""
    site = Site(lab.dir, lab.authority(), ["api.test"])
    (lab.dir / "token").write_text(site.token)
    with site.on_loopback(tls=True) as port:
        hosts = {
            "allow": [{"host": "api.test", "port": port}],
            "marks": [{"name": "read-secret", "read": ["/workspace/customers.csv"]}],
            "deny": [{"name": "after-secret", "marked": "read-secret"}],
        }
        commands = {"rules": [{"name": "deploy", "program": "tee", "action": "ask"}]}
        egress = {
            "caFile": site.ca_file,
            "privateAddresses": ["127.0.0.1/32"],
            "resolve": {"api.test": "127.0.0.1"},
            "credentials": [{"tenant": "dev", "host": "api.test", "port": port, "file": lab.dir / "token"}],
        }
        policies = [{"name": "egress", "settings": hosts}, {"name": "command-filter", "settings": commands}]
        gateway = lab.dev(config={"egress": egress, "policies": policies})
        sandgate = Proxy("Sandgate", gateway.process.pid, 0)
        rows, sessions = [], 0
        for minute in range(1, SOAK_MINUTES + 1):
            end = time.monotonic() + 60
            while time.monotonic() < end:
                use_every_feature(gateway, f"https://api.test:{port}/hello")
                sessions += 1
                time.sleep(0.5)
            rows.append([str(minute), *at_rest(sandgate, gateway)])
    table(SOAK_COLUMNS, rows)
    print(f"\n{sessions} sessions ran")
