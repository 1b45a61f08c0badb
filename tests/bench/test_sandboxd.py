"""sandboxd's gRPC calls through the gateway and through upstream's Go router, all on loopback. It needs Go."""

import itertools
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median, quantiles

import httpx
import pytest

from racing.figures import interleave, ratio, spread, table
from racing.proxies import UNLIMITED
from racing.rig import ON_PROXY_CORE, Proxy
from support.client import Client
from support.node import programs
from support.process import Process, answers, free_port
from support.sandboxd import PROCESSES, Connection, config, framed

CALLERS = 8
CALLS_EACH = 400
CHUNKS = 500
CLOCK = f"import os, time\nfor _ in range({CHUNKS}): time.sleep(0.005); os.write(1, b'%d ' % time.monotonic_ns())"


@dataclass
class Hop:
    proxy: Proxy
    headers: dict[str, str]

    def connect(self) -> Connection:
        return Connection(httpx.URL(f"http://127.0.0.1:{self.proxy.port}"), self.headers)


@pytest.fixture
def start_go(lab):
    """Starts one of upstream's programs, and waits until `url` answers."""
    go = programs.optimized_go_tools()
    with ExitStack() as cleanup, Client("") as client:

        def start(name, options, url, pin=()):
            process = Process([*pin, go / name, *options], lab.dir / name, lab.environment())
            cleanup.callback(process.kill)
            process.wait_for(partial(answers, client, url), f"{name} answered")
            return process.popen.pid

        yield start


def go_router(start_go, pin=()):
    port = free_port()
    options = [f"--http-bind-address=127.0.0.1:{port}", "--allow-loopback-pod-ip", "--access-log=false"]
    options += [f"--{name}-bind-address=127.0.0.1:{free_port()}" for name in ("health-probe", "metrics")]
    return Proxy("Go router", start_go("cmd", options, f"http://127.0.0.1:{port}/healthz", pin), port)


@pytest.fixture
def sandbox(lab, monkeypatch):
    """For a sandbox with no Service, the router dials the claim's address, which must be on loopback."""
    lab.namespace = lab.new_namespace(service=False)
    monkeypatch.setattr(lab.cluster.controller, "_addresses", itertools.repeat("127.0.0.1"))
    sandbox = lab.cluster.create_claim(lab.namespace)["status"]["sandbox"]
    assert sandbox["podIPs"] == ["127.0.0.1"]
    return sandbox["name"]


@pytest.fixture
def hops(lab, start_go, sandbox):
    """The router alone, and the gateway, which sends its calls through that router to a real sandboxd."""
    rest_port, grpc_port = free_port(), free_port()
    token_file = lab.dir / "sandboxd-token"
    token_file.write_text(secrets.token_hex(16))
    options = ["--listen-host=127.0.0.1", f"--rest-port={rest_port}", f"--grpc-port={grpc_port}"]
    options += [f"--root-dir={lab.dir}", f"--auth-token-file={token_file}"]
    start_go("sandboxd", options, f"http://127.0.0.1:{rest_port}/v1/health")
    router = go_router(start_go)
    sandboxd = {"restPort": rest_port, "grpcPort": grpc_port, "tokenFile": token_file}
    tenant = {"runtime": "sandboxd", "sandboxd": sandboxd, "workspace": lab.dir, "limits": UNLIMITED}
    gateway = lab.serve({"router": {"url": f"http://127.0.0.1:{router.port}", "tokenFile": None}}, tenant)

    target = {"x-sandbox-id": sandbox, "x-sandbox-port": str(grpc_port)}
    direct = {"x-sandbox-pod-ip": "127.0.0.1", "x-sandboxd-token": token_file.read_text()}
    sandgate = Proxy("Sandgate", gateway.process.pid, httpx.URL(gateway.url).port)
    return {
        "Go router": Hop(router, target | direct),
        "Sandgate": Hop(sandgate, target | {"authorization": f"Bearer {gateway.token()}"}),
    }


