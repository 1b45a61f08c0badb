"""Sessions while the API server is down, behind, or not what the gateway expects."""

import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from support import crds
from support.load import bystanders, steady
from support.tenant_policies import install_crd
from support.wait import until

both_versions = pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])


def works(client):
    return client.execute("echo hi").json().get("stdout") == "hi\n"


def test_an_outage_spares_sessions_routed_by_name_and_the_cache_catches_up(lab, serve, cluster, namespace):
    bare = lab.new_namespace(service=False)
    proxy = lab.api_proxy()
    gateway = serve(config={"tenants": [lab.tenant(), lab.tenant("beta", bare)]}, kubeconfig=proxy.kubeconfig)
    by_name, doomed, by_ip = gateway.session(), gateway.session("doomed"), gateway.session(subject="beta-agent")
    clients = gateway.client(sandbox=cluster.create_sandbox(namespace))
    assert all(map(works, [by_name, doomed, by_ip, clients]))
    doomed_claim = doomed.get("/v1/sessions/doomed").json()["claim"]

    with bystanders(gateway) as traffic, cluster.outage():
        gateway.wait_for_log(f"cannot watch Sandboxes in namespace {bare}")
        refused = [gateway.session().execute("true"), gateway.client(sandbox="unknown").execute("true"), by_name.end()]
        for answer in [*refused, by_ip.execute("true")]:
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
            assert "Kubernetes API server" in answer.json()["detail"]
        assert works(by_name) and works(clients)
        traffic.progress()
        assert httpx.get(f"{gateway.admin_url}/readyz", trust_env=False).status_code == 200
        listing = proxy.hold("GET")

    cluster.delete("SandboxClaim", namespace, doomed_claim)
    with steady(lambda: works(by_name)) as traffic:
        listing.release()
        gateway.wait_for_audit(type="session-ended", session="doomed", reason="removed")
        for client in (by_ip, doomed, gateway.session()):
            until(lambda client=client: works(client), "the gateway to recover")
    assert set(traffic.seen) == {True}


def test_an_expired_watch_is_listed_again(lab, serve, cluster):
    bare = lab.new_namespace(service=False)
    gateway = serve(config={"tenants": [lab.tenant(), lab.tenant("beta", bare)]})
    session = gateway.session(subject="beta-agent")
    assert works(session)

    def listings():
        return Counter(each["namespace"] for each in lab.api_requests("list", "sandboxes"))

    with bystanders(gateway):
        [sandbox] = until(lambda: cluster.list("Sandbox", bare, "cognition.io/session"), "the last write")
        until(lambda: len(cluster.list("Sandbox", lab.namespace, "cognition.io/session")) == 2, "the last writes")
        before = listings()
        lab.new_namespace()
        cluster.compact()
        until(lambda: len(listings() - before) == 2, "new listings")
        cluster.controller.replace_pod(bare, sandbox["metadata"]["name"])
        until(lambda: works(session), "the new watch to tell of the new pod")


def test_what_a_stuck_watch_has_not_shown_is_still_found(lab, serve, cluster):
    namespace, proxy = lab.new_namespace(warm=1), lab.api_proxy()
    gateway = serve(tenant={"namespace": namespace}, kubeconfig=proxy.kubeconfig)
    stuck = proxy.hold("WATCH", "sandbox")
    assert works(gateway.client(sandbox=cluster.create_sandbox(namespace)))
    session = gateway.session()
    first = session.execute("true").headers["X-Sandgate-Sandbox"]
    assert session.end().status_code == 204
    assert session.execute("true").headers["X-Sandgate-Sandbox"] != first
    stuck.release()
    assert works(session)


def test_a_flood_of_unknown_names_is_no_flood_on_the_api_server(lab, gateway):
    client = gateway.client()

    def ask(n):
        if n % 3:
            return client.get("/list/", headers={"X-Sandbox-ID": f"unknown-{n}"}).status_code
        return client.get(f"/v1/sessions/unknown-{n}").status_code

    with bystanders(gateway), ThreadPoolExecutor(150) as pool:
        started, before = time.monotonic(), len(lab.api_requests("get"))
        assert set(pool.map(ask, range(300))) == {404}
        assert 0 < len(lab.api_requests("get")) - before <= 10 + 10 * math.ceil(time.monotonic() - started)


@both_versions
def test_a_replica_killed_in_mid_create_leaves_no_claim_without_an_expiry(lab, serve, cluster, namespace):
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    create = proxy.hold("POST")
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.session(headers={"X-Session-TTL": "1"}).execute, "true")
        create.wait()
        gateway.kill()
    cluster.controller.pause(namespace)
    create.release()
    [claim] = until(lambda: cluster.claims(namespace), "the orphaned claim")
    assert claim["spec"]["lifecycle"]["shutdownTime"] and claim["metadata"]["labels"]
    cluster.controller.resume(namespace)
    until(lambda: not cluster.claims(namespace) and not cluster.sandboxes(namespace), "it to expire with no gateway")


