"""Many sessions, a session's first request, and starting up."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from statistics import median
from urllib.parse import urlsplit

from racing import workload
from racing.figures import interleave, ratio, spread, table
from racing.proxies import UNLIMITED
from support.client import Client
from support.kube import readiness
from support.process import answers

TENANTS, SESSIONS_EACH = 100, 100


def test_ten_thousand_sessions(lab, field, rig, commands):
    tenants = [lab.tenant(f"t{n}", lab.new_namespace(), limits=UNLIMITED) for n in range(TENANTS)]
    sandgate, gateway = field.sandgate(tenants)
    tokens = [field.credentials("s0", f"t{n}-agent") for n in range(TENANTS)]
    sessions = [{**token, "X-Session-ID": f"s{n}"} for n in range(SESSIONS_EACH) for token in tokens]
    pairs = list(zip(sessions, cycle(commands)))
    one = rig.prepare([workload.execute(command, sessions[0]) for _, command in pairs])
    every = rig.prepare([workload.execute(command, session) for session, command in pairs])

    rig.run(sandgate, one)
    before = sandgate.memory()
    client = gateway.client(None)
    with ThreadPoolExecutor(8) as pool:
        opened = pool.map(lambda each: client.put(f"/v1/sessions/{each['X-Session-ID']}", headers=each), sessions)
        assert {answer.status_code for answer in opened} == {200}
    runs = {"1": partial(rig.run, sandgate, one), str(len(sessions)): partial(rig.run, sandgate, every)}
    tallies = interleave(runs)
    assert not any(tally.refused for each in tallies.values() for tally in each)
    cost = {name: [tally.cpu_us for tally in each] for name, each in tallies.items()}
    table(
        ["Sessions in use", "CPU µs a request", "Times one session's"],
        ([name, spread(each), ratio(each, cost["1"])] for name, each in cost.items()),
    )
    print(f"\nMemory grew by {(sandgate.memory() - before) * 1024 / len(sessions):.2f} KiB a session")


def test_a_sessions_first_request(lab, field):
    _, gateway = field.sandgate()
    client, names = gateway.client(), (f"first-{n}" for n in range(10_000))
    kube, namespace = lab.cluster, lab.new_namespace()

    def timed(action):
        began = time.perf_counter()
        action()
        elapsed = time.perf_counter() - began
        time.sleep(0.1)  # The writes that follow readiness are not part of the next one.
        return elapsed * 1000

    def through_the_gateway():
        assert client.run("true", headers={"X-Session-ID": next(names)})["exit_code"] == 0

    with kube.http.stream("GET", kube.path("SandboxClaim", namespace), params={"watch": "true"}) as watch:
        changes = (json.loads(line)["object"] for line in watch.iter_lines())

        def claim_alone():
            name = kube.create_claim(namespace, wait=False)["metadata"]["name"]
            next(
                claim
                for claim in changes
                if claim["metadata"]["name"] == name and readiness(claim).get("status") == "True"
            )

        def typical(action):
            return median(timed(action) for _ in range(9))

        runs = {"A claim alone": claim_alone, "A first request": through_the_gateway}
        times = interleave({name: partial(typical, action) for name, action in runs.items()})
    times["The gateway's share"] = [first - claim for claim, first in zip(*times.values(), strict=True)]
    table(["A new session", "ms"], ([name, spread(each)] for name, each in times.items()))


def test_starting(lab, field):
    _, gateway = field.sandgate()
    admin = urlsplit(gateway.admin_url)

    def start():
        gateway.stop()
        began = time.perf_counter()
        gateway.start(wait=False)
        while socket.socket().connect_ex((admin.hostname, admin.port)):
            time.sleep(0.001)
        with Client(gateway.admin_url) as client:
            while not answers(client, "/readyz"):
                time.sleep(0.001)
        return (time.perf_counter() - began) * 1000

    def check():
        began = time.perf_counter()
        subprocess.run([lab.binary, "check", "git status"], env=lab.environment(), check=True, capture_output=True)
        return (time.perf_counter() - began) * 1000

    times = interleave({"`serve`, from start to ready": start, "`check`": check})
    table(["With a warm compile cache", "ms"], ([name, spread(each)] for name, each in times.items()))
