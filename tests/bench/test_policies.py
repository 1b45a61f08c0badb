"""Tenants' policies: a hostile neighbour, how soon a change takes effect, and memory after many changes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from racing import workload
from racing.figures import table
from racing.proxies import UNLIMITED
from racing.rig import Rig
from support.tenant_policies import install_crd, padded, pushed, rule, unruly


@pytest.fixture
def module(binary, cluster):
    install_crd(cluster)
    return unruly(binary)


@contextmanager
def repeating(calls):
    """Repeats each call on a thread of its own."""
    done = threading.Event()

    def repeat(call):
        while not done.is_set():
            call()

    with ThreadPoolExecutor(len(calls)) as pool:
        loops = [pool.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            done.set()
    for loop in loops:
        loop.result()


def test_a_hostile_neighbour(lab, module, field, rig):
    tenants = [lab.tenant(limits=UNLIMITED), lab.tenant("beta", lab.new_namespace(), limits=UNLIMITED)]
    sandgate, gateway = field.sandgate(tenants)
    pushed(gateway, "own", module=module)
    pushed(gateway, "hostile", "beta-admin", module=module)
    requests = rig.prepare([workload.execute("ls -la src", field.credentials("calm"))])
    rig.run(sandgate, requests, seconds=1)
    neighbour, hostile = Rig(lab.dir), field.credentials("hostile", "beta-agent")

    def measure():
        tally = rig.run(sandgate, requests, connections=16, seconds=5, rate=1000)
        assert not tally.refused
        return [f"{tally.p50_us / 1000:.2f}", f"{tally.p99_us / 1000:.2f}"]

    rows = [["nothing", *measure()]]
    for order in ["loop", "work 2000000", "recurse", "grow 64", "say 1000000"]:
        flood = neighbour.prepare([workload.execute(f": {order}", hostile)])
        with ThreadPoolExecutor() as pool:
            saturating = pool.submit(neighbour.run, sandgate, flood, connections=16, seconds=5)
            rows.append([order, *measure()])
        assert not saturating.result().refused
    neighbour.stop()
    table(["The other tenant's module does", "p50 ms", "p99 ms"], rows)


def test_how_soon_a_change_reaches_another_replica(lab, module):
    first, second = lab.serve(), lab.serve()
    admin, session = first.client("admin"), second.session("one")
    session.run("true")
    steps = {
        "push": (lambda: pushed(first, "guard", module=module, settings={"deny": "a"}), "said"),
        "change a setting": (lambda: pushed(first, "guard", settings={"deny": "b"}), None),
        "roll back": (lambda: admin.post("/v1/policies/guard/rollback").raise_for_status(), "said"),
        "delete": (lambda: admin.delete("/v1/policies/guard").raise_for_status(), None),
    }
    rows = []
    with repeating([lambda each=each: each.run("true") for each in (first.session("one"), second.session("one"))]):
        for name, (step, expected) in steps.items():
            began = time.perf_counter()
            step()
            answered = time.perf_counter()
            while rule(session.execute(": a")) != expected:
                assert time.perf_counter() - began < 60
            rows.append([name, f"{answered - began:.2f}", f"{time.perf_counter() - began:.2f}"])
    table(["Change", "Seconds to the answer", "Seconds until seen on the other replica"], rows)


def test_memory_over_500_reloads(lab, module, field):
    sandgate, gateway = field.sandgate()
    session, rows = gateway.session(), []
    for number in range(1, 501):
        new = {"module": padded(module, str(number).encode())} if number % 10 == 1 else {}
        pushed(gateway, "guard", settings={"deny": str(number)}, **new)
        assert rule(session.execute(f": {number}")) == "said"
        if number % 100 == 0:
            rows.append([str(number), f"{sandgate.memory():.1f}"])
    table(["Reloads, every tenth with a new module", "Resident MiB"], rows)
