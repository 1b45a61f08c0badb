"""The guides for curl, deepagents and Cognition, run as they are written."""

import os
import re

import pytest
import yaml

from support import guides, tools
from support.cognition import Cognition


def test_the_curl_guide_works(dev):
    gateway = dev()
    output = guides.run("sh", "-ec", guides.example("clients/curl.md", "sh"), env=guides.settings(gateway))
    expected = [
        "HELLO",
        "buy milk",
        '"name":"to do.txt"',
        '"exists":false',
        "command-filter",
        "protected-paths",
        '"demo"',
    ]
    assert re.search(".*".join(expected), output, re.DOTALL), output
    assert gateway.client().get("/v1/sessions/demo").status_code == 404


def test_the_deepagents_guide_works(dev):
    program = guides.example("clients/deepagents.md", "python")
    output = guides.run(tools.python("deepagents-newest"), "-c", program, env=guides.settings(dev()))
    assert output.startswith("hello\n")
    assert "command-filter" in output


def test_the_deepagents_backend_keeps_its_promises(serve):
    gateway = serve(tenant={"scope": {"headers": ["user"]}})
    guides.run_tests("deepagents-newest", "deepagents_flow.py", env=guides.settings(gateway))


@pytest.mark.parametrize("api", ["v1alpha1"])
def test_the_cognition_guide_works(lab):
    namespace = lab.new_namespace(workspace="/home/cognition")
    key, digest = lab.sandgate("key").stdout.split()[1::2]
    (tenant,) = yaml.safe_load(guides.example("clients/cognition.md", "yaml").replace("HASH", digest))["tenants"]
    gateway = lab.serve({"tenants": [{**tenant, "namespace": namespace}]}, router=lab.new_router("python-0.3"))
    cognition = Cognition(lab, namespace)

    path = f"{tools.program('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "SANDGATE_HOST": "127.0.0.1", "SANDGATE_TOKEN": key}
    guides.run("sh", "-ec", guides.example("clients/cognition.md", "sh"), env={**cognition.env, **env})

    assert cognition.run(gateway.url, "pwd", "echo x > /home/cognition/.cognition/a") == "0 /home/cognition\n126 \n"
    assert gateway.audit(session="cognition-1", scope={"user": "alice"})
