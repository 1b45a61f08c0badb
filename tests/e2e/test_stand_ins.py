"""The stand-ins behave as the parts that they replace. Other tests prove nothing if these fail."""

import ssl
from datetime import datetime, timedelta, timezone

import httpx
import pytest

from support.client import Client
from support.kube import readiness
from support.wait import until

both_apis = pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])


def reason(cluster, claim):
    current = cluster.get("SandboxClaim", claim["metadata"]["namespace"], claim["metadata"]["name"])
    return readiness(current).get("reason")


@both_apis
def test_a_claim_gets_a_private_sandbox_that_goes_with_it(cluster, namespace, router):
    first, second = cluster.create_sandbox(namespace), cluster.create_sandbox(namespace)
    client = router.client(namespace, first)

    assert client.run("python -c 'print(6 * 7)' | tee a; bash -c pwd")["stdout"] == "42\n/workspace\n"
    assert client.download("a").content == b"42\n"
    assert router.client(namespace, second).list().json() == []

    cluster.delete("SandboxClaim", namespace, first)
    until(lambda: client.execute("true").status_code == 502)
    until(lambda: [sandbox["metadata"]["name"] for sandbox in cluster.sandboxes(namespace)] == [second])


@both_apis
def test_a_claim_adopts_a_warm_sandbox_and_the_pool_refills(lab, cluster):
    namespace = lab.new_namespace(warm=1)
    [warm] = cluster.sandboxes(namespace)

    assert cluster.create_sandbox(namespace) == warm["metadata"]["name"]
    until(lambda: len(cluster.sandboxes(namespace)) == 2)


@both_apis
def test_expiry_follows_the_shutdown_policy(cluster, namespace):
    soon = (datetime.now(timezone.utc) + timedelta(seconds=1)).isoformat()
    cluster.create_claim(namespace, wait=False, lifecycle={"shutdownTime": soon, "shutdownPolicy": "Delete"})
    retained = cluster.create_claim(namespace, wait=False, lifecycle={"shutdownTime": soon})

    until(lambda: reason(cluster, retained) == "ClaimExpired")
    until(lambda: len(cluster.claims(namespace)) == 1 and not cluster.sandboxes(namespace))


@pytest.mark.parametrize(("api", "expected"), [("v1beta1", "WarmPoolNotFound"), ("v1alpha1", "TemplateNotFound")])
def test_a_claim_names_what_is_missing(lab, cluster, expected):
    claim = cluster.create_claim(lab.new_namespace(template=None), wait=False)

    assert until(lambda: reason(cluster, claim)) == expected


def test_a_sandbox_without_a_service_is_reached_by_its_current_address(lab, cluster, router):
    namespace = lab.new_namespace(service=False)
    found = cluster.create_claim(namespace)["status"]["sandbox"]
    client, by_address = router.client(namespace, found["name"]), {"X-Sandbox-Pod-IP": found["podIPs"][0]}

    assert client.execute("true").status_code == 502
    assert client.execute("true", headers=by_address).status_code == 200
    cluster.controller.replace_pod(namespace, found["name"])
    assert client.execute("true", headers=by_address).status_code == 502


def test_the_argv_runtime_has_no_shell_and_confines_paths(lab, cluster, router):
    namespace = lab.new_namespace(runtime="argv", workspace="/app", read_only=["kept"])
    client = router.client(namespace, cluster.create_sandbox(namespace))

    assert client.run("echo a | cat")["stdout"] == "a | cat\n"
    assert client.upload("/b/c", b"x").status_code == 200
    assert client.run("cat /app/b/c")["stdout"] == "x"
    assert [(entry["name"], entry["size"]) for entry in client.list("b").json()] == [("c", 1)]
    assert client.download("../etc/passwd").status_code == 403
    assert "Read-only" in client.run("touch kept/a")["stderr"]


@pytest.mark.parametrize(
    ("flavour", "opened"), [("python-0.3", "aA"), ("python-0.5", "a%41"), ("go", "a%41")], ids=lambda value: value
)
def test_only_the_old_router_adds_a_third_decoding(lab, cluster, namespace, flavour, opened):
    client = lab.new_router(flavour).client(namespace, cluster.create_sandbox(namespace))

    assert client.get("/exists/a%252541").json()["path"] == opened


@pytest.mark.parametrize("auth", ["token", "tokenreview", "scoped"])
def test_a_router_refuses_a_wrong_token(lab, cluster, namespace, auth):
    client = lab.new_router("go", auth).client(namespace, cluster.create_sandbox(namespace))

    assert client.execute("true").status_code == 200
    assert client.execute("true", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_a_router_with_mutual_tls_refuses_a_caller_without_a_certificate(lab, cluster, namespace):
    router = lab.new_router("go", "mtls")

    assert router.client(namespace, cluster.create_sandbox(namespace)).execute("true").status_code == 200
    with pytest.raises(httpx.TransportError):
        Client(router.url, verify=ssl.create_default_context(cafile=router.config["caFile"])).get("/healthz")


def test_requests_through_the_proxy_are_counted_and_can_fail(lab, cluster, namespace):
    proxy = lab.api_proxy()
    claims = cluster.path("SandboxClaim", namespace)
    proxy.fail("GET", 504)

    assert [Client(proxy.url).get(claims).status_code for _ in range(2)] == [504, 200]
    assert [request["code"] for request in until(lambda: lab.api_requests("list", "sandboxclaims"))] == [200]


def test_compaction_expires_old_revisions(lab, cluster):
    revision = cluster.get("Namespace", None, lab.namespace)["metadata"]["resourceVersion"]
    lab.new_namespace()
    cluster.compact()

    query = {"resourceVersion": revision, "resourceVersionMatch": "Exact"}
    assert cluster.http.get("/api/v1/namespaces", params=query).status_code == 410


@pytest.mark.parametrize("api", ["v1alpha1"])
def test_the_old_controller_calls_a_suspended_sandbox_ready_and_replaces_no_pod(cluster, namespace):
    suspended, evicted = cluster.create_claim(namespace, "suspended"), cluster.create_claim(namespace, "evicted")

    cluster.patch("Sandbox", namespace, "suspended", {"spec": {"replicas": 0}})
    cluster.controller.replace_pod(namespace, "evicted")

    until(lambda: "podIPs" not in cluster.get("SandboxClaim", namespace, "suspended")["status"]["sandbox"])
    assert reason(cluster, suspended) == "DependenciesReady"
    until(lambda: reason(cluster, evicted) == "ReconcilerError")
