"""The unmodified Python SDKs through the gateway."""

import json

import pytest

from support import guides, tools
from support.kube import TEMPLATE
from support.wait import until


def connection(lab, credential, url, token):
    """The SDK's connection settings and variables for one way of sending a token."""
    if credential == "header":
        return {"api_url": url, "extra_headers": {"Authorization": f"Bearer {token}"}}, {}
    if credential == "userinfo":
        return {"api_url": url.replace("://", f"://agent:{token}@")}, {}
    netrc = lab.dir / "netrc"
    netrc.write_text(f"machine 127.0.0.1 login agent password {token}\n")
    return {"api_url": url}, {"NETRC": netrc}


@pytest.mark.parametrize(
    ("api", "sdk", "mode", "credential", "flavour", "runtime"),
    [
        ("v1alpha1", "sdk-0.3.10", "sync", "netrc", "python-0.3", "shell"),
        ("v1alpha1", "sdk-0.3.10", "sync", "netrc", "python-0.3", "argv"),
        ("v1beta1", "sdk-0.5.6", "sync", "netrc", "python-0.5", "argv"),
        ("v1beta1", "sdk-0.5.6", "async", "userinfo", "python-0.5", "shell"),
        ("v1beta1", "sdk-newest", "sync", "header", "go", "shell"),
        ("v1beta1", "sdk-newest", "async", "header", "go", "argv"),
    ],
)
def test_an_sdk_gets_the_same_results_as_without_the_gateway(lab, sdk, mode, credential, flavour, runtime):
    # With a warm pool, a Sandbox's name is not its claim's.
    namespace, router = lab.new_namespace(runtime=runtime, warm=1), lab.new_router(flavour)
    gateway = lab.serve(router=router, tenant={"namespace": namespace, "runtime": runtime})

    def flow(settings, env):
        options = {
            "asynchronous": mode == "async",
            "connection": settings,
            "template": TEMPLATE,
            "namespace": namespace,
        }
        program = [tools.python(sdk), tools.ROOT / "tests/clients/sdk_flow.py", json.dumps(options)]
        return json.loads(guides.run(*program, env={"KUBECONFIG": lab.cluster.kubeconfig, **env}))

    through = flow(*connection(lab, credential, gateway.url, gateway.token()))
    assert not any(b".cognition" in seen.body for seen in router.seen)
    assert through["ordinary"] == flow({"api_url": router.url}, {})["ordinary"]

    results = through["ordinary"]
    assert results["run"] == [3, "out\n", "err\n"]
    assert (results["read"], results["read large"], results["exists"]) == ("héllo", True, [True, False])
    assert results["list"] == [["hello.txt", "file", 6], ["large.bin", "file", 2 << 20]]
    assert results["read missing"]["status"] == 404

    code, _, reason = through["forbidden"]["run"]
    assert code == 126
    assert "protected-paths" in reason
    assert through["forbidden"]["write"]["status"] == 403
    assert "protected-paths" in json.loads(through["forbidden"]["write"]["body"])["detail"]
    until(lambda: not lab.cluster.claims(namespace), "the SDK's claims to go")


def test_the_python_guide_works(lab, gateway):
    env = {**guides.settings(gateway), "NAMESPACE": lab.namespace, "KUBECONFIG": lab.cluster.kubeconfig}
    output = guides.run(tools.python("sdk-newest"), "-c", guides.example("clients/python-sdk.md", "python"), env=env)
    assert output.startswith("hello\n")
    assert "command-filter" in output
    assert gateway.audit(scope={"user": "alice"})


def test_the_newest_python_sdk_ignores_netrc_as_its_guide_says(lab, gateway):
    settings, env = connection(lab, "netrc", gateway.url, gateway.token())
    options = {"asynchronous": False, "connection": settings, "template": TEMPLATE, "namespace": lab.namespace}
    program = [tools.python("sdk-newest"), tools.ROOT / "tests/clients/sdk_flow.py", json.dumps(options)]

    guides.run(*program, env={"KUBECONFIG": lab.cluster.kubeconfig, **env}, check=False)

    assert gateway.wait_for_audit(type="auth-failed")
    assert not gateway.audit(type="decision")
