"""What the chart makes of its values. These need no cluster."""

import json
from pathlib import PurePosixPath

import pytest
import yaml

from support import guides
from support.gateway import merge
from support.release import CHART, NAME, ROUTER_LABELS, documents, helm, only

LEAST = {
    "image": {"repository": "stand-in/sandgate"},
    "router": {"lockDown": True, "podLabels": ROUTER_LABELS},
    "audit": {"signingKeySecret": "audit-key"},
    "tenants": [{"name": "default", "namespace": "default"}],
}
SANDBOX = {"sandbox": {"image": "stand-in/shell"}}


@pytest.fixture
def template(tmp_path):
    def template(values, apis="extensions.agents.x-k8s.io/v1beta1"):
        return helm(tmp_path, "template", NAME, CHART, f"--api-versions={apis}", values=merge(LEAST, values))

    return template


@pytest.fixture
def load(sandgate, tmp_path):
    """Has the binary read a manifest's configuration and start its policies."""

    def load(manifest):
        text = only(manifest, "Secret", "-config")["stringData"]["config.yaml"]
        (tmp_path / "config.yaml").write_text(text.replace("cacheDir:", "# cacheDir:"))
        done = sandgate("check", "--config", tmp_path / "config.yaml", "true")
        assert done.returncode == 0, done.stdout + done.stderr
        return yaml.safe_load(text)

    return load


def protecting(*paths, **entry):
    return {**SANDBOX, "policies": [{"name": "protected-paths", "settings": {"readOnly": paths}, **entry}]}


def sandbox_mounts(done):
    (container,) = only(documents(done), "SandboxTemplate")["spec"]["podTemplate"]["spec"]["containers"]
    return {mount["mountPath"]: mount.get("readOnly", False) for mount in container["volumeMounts"]}


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"router": {"lockDown": None}}, "choose router.lockDown"),
        ({"router": {"lockDown": "yes"}}, "lockDown"),
        ({"router": {"podLabels": None}}, "set router.podLabels"),
        ({"image": None}, "set image.repository"),
        ({"replica": 3}, "replica"),
        ({"tenants": [{"name": "a", "namespace": "a", "ttl": 5}]}, "ttl"),
        ({"tenants": [{"name": "a", "namespace": "x"}, {"name": "b", "namespace": "x"}]}, "the same namespace"),
        ({"tenants": [{"name": "a", "namespace": "a", "sandbox": {"warm": 3}}]}, "need a sandbox image"),
        ({"tls": {"clientCaSecret": "ca"}}, "needs tls.secret"),
        ({"router": {"tokenAudience": "a", "tokenSecret": {"name": "a", "key": "a"}}}, "at most one"),
        ({"audit": {"size": "10G"}}, "size"),
        ({"audit": {"signingKeySecret": None}}, "set audit.signingKeySecret"),
        ({"tenants": None}, "in place of generatedKeys"),
        ({"service": {"type": "LoadBalancer"}}, "set tls.secret"),
        ({"tenants": [{"name": "a", "namespace": "a", "members": [{"subject": "a", "key": "a"}]}]}, "'key'"),
        ({"config": {"auth": {"auditors": [{"subject": "a", "keys": ["sgk_1"]}]}}}, "sha256"),
        ({**SANDBOX, "policies": [{"name": "protected-paths", "settings": {"readOnly": "a"}}]}, "must be a list"),
    ],
)
def test_a_mistake_is_named(template, values, said):
    done = template(values)
    assert done.returncode != 0
    assert said in done.stderr


def test_a_template_needs_the_crds(template):
    assert "install agent-sandbox" in template(SANDBOX, apis="v1").stderr


def test_protected_paths_are_mounted_so_that_none_can_be_moved_aside(template):
    mounts = sandbox_mounts(template(protecting("a/b/", "~/.ssh", "/tmp/x/../y", "/etc", "*.pem", "a/b/c")))
    writable = {"/workspace", "/workspace/a", "/home/sandbox", "/tmp", "/large_tool_results", "/conversation_history"}
    read_only = {"/workspace/.cognition", "/workspace/a/b", "/home/sandbox/.ssh", "/tmp/y"}
    assert mounts == dict.fromkeys(writable, False) | dict.fromkeys(read_only, True)
    assert list(mounts) == sorted(mounts, key=PurePosixPath)


def test_a_second_entry_of_the_module_adds_its_mounts(template):
    mounts = sandbox_mounts(template(protecting("a", name="more-paths", module="protected-paths")))
    assert mounts["/workspace/a"] and mounts["/workspace/.cognition"]


def test_a_monitored_policy_gets_no_mount(template):
    assert not any(sandbox_mounts(template(protecting("a", mode="monitor"))).values())


