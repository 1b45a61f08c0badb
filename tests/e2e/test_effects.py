"""Spellings that the effects must see through, and the examples of docs/effects.md."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support import tools


def wrong_verdicts(sandgate, cases):
    lines = "".join(json.dumps({"command": command}) + "\n" for _, command in cases)
    verdicts = map(json.loads, sandgate("check", "--jsonl", input=lines).stdout.splitlines())
    return [case for case, verdict in zip(cases, verdicts, strict=True) if verdict["decision"] != case[0]]


@pytest.mark.parametrize("wrap", [str, lambda command: f"sh -c {shlex.quote(command)}"], ids=["bare", "wrapped"])
def test_spellings(sandgate, wrap):
    lines = Path(__file__).with_name("spellings.txt").read_text().splitlines()[1:]
    cases = [(verdict, wrap(text.replace("⏎", "\n"))) for verdict, text in (line.split(" ", 1) for line in lines)]
    assert wrong_verdicts(sandgate, cases) == []


def test_the_examples_get_the_verdicts_that_the_page_states(sandgate):
    rows = re.findall(r"^\| `(.+?)` \| (allow|deny) \|", (tools.ROOT / "docs/effects.md").read_text(), re.MULTILINE)
    assert len(rows) > 15
    assert wrong_verdicts(sandgate, [(verdict, command.replace("\\|", "|")) for command, verdict in rows]) == []
