"""Loading the configuration, and following it while running."""

import json
import time
from hashlib import sha256

import pytest
import yaml

from support.wait import until

SAVED = "# Ours.\npolicies:\n  - name: protected-paths  # more of them\n    settings:\n      readOnly: [vendor]\n"


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode(),
        SAVED.replace("\n", "\r\n").encode(),
        SAVED.encode("utf-8-sig"),
        SAVED.encode("utf-16"),
        f"---\n{SAVED}\n\n".encode(),
        json.dumps(yaml.safe_load(SAVED), indent="\t").encode(),
    ],
    ids=["plain", "crlf", "bom", "utf-16", "document-marker", "json"],
)
def test_a_file_as_people_save_it_loads(lab, content):
    (lab.dir / "config").write_bytes(content)
    assert lab.sandgate("check", "--config", "config", "touch vendor/a").returncode == 1


@pytest.mark.parametrize("content", ["", "# Nothing yet.\n", "policies:\ntenants:\n"])
def test_a_file_that_sets_nothing_gives_the_defaults(lab, content):
    (lab.dir / "config").write_text(content)
    assert lab.sandgate("check", "--config", "config", "sudo ls").returncode == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("tenants:\n  - name: a\n    limits:\n      requestPerSecond: 1\n", ["line 4", "mean `requestsPerSecond`"]),
        ("\nauth:\n  issuer: []\n", ["line 3", "mean `issuers`"]),
        ("policies: [{name: protected-paths, settings: {readOnly: [*.lock]}}]\n", ["line 1", "in quotes"]),
        ("listen: 8080\n", ["line 1", "socket address"]),
        ("listen: 127.0.0.1:1\nlisten: 127.0.0.1:2\n", ["line 2", "duplicate"]),
        ("tenants:\n  - name: Acme Corp\n", ["line 2", "lowercase"]),
        (
            "router: {url: sandbox-router}\ntenants: [{name: a, members: [{keys: [sgk_1]}]}, {name: b}]\n",
            ["router.url", "namespace default is used twice", "keys need a subject", "sandgate key"],
        ),
        (
            "auth: {issuers: [{name: a, issuer: 'http://issuer.example', audience: b}]}\n",
            ["keys cannot be trusted from http://issuer.example"],
        ),
    ],
)
def test_a_mistake_is_reported_with_its_place_and_its_fix(lab, content, words):
    (lab.dir / "config").write_text(content)
    result = lab.sandgate("check", "--config", "config", "ls")
    assert result.returncode == 2
    assert [word for word in words if word not in result.stderr] == [], result.stderr


def test_a_variable_that_does_not_parse_is_named(sandgate):
    result = sandgate("check", "ls", env={"COGNITION_K8S_SANDBOX_TTL": "1h"})
    assert (result.returncode, "COGNITION_K8S_SANDBOX_TTL" in result.stderr) == (2, True)


def test_tenants_and_policies_reload_and_a_bad_file_keeps_the_last_good_state(lab):
    gateway = lab.serve()
    agent, newcomer = gateway.session(), gateway.session(subject="beta-agent")
    assert agent.run("mkdir vendor")["exit_code"] == 0
    assert newcomer.execute("true").status_code == 401

    tenants = [lab.tenant(), lab.tenant("beta", lab.new_namespace())]
    gateway.reconfigure({"tenants": tenants, **yaml.safe_load(SAVED)})
    until(lambda: newcomer.execute("true").status_code == 200, "the new tenant was served")
    assert agent.run("touch vendor/a")["exit_code"] == 126

    gateway.reconfigure({"tenants": tenants[:1], "policies": [{"name": "secrets", "settings": {"nonsense": 1}}]})
    gateway.wait_for_log("keeping the last good configuration")
    assert "nonsense" in gateway.stderr
    assert newcomer.run("touch vendor/a")["exit_code"] == 126

    gateway.reconfigure({"policies": None})
    until(lambda: newcomer.execute("true").status_code == 401, "the tenant was removed")
    assert agent.run("touch vendor/a")["exit_code"] == 0


def test_a_change_while_the_gateway_starts_is_not_missed(lab):
    proxy = lab.api_proxy()
    discovery = proxy.hold("GET", path="/apis/extensions.agents")
    gateway = lab.serve(kubeconfig=proxy.kubeconfig, wait=False)
    discovery.wait()
    gateway.reconfigure(tenant={"members": []})
    discovery.release()
    gateway.wait_ready()
    until(lambda: gateway.client().get("/v1/sessions").status_code == 401, "the member was removed")


@pytest.mark.parametrize("content", ["tenants: [", ""])
def test_keys_still_rotate_while_the_configuration_is_broken(lab, content):
    gateway = lab.serve()
    old = gateway.client()
    assert old.get("/v1/sessions").status_code == 200
    gateway.config_file.write_text(content)
    gateway.wait_for_log("keeping the last good configuration")
    lab.issuer.rotate()
    until(lambda: old.get("/v1/sessions").status_code == 401, "the old key was dropped")
    assert gateway.client().get("/v1/sessions").status_code == 200


def test_a_file_that_is_no_longer_named_is_no_longer_watched(lab):
    old, new = lab.dir / "old-token", lab.dir / "new-token"
    old.write_text("old")
    gateway = lab.serve({"router": {"tokenFile": old}})
    gateway.reconfigure({"router": {"tokenFile": new}})
    gateway.wait_for_log("keeping the last good configuration")
    (lab.dir / "draft").write_text("new")
    (lab.dir / "draft").rename(new)
    gateway.wait_for_log("reloaded the configuration")
    loads = gateway.wait_for_audit(3, type="config")
    assert loads[-1]["sha256"] == sha256(gateway.config_file.read_bytes()).hexdigest()

    old.unlink()
    time.sleep(1.5)
    assert gateway.audit(type="config") == loads