def cpu_microseconds_of_a_call(hop: Hop) -> float:
    def call_repeatedly(_: int) -> None:
        with hop.connect() as connection:
            for _ in range(CALLS_EACH):
                connection.send(PROCESSES + "Execute", framed(config("echo done")))
                assert list(connection.messages()) == [{2: b"done\n"}]

    before = hop.proxy.cpu_seconds()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call_repeatedly, range(CALLERS)))
    return (hop.proxy.cpu_seconds() - before) / (CALLERS * CALLS_EACH) * 1e6


def microseconds_from_write_to_caller(hop: Hop) -> list[float]:
    delays = []
    with hop.connect() as connection:
        connection.send(PROCESSES + "Start", framed(config([sys.executable, "-c", CLOCK])))
        for message in connection.messages():
            arrived = time.monotonic_ns()
            delays += [(arrived - int(written)) / 1000 for written in message.get(2, b"").split()]
    assert len(delays) == CHUNKS
    return delays


def print_costs(cost):
    table(
        ["Proxy", "CPU µs for one Execute", "Times the Go router's"],
        ([name, spread(cost[name]), ratio(cost[name], cost["Go router"])] for name in cost),
    )


def test_unary_calls_under_load(lab, field, rig, commands, start_go, sandbox):
    """As in the race, each proxy has one core and stands in front of a stub, so no command runs."""
    port = rig.sandboxd_port
    tenant = lab.tenant(runtime="sandboxd", sandboxd={"restPort": free_port(), "grpcPort": port}, limits=UNLIMITED)
    sandgate, _ = field.sandgate([tenant], router={"url": f"http://127.0.0.1:{port}", "tokenFile": None})
    target = {"x-sandbox-id": sandbox, "x-sandbox-port": str(port)}
    contenders = [
        (go_router(start_go, ON_PROXY_CORE), target | {"x-sandbox-pod-ip": "127.0.0.1"}),
        (sandgate, target | {"authorization": field.credentials("calls")["Authorization"]}),
    ]
    messages = [framed(config(command)) for command in commands]
    runs = {
        proxy.name: partial(rig.call, proxy, PROCESSES + "Execute", headers, messages) for proxy, headers in contenders
    }
    for warm_up in runs.values():
        warm_up()
    print_costs(interleave(runs))


def test_unary_calls_that_run(hops):
    """Each call starts a process, so the proxies are mostly idle and find the processor's caches cold."""
    print_costs(interleave({name: partial(cpu_microseconds_of_a_call, hop) for name, hop in hops.items()}))


def test_chunk_delay(hops):
    rounds = interleave({name: partial(microseconds_from_write_to_caller, hop) for name, hop in hops.items()})
    rows = []
    for name, statistic in {"p50": median, "p99": lambda delays: quantiles(delays, n=100)[-1]}.items():
        alone, through = ([statistic(delays) for delays in rounds[hop]] for hop in hops)
        added = [with_gateway - without for with_gateway, without in zip(through, alone, strict=True)]
        rows.append([name, spread(alone, 0), spread(through, 0), spread(added, 0)])
    table(["A chunk's delay in µs", "Router alone", "With Sandgate", "Added"], rows)


def test_slow_readers_hold_bounded_memory(hops):
    hop = hops["Sandgate"]
    readings = [hop.proxy.memory()]
    with ExitStack() as callers:
        for _ in range(20):
            connection = callers.enter_context(hop.connect())
            connection.send(PROCESSES + "Start", framed(config("yes")))
            assert next(iter(connection.messages()))
        for _ in range(2):
            time.sleep(10)
            readings.append(hop.proxy.memory())
    table(
        ["Resident MiB before", "10 s after 20 callers stopped reading", "20 s after"], [[f"{x:.0f}" for x in readings]]
    )
    assert readings[-1] - readings[0] < 40
