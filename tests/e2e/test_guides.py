"""The guides for curl, deepagents and Cognition, run as they are written."""

import base64
import json
import os
import re

import pytest
import yaml

from support import guides, tools

# The parts of Cognition's Deployment that the patch must keep.
COGNITION = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: cognition}
spec:
  replicas: 0
  selector: {matchLabels: {app: cognition}}
  template:
    metadata: {labels: {app: cognition}}
    spec:
      containers:
        - name: cognition
          image: cognition
          env: [{name: HOME, value: /home/cognition}]
          volumeMounts: [{name: workspace, mountPath: /home/cognition}]
      volumes: [{name: workspace, emptyDir: {}}]
"""

# Cognition's calls to the SDK.
AGENT_SERVER = """
import os, shlex
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

client = SandboxClient(connection_config=SandboxDirectConnectionConfig(api_url=os.environ["SANDGATE_SERVER"]))
labels = {"cognition.io/user": "alice", "cognition.io/session": "cognition-1"}
sandbox = client.create_sandbox(template="cognition-sandbox", namespace=os.environ["NAMESPACE"], labels=labels)
for command in ("pwd", "echo x > /home/cognition/.cognition/a"):
    result = sandbox.commands.run(f"sh -c {shlex.quote(command)}", timeout=300)
    print(result.exit_code, result.stdout.strip())
"""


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
def test_the_cognition_guide_works(lab, cluster):
    namespace = lab.new_namespace(workspace="/home/cognition")
    key, digest = lab.sandgate("key").stdout.split()[1::2]
    (tenant,) = yaml.safe_load(guides.example("clients/cognition.md", "yaml").replace("HASH", digest))["tenants"]
    gateway = lab.serve({"tenants": [{**tenant, "namespace": namespace}]}, router=lab.new_router("python-0.3"))
    cluster.kubectl("-n", namespace, "create", "-f", "-", input=COGNITION)

    env = {
        "NAMESPACE": namespace,
        "KUBECONFIG": lab.cluster.kubeconfig,
        "SANDGATE_SERVER": gateway.url,
        "HOME": lab.dir,
    }
    path = f"{tools.program('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    steps = guides.example("clients/cognition.md", "sh")
    guides.run("sh", "-ec", steps, env={**env, "PATH": path, "SANDGATE_HOST": "127.0.0.1", "SANDGATE_TOKEN": key})

    deployment = json.loads(cluster.kubectl("-n", namespace, "get", "deployment", "cognition", "-o", "json"))
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert volumes[mounts[variables["HOME"]]] == {"name": "workspace", "emptyDir": {}}

    # What a kubelet would put at $NETRC.
    folder, name = os.path.split(variables["NETRC"])
    secret = cluster.get("Secret", namespace, volumes[mounts[folder]]["secret"]["secretName"])
    netrc = lab.dir / "mounted"
    netrc.write_bytes(base64.b64decode(secret["data"][name]))
    output = guides.run(tools.python("sdk-0.3.10"), "-c", AGENT_SERVER, env={**env, "NETRC": netrc})
    assert output == "0 /home/cognition\n126 \n"
    assert gateway.audit(session="cognition-1", scope={"user": "alice"})
