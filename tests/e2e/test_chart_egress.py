"""What the chart makes of its egress values. tests/node installs the result."""

import json

import pytest
import yaml

from support import guides
from support.gateway import merge
from support.release import SANDBOX, documents, only, render

OWN_KEYS = {"egress": {"keysSecret": "own-keys", "authorityCertificate": "THE AUTHORITY"}}


def test_nothing_of_the_proxy_is_made_by_default(tmp_path):
    manifest = documents(render(tmp_path, SANDBOX))
    assert "sandgate-egress" not in json.dumps(manifest)
    assert "egress" not in yaml.safe_load(only(manifest, "Secret", "-config")["stringData"]["config.yaml"])


def test_only_the_proxy_has_the_credentials_and_only_the_gateway_has_the_routers_token(tmp_path, sandgate):
    values = merge(yaml.safe_load(guides.example("egress.md#On a cluster", "yaml")), OWN_KEYS)
    router = {"router": {"tokenSecret": {"name": "router", "key": "token"}}}
    manifest = documents(render(tmp_path, values | SANDBOX | router))
    gateway = json.dumps(only(manifest, "StatefulSet", "sandgate"))
    proxy = json.dumps(only(manifest, "StatefulSet", "-egress"))
    for file in ("credentials/github/token", "egress-authority.key"):
        assert file in proxy
        assert file not in gateway
    assert "router-token" in gateway
    assert "router-token" not in proxy

    template = only(manifest, "SandboxTemplate")["spec"]
    (rule,) = template["networkPolicy"]["egress"]
    assert rule["ports"] == [{"protocol": "TCP", "port": 3128}]
    assert "THE AUTHORITY" in json.dumps(template["podTemplate"])

    config = only(manifest, "Secret", "-config")["stringData"]["config.yaml"]
    (tmp_path / "config.yaml").write_text(config.replace("cacheDir:", "# cacheDir:"))
    checked = sandgate("check", "--config", tmp_path / "config.yaml", "true")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize(
    ("egress", "said"),
    [
        ({"enabled": True}, "set egress.keysSecret"),
        ({"enabled": True, "keysSecret": "own-keys"}, "needs egress.authorityCertificate"),
        ({"credentials": [{"tenant": "default", "host": "a.test", "secret": {"name": "a", "key": "a"}}]}, "enabled"),
        ({"privateAddresses": ["10.0.0.1"]}, "privateAddresses"),
    ],
)
def test_a_mistake_is_named(tmp_path, egress, said):
    done = render(tmp_path, {"egress": egress, **SANDBOX})
    assert done.returncode != 0
    assert said in done.stderr
