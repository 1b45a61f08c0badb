"""The sliding TTL, the end of a session, and writes that arrive late."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from support.wait import until

both_versions = pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])


def expiry(cluster, namespace):
    [claim] = cluster.claims(namespace)
    return datetime.fromisoformat(claim["spec"]["lifecycle"]["shutdownTime"])


def from_now(seconds):
    return datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=seconds)


def leave(seconds, cluster, namespace):
    """Ages the namespace's one claim, in place of waiting."""
    [claim] = cluster.claims(namespace)
    lifecycle = {"shutdownTime": from_now(seconds).isoformat()}
    cluster.patch("SandboxClaim", namespace, claim["metadata"]["name"], {"spec": {"lifecycle": lifecycle}})


def uid_of(session):
    response = session.execute("true")
    assert response.status_code == 200 and response.json()["exit_code"] == 0, response.text
    return response.headers["X-Sandgate-Sandbox"].partition(".")[0]


def test_use_slides_the_ttl_with_one_write_when_the_margin_is_spent_and_no_read(lab, gateway, cluster, namespace):
    session = gateway.session()
    uid_of(session)
    reads = len(lab.api_requests("get", "sandboxclaims"))
    for _ in range(20):
        uid_of(session)
    assert not lab.api_requests("patch", "sandboxclaims")
    leave(3400, cluster, namespace)
    until(lambda: expiry(cluster, namespace) > from_now(3700), "the renewal")
    for _ in range(20):
        uid_of(session)
    assert [each["code"] for each in lab.api_requests("patch", "sandboxclaims")] == [200]
    assert len(lab.api_requests("get", "sandboxclaims")) == reads


def test_a_replica_that_stops_leaves_a_whole_ttl_after_the_last_use(serve, cluster, namespace):
    first = serve()
    uid_of(first.session("s"))
    first.stop()
    leave(3000, cluster, namespace)
    second, promised = serve(), from_now(3600)
    uid_of(second.session("s"))
    second.stop()
    assert expiry(cluster, namespace) >= promised


@pytest.mark.parametrize("mode", ["serve", "dev"])
def test_a_command_outlasts_the_ttl_and_then_the_idle_session_expires(lab, mode):
    gateway = getattr(lab, mode)()
    session = gateway.session(headers={"X-Session-TTL": "6"})
    answer = session.execute("sleep 8; touch mark; echo done")
    assert answer.json()["stdout"] == "done\n"
    [ended] = gateway.wait_for_audit(type="session-ended")
    assert ended["reason"] == "expired"
    if mode == "serve":
        until(lambda: not lab.cluster.claims(lab.namespace) and not lab.cluster.sandboxes(lab.namespace), "all to go")
    assert uid_of(session) != ended["claim_uid"]
    assert session.exists("mark").json()["exists"] is False


def test_the_ttl_slides_no_further_than_the_maximum_lifetime(serve, cluster, namespace):
    session = serve(tenant={"ttlSeconds": 3600, "maxLifetimeSeconds": 1000}).session("s")
    uid_of(session)
    assert expiry(cluster, namespace) <= from_now(1002)
    leave(100, cluster, namespace)
    created = datetime.fromisoformat(cluster.claims(namespace)[0]["metadata"]["creationTimestamp"])

    def renewed():
        uid_of(session)
        return expiry(cluster, namespace) > from_now(200)

    until(renewed, "the renewal")
    assert expiry(cluster, namespace) == created + timedelta(seconds=1000)


def test_an_expired_claim_is_replaced_even_before_the_controller_removes_it(gateway, cluster, namespace):
    session = gateway.session("s")
    first = uid_of(session)
    cluster.controller.pause(namespace)
    leave(-1, cluster, namespace)
    until(lambda: session.get("/v1/sessions/s").status_code == 404, "the gateway to see the expiry")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(uid_of, session)
        until(
            lambda: [claim for claim in cluster.claims(namespace) if claim["metadata"]["uid"] != first], "a new claim"
        )
        cluster.controller.resume(namespace)
        assert second.result() != first


def test_the_next_request_waits_until_the_old_sandbox_has_gone(lab, gateway, cluster, namespace):
    session = gateway.session()
    first = uid_of(session)
    name = cluster.sandboxes(namespace)[0]["metadata"]["name"]
    cluster.patch("Sandbox", namespace, name, {"metadata": {"finalizers": ["example.com/slow"]}})
    assert session.end().status_code == 204
    forwarded = len(lab.router.seen)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(uid_of, session)
        gateway.wait_for_audit(2, type="decision", action="execute")
        time.sleep(0.5)
        waited = not second.done() and len(lab.router.seen) == forwarded
        cluster.patch("Sandbox", namespace, name, {"metadata": {"finalizers": None}})
        assert waited and second.result() != first


@both_versions
@pytest.mark.parametrize("method", ["DELETE", "PATCH"])
def test_a_late_write_never_touches_the_sessions_next_sandbox(lab, serve, cluster, namespace, method):
    proxy = lab.api_proxy()
    slow, quick = (
        serve(kubeconfig=proxy.kubeconfig).session("s"),
        serve().session("s", headers={"X-Session-TTL": "900"}),
    )
    first = uid_of(slow)
    late = proxy.hold(method)
    with ThreadPoolExecutor() as pool:
        if method == "DELETE":
            pool.submit(slow.end)
        else:
            leave(1700, cluster, namespace)
        late.wait()
        assert quick.end().status_code == 204
        second = uid_of(quick)
        expires, answered = expiry(cluster, namespace), len(lab.api_requests(method.lower(), "sandboxclaims"))
        late.release()
        writes = until(lambda: lab.api_requests(method.lower(), "sandboxclaims")[answered:], "the late write")

    assert {write["code"] for write in writes} == {409}
    [claim] = cluster.claims(namespace)
    assert "deletionTimestamp" not in claim["metadata"]
    assert (claim["metadata"]["uid"], expiry(cluster, namespace)) == (second, expires)
    assert uid_of(quick) == second != first


@both_versions
def test_a_clients_own_expiry_is_left_alone_and_then_reported(lab, gateway, cluster, namespace):
    claim = cluster.create_claim(namespace, lifecycle={"shutdownTime": from_now(600).isoformat()})
    client = gateway.client(sandbox=claim["status"]["sandbox"]["name"])
    uid_of(client)
    leave(-5, cluster, namespace)
    until(lambda: not cluster.sandboxes(namespace), "the Sandbox to go")
    until(lambda: client.list().status_code == 410, "the gateway to see the expiry")
    result = client.run("true")
    assert result["exit_code"] == 125 and "expired" in result["stderr"]
    assert not lab.api_requests("patch", "sandboxclaims") and not lab.api_requests("delete", "sandboxclaims")
