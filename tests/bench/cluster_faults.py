"""The API server's faults that take too long for the test suite."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.wait import until

OUTAGE_SECONDS = 60


def seconds_until(probe, what):
    started = time.monotonic()
    until(probe, what)
    return time.monotonic() - started


@pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])
def test_a_minutes_outage_under_load(lab, serve, cluster, api):
    gateway = serve(config={"tenants": [lab.tenant(), lab.tenant("beta", lab.new_namespace(service=False))]})
    live, by_ip = [gateway.session() for _ in range(4)], gateway.session(subject="beta-agent")
    for session in [*live, by_ip]:
        session.run("true")
    done = threading.Event()

    def load(session):
        statuses = Counter()
        while not done.wait(0.01):
            statuses[session.exists("file").status_code] += 1
        return statuses

    with ThreadPoolExecutor(len(live)) as pool:
        loads = pool.map(load, live)
        try:
            with cluster.outage():
                gateway.wait_for_log("cannot watch Sandboxes")
                end = time.monotonic() + OUTAGE_SECONDS
                while time.monotonic() < end:
                    time.sleep(1)
                    assert gateway.session().list().status_code == 503
                    # Every v1alpha1 Sandbox has a Service.
                    assert api == "v1alpha1" or by_ip.list().status_code == 503
            fresh = gateway.session()
            recovery = seconds_until(lambda: fresh.list().is_success and by_ip.list().is_success, "recovery")
        finally:
            done.set()
        statuses = sum(loads, Counter())
    assert set(statuses) == {200}
    print(f"\n{api}: all {statuses[200]} requests to live sessions served; the rest recovered in {recovery:.1f} s")


def test_a_pod_ip_is_no_longer_trusted_once_the_watch_falls_silent(lab, serve):
    bare, proxy = lab.new_namespace(service=False), lab.api_proxy()
    session = serve(tenant={"namespace": bare}, kubeconfig=proxy.kubeconfig).session()
    session.run("true")
    silence = [proxy.hold("WATCH", "sandboxes"), proxy.hold("GET", "sandboxes")]
    lab.cluster.create_claim(bare)
    noticed = seconds_until(lambda: session.list().status_code == 503, "the silence to be noticed")
    assert "does not answer" in session.list().json()["detail"]
    for hold in silence:
        hold.release()
    until(lambda: session.list().is_success, "the watch to recover")
    print(f"\na silent watch was noticed in {noticed:.1f} s")


def test_a_slow_call_is_awaited_and_one_that_hangs_is_a_503(lab, serve):
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    threading.Timer(7, proxy.hold("POST").release).start()
    assert gateway.session().list().is_success
    hung = proxy.hold("POST")
    answer = gateway.session().list()
    hung.release()
    assert answer.status_code == 503 and "does not answer" in answer.json()["detail"]
    print(f"\na hung create was given up after {answer.elapsed.total_seconds():.1f} s")
