"""Tenants' policies while the API server fails the gateway's calls."""

from contextlib import closing
from http.client import HTTPConnection

from support.tenant_policies import install_crd, push, pushed
from support.wait import until


def test_a_watch_that_cannot_resume_gives_way_to_a_new_listing(lab):
    install_crd(lab.cluster)
    proxy = lab.api_proxy()
    proxy.fail("WATCH", 500, path="sandboxpolicies", times=10_000)
    behind, other = lab.serve(kubeconfig=proxy.kubeconfig), lab.serve()
    pushed(other, "vendor", module="protected-paths", settings={"readOnly": ["vendor"]})

    session = behind.session()
    until(lambda: session.run("rm -f vendor")["exit_code"] == 126, "the policy was in force")


def test_a_change_names_its_author_when_its_answer_is_lost_or_its_author_leaves(lab):
    install_crd(lab.cluster)
    proxy = lab.api_proxy()
    gateway = lab.serve(kubeconfig=proxy.kubeconfig)
    proxy.fail("POST", 500, path="sandboxpolicies", forward=True)
    assert push(gateway, "secrets", mode="monitor").status_code == 503

    deletion = proxy.hold("DELETE", path="sandboxpolicies")
    with closing(HTTPConnection(gateway.url.removeprefix("http://"))) as admin:
        admin.request("DELETE", "/v1/policies/secrets", headers={"Authorization": f"Bearer {gateway.token('admin')}"})
        deletion.wait()

    changes = gateway.wait_for_audit(2, type="policy", subject="admin")
    deletion.release()
    assert [change["change"] for change in changes] == ["pushed", "deleted"]
    assert all("did not confirm" in change["error"] for change in changes)
