"""The egress proxy as the chart installs it, between real pods and a server outside the cluster."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support.certificates import Authority
from support.internet import TOOLS, Site
from support.node import outside
from support.node.host import PUBLIC_ADDRESS
from support.node.installation import TENANT, wait_for_service
from support.wait import until

PROXY = "sandgate-egress"
LISTED = ["open.public.test", "inspected.public.test", "git.public.test", "db.private.test"]


def connected_session(installation, hello):
    """The network plugin admits a new pod a moment after it starts."""
    session = installation.session()
    until(lambda: session.run(hello)["stdout"] == "hello", "a way through the proxy")
    return session


@pytest.fixture(scope="module")
def world(node, open_installation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Site(folder, Authority(folder), [*LISTED, "other.public.test"])
    with ExitStack() as cleanup:
        port = cleanup.enter_context(outside.web_server(node.host, site.handler, site.tls))
        installation = cleanup.enter_context(open_installation())
        cleanup.enter_context(node.volume_for(installation.namespace, f"audit-{PROXY}-0"))
        installation.create_secret("git", {"token": site.token})
        fetch = ["/*.git/info/refs?service=git-upload-pack", "/*.git/git-upload-pack"]
        policy = {
            "allow": [
                {"host": ["open.public.test", "db.private.test"], "port": port},
                {"host": "inspected.public.test", "port": port, "methods": ["GET", "POST"]},
                {"host": "git.public.test", "port": port, "paths": fetch},
            ],
            "marks": [{"name": "read-secret", "read": ["/workspace/customers.csv"]}],
            "deny": [{"name": "after-secret", "marked": "read-secret"}],
        }
        credential = {"tenant": TENANT, "host": "git.public.test", "port": port, "username": "git"}
        egress = {
            "enabled": True,
            "replicas": 1,
            "hostAuthorities": site.ca_file.read_text(),
            "credentials": [credential | {"secret": {"name": "git", "key": "token"}}],
        }
        installation.install({"egress": egress, "policies": [{"name": "egress", "settings": policy}]})
        wait_for_service(node, installation.namespace, PROXY)
        hello = f"curl -sS https://open.public.test:{port}/hello"
        session = connected_session(installation, hello)
        yield SimpleNamespace(installation=installation, site=site, port=port, session=session, hello=hello)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_reaches_the_listed_hosts_and_no_other(world, tool):
    def run(host):
        return world.session.run(TOOLS[tool].format(url=f"https://{host}.public.test:{world.port}"))

    for result in map(run, ["open", "inspected"]):
        assert (result["exit_code"], result["stdout"].strip()) == (0, "hello"), result["stderr"]
    refused = run("other")
    assert refused["exit_code"] != 0
    assert "unlisted-host" in refused["stdout"] + refused["stderr"]
    assert world.site.visits_to("other.public.test") == []


def test_a_direct_connection_and_a_dns_query_fail(node, world):
    installation, session = world.installation, world.session
    node.wait_for_network_policy(installation.tenant_namespace, installation.sandbox_pod(session))
    direct = f"curl -sk --noproxy '*' --connect-timeout 5 https://{PUBLIC_ADDRESS}:{world.port}/hello"
    assert session.run(direct)["exit_code"] == 7
    lookup = session.run("python3 -c 'import socket; socket.gethostbyname(\"open.public.test.\")'")
    assert "gaierror" in lookup["stderr"]


def test_a_listed_name_with_a_private_address_is_refused(world):
    assert "rule private-address" in world.session.run(f"curl -sS https://db.private.test:{world.port}/")["stdout"]
    assert world.site.visits_to("db.private.test") == []


def test_git_clones_with_a_token_that_only_the_proxy_holds_and_cannot_push(node, world):
    # The recursive search below marks its session, so the other tests must not share it.
    session = connected_session(world.installation, world.hello)
    clone = session.run(f"git clone -q https://git.public.test:{world.port}/private.git repo && cat repo/README")
    assert clone["stdout"] == "hello\n", clone["stderr"]
    assert "unlisted-request" in session.run("cd repo && git push origin HEAD:refs/heads/new")["stderr"]

    assert world.site.token not in session.run("env; grep -ra '' . $HOME /tmp /run/sandgate")["stdout"]
    assert world.site.token not in node.kubectl("-n", world.installation.namespace, "logs", f"{PROXY}-0")
    volumes = json.dumps(world.installation.pods()[0]["spec"]["volumes"])
    assert "credentials/" not in volumes
    assert "egress-authority" not in volumes


def test_the_bundle_keeps_the_public_roots(world):
    count = "grep -c BEGIN.CERTIFICATE"
    image, bundle = world.session.run(f"{count} /etc/ssl/certs/ca-certificates.crt; {count} $SSL_CERT_FILE")[
        "stdout"
    ].split()
    assert int(bundle) == int(image) + 2


def test_another_pod_cannot_use_the_password_and_a_mark_closes_the_same_command(world):
    other = connected_session(world.installation, world.hello)
    other.upload("proxy", world.session.run("echo $HTTPS_PROXY")["stdout"].encode()).raise_for_status()
    other.upload("customers.csv", b"ann").raise_for_status()
    borrowed = other.run(f"curl -sS -x $(cat proxy) http://open.public.test:{world.port}/hello")
    assert "belongs to another sandbox" in borrowed["stdout"]
    assert "after-secret" in other.run(f"cat customers.csv; {world.hello}")["stdout"]


def test_a_search_through_the_gateway_includes_the_proxys_chain(world):
    command = world.session.execute(world.hello).headers["X-Request-ID"]
    found = world.installation.sandgate("audit", "search", "--host", "open.public.test", "--json")
    assert found.returncode == 0, found.stderr
    assert command in {json.loads(line).get("parent") for line in found.stdout.splitlines()}


def test_an_upgrade_keeps_the_authority_that_open_sessions_trust(node, world):
    def keys():
        return node.get("Secret", world.installation.namespace, f"{PROXY}-keys")["data"]

    before = keys()
    world.installation.upgrade()
    assert keys() == before
    assert world.session.run(f"curl -sS https://inspected.public.test:{world.port}/hello")["stdout"] == "hello"


def test_doctor_passes_with_egress_on(world):
    done = world.installation.doctor()
    assert done.returncode == 0, done.stdout + done.stderr
