"""Uses a sandbox through an unmodified k8s-agent-sandbox in its router-tunnel mode, and prints the results as JSON.

Runs in the SDK's own environment. The argument is JSON: `connection`, `pool` and `namespace`.
"""

import json
import signal
import sys
from typing import Any

import k8s_agent_sandbox as sdk
from k8s_agent_sandbox.models import SandboxdRouterTunnelConnectionConfig


def use(commands: Any, files: Any) -> dict[str, Any]:
    def run(command: str, **options: Any) -> list[Any]:
        result = commands.run(command, **options)
        return [result.exit_code, result.stdout]

    results: dict[str, Any] = {"run": run("echo $PWD $A; exit 3", env={"A": "b"})}
    with commands.start("echo ready; exec sleep 900") as process:
        events = process.events()
        results["first"] = next(events).data.decode()
        process.signal(signal.SIGTERM)
        results["signalled"] = list(events)[-1].exit_code

    files.write("notes/a.txt", "héllo")
    files.move("notes/a.txt", "notes/b.txt")
    results["read"] = files.read("notes/b.txt").decode()
    results["listed"] = [entry.name for entry in files.list("notes")]
    files.delete("notes", recursive=True)
    results["deleted"] = not files.exists("notes")

    results["timed out"] = run("echo run >> runs; sleep 900", command_timeout=5)
    results["denied"] = run("echo run >> runs; git push --force", command_timeout=5)
    results["runs"] = files.read("runs").decode()
    try:
        files.move("runs", ".cognition/runs")
    except sdk.SandboxRequestError as error:
        results["denied move"] = error.status_code
    return results


def main(connection: dict[str, Any], pool: str, namespace: str) -> dict[str, Any]:
    client = sdk.SandboxClient(connection_config=SandboxdRouterTunnelConnectionConfig(**connection))
    sandbox = client.create_sandbox(pool, namespace=namespace)
    try:
        return use(sandbox.commands, sandbox.files)
    finally:
        sandbox.terminate()


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