def test_a_replica_killed_among_many_creates_leaves_sessions_that_another_serves(lab, serve, cluster, namespace):
    proxy = lab.api_proxy()
    doomed, survivor = serve(kubeconfig=proxy.kubeconfig), serve()

    def open_another():
        with suppress(httpx.TransportError):
            doomed.session().execute("true")

    with bystanders(survivor), steady(*[open_another] * 4):
        creates = proxy.hold("POST")
        creates.wait(4)
        made = len(cluster.claims(namespace))
        doomed.kill()
        creates.release()
        until(lambda: len(cluster.claims(namespace)) >= made + 4, "the orphaned claims")
    claims = cluster.claims(namespace)
    assert all(claim["spec"]["lifecycle"]["shutdownTime"] for claim in claims)
    for claim in claims:
        answer = survivor.session(claim["metadata"]["labels"]["cognition.io/session"]).execute("true")
        assert answer.headers["X-Sandgate-Sandbox"].startswith(claim["metadata"]["uid"])


def test_a_caller_who_leaves_in_mid_create_strands_nobody(lab, serve):
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    create = proxy.hold("POST")
    with gateway.session("s").begin("/execute", b'{"command": "true"}'):
        create.wait()
    gateway.wait_for_audit(type="outcome", caller_left=True)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(works, gateway.session("s"))
        gateway.wait_for_audit(2, type="decision", action="execute")
        create.release()
        assert second.result()
    assert len(lab.api_requests("create", "sandboxclaims")) == 1


def test_a_create_whose_answer_is_lost_is_found_and_one_that_failed_is_a_503(lab, serve, cluster, namespace):
    proxy = lab.api_proxy()
    gateway = serve(kubeconfig=proxy.kubeconfig)
    session = gateway.session()
    proxy.fail("POST", 500)
    assert session.execute("true").status_code == 503
    proxy.fail("POST", 500, forward=True)
    assert works(session)
    assert len(cluster.claims(namespace)) == len(gateway.wait_for_audit(type="session-opened")) == 1


def test_a_role_is_enough_and_a_tenant_without_one_harms_no_other(lab, serve, cluster, namespace):
    install_crd(cluster)
    forbidden = lab.new_namespace()
    rules = [
        {
            "apiGroups": ["extensions.agents.x-k8s.io"],
            "resources": ["sandboxclaims"],
            "verbs": ["get", "list", "watch", "create", "patch", "delete"],
        },
        {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": ["sandgate.dev"], "resources": ["sandboxpolicies"], "verbs": ["list", "watch"]},
    ]
    metadata = {"namespace": namespace, "name": "narrow"}
    cluster.create({"kind": "Role", "metadata": metadata, "rules": rules})
    binding = {"roleRef": {"kind": "Role", "name": "narrow"}, "subjects": [{"kind": "ServiceAccount", **metadata}]}
    cluster.create({"kind": "RoleBinding", "metadata": metadata, **binding})
    cluster.wait_allowed(namespace, "narrow")
    tenants = [lab.tenant(), lab.tenant("beta", forbidden)]
    gateway = serve(config={"tenants": tenants}, kubeconfig=cluster.kubeconfig_for(namespace, "narrow"))
    session = gateway.session()
    assert works(session) and session.end().status_code == 204
    answer = gateway.session(subject="beta-agent").execute("true")
    assert answer.status_code == 503 and "forbidden" in answer.json()["detail"]


@pytest.mark.parametrize("api", ["none"])
def test_a_missing_crd_is_fatal_and_prints_the_install_commands(serve):
    gateway = serve(wait=False)
    assert gateway.wait_exit() != 0
    assert "sandboxclaims.extensions.agents.x-k8s.io" in gateway.stderr
    assert gateway.stderr.count("kubectl apply") == 2


@pytest.mark.parametrize("api", ["none"])
@pytest.mark.parametrize(("stored", "converted"), [("v1beta1", "v1alpha1"), ("v1alpha1", "v1beta1")])
def test_a_version_that_needs_an_absent_webhook_is_not_used(serve, cluster, namespace, request, stored, converted):
    others = {crd["metadata"]["name"]: crd["spec"]["versions"] for crd in crds.definitions(converted)}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": namespace, "name": "no"}}}

    def uninstall():
        cluster.delete("CustomResourceDefinition", None)
        until(lambda: not cluster.list("CustomResourceDefinition", None), "the CRDs to go")

    request.addfinalizer(uninstall)
    for crd in crds.definitions(stored):
        if crd["spec"]["names"]["kind"] in ("Sandbox", "SandboxClaim"):
            own = [version for version in crd["spec"]["versions"] if version["storage"]]
            other = [version | {"storage": False} for version in others[crd["metadata"]["name"]] if version["storage"]]
            crd["spec"] |= {"versions": own + other, "conversion": {"strategy": "Webhook", "webhook": webhook}}
            cluster.create(crd)
    claims = f"/apis/extensions.agents.x-k8s.io/{stored}/namespaces/{namespace}/sandboxclaims"
    for group in ("agents.x-k8s.io", "extensions.agents.x-k8s.io"):
        for version in (stored, converted):
            until(lambda path=f"/apis/{group}/{version}": cluster.http.get(path).is_success, "discovery")
    until(lambda: cluster.http.get(claims).is_success, "the claims to be served")

    gateway = serve()
    with ThreadPoolExecutor() as pool:
        # No controller runs here, so the request waits until its gateway goes.
        pool.submit(gateway.session().execute, "true")
        until(lambda: cluster.request("GET", claims)["items"], "the claim")
        gateway.kill()
    assert cluster.http.get(claims.replace(stored, converted)).is_error
