"""Uses a sandbox through an unmodified k8s-agent-sandbox, and prints each step's result as JSON.

Runs in the SDK's own environment. The argument is JSON: `asynchronous`, `connection`, `template` and `namespace`.
"""

import asyncio
import inspect
import json
import sys

import k8s_agent_sandbox as sdk
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

ODD_NAMES = ["a b.txt", "naïve ✓.txt", "it's.txt", 'say "hi".txt', "100%.txt", "what?.txt", "#1.txt"]
EVERY_BYTE = bytes(range(256)) * 8192


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def attempt(call, *arguments, show=repr):
    try:
        return show(await settled(call(*arguments)))
    except sdk.SandboxRequestError as error:
        return {"status": error.status_code, "body": error.response is not None and error.response.text}


def command(result):
    return [result.exit_code, result.stdout, result.stderr]


def listing(entries):
    return sorted([entry.name, entry.type, entry.type == "file" and entry.size] for entry in entries)


async def use(commands, files):
    ordinary = {
        "run": await attempt(commands.run, "sh -c 'echo out; echo err >&2; exit 3'", show=command),
        "quotes": await attempt(commands.run, """printf '%s|' "a b" 'c"d' é""", show=command),
        "write": await attempt(files.write, "hello.txt", "héllo"),
        "read": await attempt(files.read, "hello.txt", show=bytes.decode),
        "cat": await attempt(commands.run, "cat hello.txt", show=command),
        "write large": await attempt(files.write, "large.bin", EVERY_BYTE),
        "read large": await attempt(files.read, "large.bin", show=EVERY_BYTE.__eq__),
        "exists": [await attempt(files.exists, name, show=bool) for name in ("hello.txt", "missing")],
        "list": await attempt(files.list, "./", show=listing),
        "read missing": await attempt(files.read, "missing"),
    }
    for name in ODD_NAMES:
        ordinary[name] = [await attempt(files.write, name, name), await attempt(files.read, name)]
    ordinary["list odd"] = await attempt(files.list, "./", show=listing)
    forbidden = {
        "run": await attempt(commands.run, "touch .cognition/a", show=command),
        "write": await attempt(files.write, ".cognition", "x"),
    }
    return {"ordinary": ordinary, "forbidden": forbidden}


async def main(asynchronous, connection, template, namespace):
    kind = sdk.AsyncSandboxClient if asynchronous else sdk.SandboxClient
    client = kind(connection_config=SandboxDirectConnectionConfig(**connection))
    sandbox = await settled(client.create_sandbox(template, namespace=namespace, labels={"cognition.io/user": "alice"}))
    try:
        return await use(sandbox.commands, sandbox.files)
    finally:
        await settled(sandbox.terminate())
        if asynchronous:
            await client.close()


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(**json.loads(sys.argv[1])))))
