"""The API server's faults that take too long for the test suite."""

import threading
import time

import pytest

from support.load import bystanders
from support.tenant_policies import install_crd, push, pushed
from support.wait import until

OUTAGE_SECONDS = 60


def seconds_until(probe, what):
    started = time.monotonic()
    until(probe, what)
    return time.monotonic() - started


@pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])
def test_a_minutes_outage_under_load(lab, serve, cluster, api):
    gateway = serve(config={"tenants": [lab.tenant(), lab.tenant("beta", lab.new_namespace(service=False))]})
    by_ip, fresh = gateway.session(subject="beta-agent"), gateway.session()
    by_ip.run("true")
    with bystanders(gateway):
        with cluster.outage():
            gateway.wait_for_log("cannot watch Sandboxes")
            end = time.monotonic() + OUTAGE_SECONDS
            while time.monotonic() < end:
                time.sleep(1)
                assert gateway.session().list().status_code == 503
                # Every v1alpha1 Sandbox has a Service.
                assert api == "v1alpha1" or by_ip.list().status_code == 503
        recovery = seconds_until(lambda: fresh.list().is_success and by_ip.list().is_success, "recovery")
    print(f"{api}: new sessions and those routed by pod IP recovered in {recovery:.1f} s")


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


def test_a_policy_change_that_the_watch_has_not_shown_in_30_seconds_is_a_202(lab, serve, cluster):
    install_crd(cluster)
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    threading.Timer(25, proxy.hold("WATCH", "sandboxpolicies").release).start()
    pushed(gateway, "secrets", mode="monitor")
    stuck = proxy.hold("WATCH", "sandboxpolicies")
    answer = push(gateway, "secrets", mode="enforce")
    assert (answer.status_code, answer.json()["state"]) == (202, "Pending")
    admin = gateway.client("admin")
    assert admin.delete("/v1/policies/secrets").status_code == 202
    assert stuck.arrived > 1, "the silent watch was opened again"
    stuck.release()
    until(lambda: admin.get("/v1/policies/secrets").status_code == 404, "the changes to take effect")


@pytest.mark.parametrize(("delay", "renewed"), [(1.5, True), (6, False)])
def test_a_stopping_gateway_waits_three_seconds_for_a_renewal(lab, serve, delay, renewed):
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    session, renewal = gateway.session(headers={"X-Session-TTL": "20"}), proxy.hold("PATCH")
    until(lambda: session.run("true") and renewal.arrived, "a renewal")
    threading.Timer(delay, renewal.release).start()
    assert gateway.stop() == 0
    assert bool(lab.api_requests("patch", "sandboxclaims")) == renewed
