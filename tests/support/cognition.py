"""A stand-in for Cognition: its Deployment, and its calls to the real SDK."""

import base64
import os

from support import guides, tools
from support.lab import Lab

# The parts of Cognition's Deployment that the patch must keep.
DEPLOYMENT = """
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
import os, shlex, sys
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

client = SandboxClient(connection_config=SandboxDirectConnectionConfig(api_url=os.environ["SANDGATE_SERVER"]))
labels = {"cognition.io/user": "alice", "cognition.io/session": "cognition-1"}
sandbox = client.create_sandbox(template="cognition-sandbox", namespace=os.environ["NAMESPACE"], labels=labels)
for command in sys.argv[1:]:
    result = sandbox.commands.run(f"sh -c {shlex.quote(command)}", timeout=300)
    print(result.exit_code, result.stdout.strip())
"""


class Cognition:
    def __init__(self, lab: Lab, namespace: str) -> None:
        self._lab = lab
        self._namespace = namespace
        self.env = {"NAMESPACE": namespace, "KUBECONFIG": lab.cluster.kubeconfig, "HOME": lab.dir}
        lab.cluster.kubectl("-n", namespace, "create", "-f", "-", input=DEPLOYMENT)

    def run(self, router_url: str, *commands: str) -> str:
        """Each command's exit code and output, in a new sandbox, with what a kubelet would put at `$NETRC`."""
        cluster = self._lab.cluster
        deployment = cluster.get("Deployment", self._namespace, "cognition")
        assert deployment
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        assert volumes[mounts[variables["HOME"]]] == {"name": "workspace", "emptyDir": {}}

        folder, name = os.path.split(variables["NETRC"])
        secret = cluster.get("Secret", self._namespace, volumes[mounts[folder]]["secret"]["secretName"])
        assert secret
        netrc = self._lab.dir / "mounted"
        netrc.write_bytes(base64.b64decode(secret["data"][name]))
        env = {**self.env, "SANDGATE_SERVER": router_url, "NETRC": netrc}
        return guides.run(tools.python("sdk-0.3.10"), "-c", AGENT_SERVER, *commands, env=env)
