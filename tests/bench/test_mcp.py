"""What a command costs by MCP, and a long one behind a proxy."""

import json
import shlex
from functools import partial
from statistics import median

from racing import workload
from support import mcp
from test_features import against_the_first, costs, served


def by_mcp(command, headers, version):
    request = mcp.tool_call("execute_command", version, command=f"sh -c {shlex.quote(command)}")
    body = json.dumps(request["json"])
    fields = {**headers, **request["headers"], "Content-Type": "application/json", "Content-Length": len(body)}
    return workload.head("POST", "/mcp", fields) + body, 0, ""


def test_a_command_by_mcp_costs_at_most_half_as_much_again(field, rig, commands):
    credentials = field.credentials("mcp")
    sandgate, gateway = field.sandgate()
    ways = {"/execute": workload.execute}
    ways |= {f"MCP {version}": partial(by_mcp, version=version) for version in (mcp.NEWEST, mcp.OF_2025)}
    prepared = {name: rig.prepare([make(command, credentials) for command in commands]) for name, make in ways.items()}

    for requests in prepared.values():
        served(rig, sandgate, requests, seconds=0.1)
    # A tool's error is a 200 too, so the log must show that the commands were carried out.
    assert not gateway.audit(type="refused")
    assert not [record for record in gateway.wait_for_audit(type="outcome") if record.get("error")]

    cost = costs({name: partial(served, rig, sandgate, requests) for name, requests in prepared.items()})
    against_the_first("A command by", cost)
    for name, each in cost.items():
        assert median(ours / plain for ours, plain in zip(each, cost["/execute"], strict=True)) <= 1.5, name


def test_a_two_minute_command_passes_an_idle_timeout_of_one_minute_and_runs_once(gateway):
    command = "echo ran >> runs; sleep 120; cat runs"
    with mcp.nginx([gateway], "proxy_read_timeout 60s;") as url:
        response = gateway.session().post(f"{url}/mcp", **mcp.tool_call("execute_command", command=command))

    (answer,) = mcp.messages(response.text)
    assert answer["result"]["content"][0]["text"].endswith("]\nran\n[exit code 0]")
