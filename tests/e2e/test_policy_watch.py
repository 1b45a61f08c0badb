"""A replica keeps up with its tenants' policies when the API server will not serve its watch."""

from support.tenant_policies import install_crd, pushed
from support.wait import until


def test_a_watch_that_cannot_resume_gives_way_to_a_new_listing(lab):
    install_crd(lab.cluster)
    proxy = lab.api_proxy()
    proxy.fail("WATCH", 500, path="sandboxpolicies", times=10_000)
    behind, other = lab.serve(kubeconfig=proxy.kubeconfig), lab.serve()
    pushed(other, "vendor", module="protected-paths", settings={"readOnly": ["vendor"]})

    session = behind.session()
    until(lambda: session.run("rm -f vendor")["exit_code"] == 126, "the policy was in force")