def test_an_unquoted_off_and_empty_settings_mean_what_they_say(template, load):
    values = yaml.safe_load("policies:\n- name: protected-paths\n  mode: off\n- name: secrets\n  settings:\n")
    done = template({**SANDBOX, **values})
    assert not any(sandbox_mounts(done).values())
    assert load(documents(done))["policies"] == [{"name": "protected-paths", "mode": "off"}, {"name": "secrets"}]


def test_a_volume_at_a_protected_path_is_read_only(template):
    own = {
        "volumes": [{"name": "skills", "configMap": {"name": "skills"}}],
        "volumeMounts": [{"name": "skills", "mountPath": "/workspace/.cognition"}],
    }
    assert sandbox_mounts(template(merge(SANDBOX, {"sandbox": own})))["/workspace/.cognition"]


def test_egress_is_closed_in_the_template_itself(template):
    def network(**sandbox):
        spec = only(documents(template(merge(SANDBOX, {"sandbox": sandbox}))), "SandboxTemplate")["spec"]
        assert spec["networkPolicyManagement"] == "Managed"
        return spec["networkPolicy"]

    mirror = {"to": [{"podSelector": {"matchLabels": {"app": "mirror"}}}]}
    assert network()["egress"] == []
    assert network()["ingress"][0]["from"][0]["podSelector"] == {"matchLabels": ROUTER_LABELS}
    assert network(allowEgress=[mirror])["egress"] == [mirror]
    assert "169.254.0.0/16" in network(denyEgress=False)["egress"][0]["to"][0]["ipBlock"]["except"]


def test_audit_records_are_deleted_only_when_asked(template, load):
    assert "retention" not in load(documents(template({})))["audit"]
    assert load(documents(template({"audit": {"deleteOldest": True}})))["audit"]["retention"] == {"bytes": 8 << 30}


def test_only_what_cannot_be_reloaded_restarts_the_replicas(template):
    def pod(values):
        return only(documents(template(values)), "StatefulSet")["spec"]["template"]

    reloaded = {**protecting("a"), "tenants": [{"name": "a", "namespace": "a"}], "config": {"auth": {"issuers": []}}}
    assert pod(reloaded) == pod({})
    assert pod({"config": {"policyLimits": {"policies": 4}}}) != pod({})


def test_every_option_gives_a_configuration_that_loads(template, load):
    values = {
        "router": {"tokenAudience": "router", "tlsSecret": "router-tls"},
        "tls": {"secret": "tls", "clientCaSecret": "callers"},
        "service": {"type": "LoadBalancer"},
        "serviceAccountTokens": {"issuer": "https://cluster.example"},
        "tenants": [{"name": "a", "namespace": "a", "limits": {"uploadBytes": 1 << 30}}],
    }
    manifest = documents(template(values))
    config = load(manifest)
    named = {path for section in ("router", "tls", "audit") for key, path in config[section].items() if "File" in key}
    sources = only(manifest, "StatefulSet")["spec"]["template"]["spec"]["volumes"][0]["projected"]["sources"]
    items = [item for source in sources for kind in source.values() for item in kind.get("items", [kind])]
    assert named == {f"/etc/sandgate/{item['path']}" for item in items if "path" in item}


def test_the_values_schema_knows_the_keys_of_the_configuration(sandgate):
    config = json.loads(sandgate("reference", "--schema").stdout)
    values = json.loads((CHART / "values.schema.json").read_text())
    tenant = set(values["definitions"]["tenant"]["properties"]) - {"generatedKeys", "sandbox"}
    assert tenant == set(config["$defs"]["Tenant"]["properties"])
    for section in ("member", "auth"):
        assert set(values["definitions"][section]["properties"]) == set(config["$defs"][section.title()]["properties"])
    policy = values["properties"]["policies"]["items"]
    assert set(policy["properties"]) == set(config["$defs"]["PolicyEntry"]["properties"])
    not_passed_on = {"tenants", "policies", "tls", "shutdown", "namespace", "cacheDir", "dev"}
    assert set(values["properties"]["config"]["properties"]) == set(config["properties"]) - not_passed_on


def examples():
    for guide in ("install", "cutover", "operating"):
        blocks = guides.blocks(f"{guide}.md", "yaml")
        yield from (pytest.param(block, id=f"{guide}-{number}") for number, block in enumerate(blocks))


@pytest.mark.parametrize("example", list(examples()))
def test_the_guides_values_give_a_configuration_that_loads(template, load, example):
    values = yaml.safe_load(example)
    for tenant in values.get("tenants", []):
        # These need a cluster, which test_cluster_guides.py has.
        tenant.pop("generatedKeys", None)
    load(documents(template(values)))
