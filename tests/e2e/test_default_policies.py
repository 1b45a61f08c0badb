"""The default policies on labelled commands, and on what real agents and clients send. No command here is run."""

import json
import shlex
from pathlib import Path

import pytest

from support.policies import verdicts

CASES = Path(__file__).with_name("commands")


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("file", ["cases.jsonl", "variations.jsonl", "everyday.jsonl"])
@pytest.mark.parametrize("wrap", [str, lambda command: f"sh -c {shlex.quote(command)}"], ids=["bare", "wrapped"])
def test_every_labelled_command_gets_its_verdict(lab, file, wrap):
    cases = read(CASES / file)
    found = verdicts(lab, [wrap(case["command"]) for case in cases])
    wrong = [
        (case, verdict) for case, verdict in zip(cases, found, strict=True) if verdict["decision"] != case["expect"]
    ]
    print(f"{len(cases) - len(wrong)} of {len(cases)} are right")
    assert wrong == []
    # A refusal to analyse is no catch, and some clients cut a message at 200 characters.
    denials = [verdict for verdict in found if verdict["decision"] == "deny"]
    assert [verdict for verdict in denials if verdict["policy"] == "sandgate" or len(verdict["message"]) > 200] == []


def test_at_most_one_in_a_thousand_of_real_agents_commands_is_denied(lab, data):
    commands = [line["command"] for line in read(data / "agent-commands.jsonl")]
    found = verdicts(lab, commands)
    denied = [
        (command, verdict) for command, verdict in zip(commands, found, strict=True) if verdict["decision"] == "deny"
    ]
    print(f"{len(denied)} of {len(commands)} are denied", *denied, sep="\n")
    assert len(denied) <= len(commands) / 1000


def test_recorded_deepagents_operations_are_denied_just_when_they_change_the_protected_folder(lab, data):
    requests = [each for each in read(data / "client-requests.jsonl") if each["client"].startswith("deepagents")]
    commands = [json.loads(request["body"])["command"] for request in requests]
    found = zip(requests, verdicts(lab, commands), strict=True)
    denied = [(request["version"], request["operation"]) for request, verdict in found if verdict["decision"] == "deny"]
    # A write has two steps, and both are denied. Of a large edit and a delete, only the last step is.
    changes = ["write", "write", "edit", "edit_large", "upload"]
    assert denied == [("0.5.2", name) for name in changes] + [("0.7.32", name) for name in [*changes, "delete"]]
