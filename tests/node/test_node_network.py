"""The chart's NetworkPolicies, enforced by a network plugin and probed from pods."""

import pytest

from support.node.host import PRIVATE_ADDRESS, PUBLIC_ADDRESS

CURL = "curl --silent --output /dev/null --connect-timeout 5"
# The plugin refuses a connection that a policy denies, and curl then exits with 7.
REFUSED = 7


@pytest.fixture(scope="module")
def installation(open_installation):
    with open_installation() as installation:
        installation.install()
        yield installation


@pytest.fixture(scope="module")
def curl_from_a_pod(node):
    """Gives curl's exit code in a pod that no policy selects."""
    with node.namespace("bystander") as namespace:
        pod = node.start_pod(namespace)
        yield lambda url: node.exec(namespace, pod, *CURL.split(), url).returncode


def curl_from_the_sandbox(session, url):
    return session.run(f"{CURL} {url}")["exit_code"]


def address(node, namespace, name=None):
    """A pod's address, once its policies are enforced. By default it is the namespace's only pod."""
    name = name or node.list("Pod", namespace)[0]["metadata"]["name"]
    node.wait_for_network_policy(namespace, name)
    return node.wait_for_pod(namespace, name)["status"]["podIP"]


def confined_session(installation):
    session = installation.session()
    installation.node.wait_for_network_policy(installation.tenant_namespace, installation.sandbox_pod(session))
    return session


def test_only_the_gateway_reaches_a_locked_router(node, installation, curl_from_a_pod):
    assert installation.session().run("echo through the router")["stdout"] == "through the router\n"

    assert curl_from_a_pod(f"http://sandgate.{installation.namespace}.svc:8080") == 0
    assert curl_from_a_pod(f"http://{address(node, installation.router_namespace)}:8080") == REFUSED
    assert curl_from_a_pod(f"http://sandbox-router-svc.{installation.router_namespace}.svc:8080") == REFUSED


def test_another_pod_reaches_neither_a_sandbox_nor_the_admin_port(node, installation, curl_from_a_pod):
    sandbox = address(node, installation.tenant_namespace, installation.sandbox_pod(installation.session()))
    gateway = address(node, installation.namespace)

    assert curl_from_a_pod(f"http://{gateway}:8080") == 0
    assert curl_from_a_pod(f"http://{gateway}:9090/metrics") == REFUSED
    assert curl_from_a_pod(f"http://{sandbox}:8888") == REFUSED


def test_a_sandbox_reaches_nothing_by_default(node, installation, outside_port, curl_from_a_pod):
    session = confined_session(installation)
    targets = [
        f"http://{PUBLIC_ADDRESS}:{outside_port}",
        f"http://{PRIVATE_ADDRESS}:{outside_port}",
        installation.url,
    ]

    assert [curl_from_a_pod(url) for url in targets] == [0, 0, 0]
    assert [curl_from_the_sandbox(session, url) for url in targets] == [REFUSED] * 3
    assert curl_from_the_sandbox(session, f"http://{address(node, installation.router_namespace)}:8080") == REFUSED


def test_open_egress_allows_dns_and_public_addresses_alone(open_installation, outside_port, curl_from_a_pod):
    with open_installation() as installation:
        installation.install({"router": {"lockDown": False}, "sandbox": {"denyEgress": False}})
        session = confined_session(installation)
        router = f"http://sandbox-router-svc.{installation.router_namespace}.svc:8080"

        assert curl_from_the_sandbox(session, f"http://files.public.test:{outside_port}") == 0
        assert curl_from_the_sandbox(session, f"http://files.private.test:{outside_port}") == REFUSED
        assert curl_from_the_sandbox(session, router) == REFUSED
        assert curl_from_a_pod(router) == 0
