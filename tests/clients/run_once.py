"""Runs commands through an unmodified k8s-agent-sandbox, in the SDK's own environment.

run_once.py URL TEMPLATE NAMESPACE prints its Sandbox's name. It then answers each line of JSON on stdin, which holds
a command and a timeout, with a line that holds the result or the SDK's error.
"""

import json
import sys

from k8s_agent_sandbox import SandboxClient, SandboxRequestError
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

url, template, namespace = sys.argv[1:]
client = SandboxClient(connection_config=SandboxDirectConnectionConfig(api_url=url))
sandbox = client.create_sandbox(template, namespace=namespace)
print(json.dumps(sandbox.sandbox_id), flush=True)
for request in map(json.loads, sys.stdin):
    try:
        result = sandbox.commands.run(request["command"], timeout=request["timeout"]).model_dump()
    except SandboxRequestError as error:
        result = {"error": str(error)}
    print(json.dumps(result), flush=True)
sandbox.terminate()
