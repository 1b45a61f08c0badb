"""Spellings that the effects must see through, and the examples of docs/effects.md."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support import tools


def wrong_verdicts(sandgate, cases, *options):
    lines = "".join(json.dumps({"command": command}) + "\n" for _, command in cases)
    verdicts = map(json.loads, sandgate("check", "--jsonl", *options, input=lines).stdout.splitlines())
    return [case for case, verdict in zip(cases, verdicts, strict=True) if verdict["decision"] != case[0]]


def spellings(name, wrap):
    lines = Path(__file__).with_name(name).read_text().splitlines()[1:]
    return [(verdict, wrap(text.replace("⏎", "\n"))) for verdict, text in (line.split(" ", 1) for line in lines)]


@pytest.fixture(params=[str, lambda command: f"sh -c {shlex.quote(command)}"], ids=["bare", "wrapped"])
def wrap(request):
    return request.param


def test_spellings(sandgate, wrap):
    assert wrong_verdicts(sandgate, spellings("spellings.txt", wrap)) == []


def test_spellings_with_unreadable_paths(sandgate, wrap, tmp_path):
    settings = {"unreadable": [".env", "config/secrets/", "~/.aws"]}
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"policies": [{"name": "protected-paths", "settings": settings}]}))
    assert wrong_verdicts(sandgate, spellings("spellings-unreadable.txt", wrap), "--config", config) == []


def test_the_examples_get_the_verdicts_that_the_page_states(sandgate):
    rows = re.findall(r"^\| `(.+?)` \| (allow|deny) \|", (tools.ROOT / "docs/effects.md").read_text(), re.MULTILINE)
    assert len(rows) > 15
    assert wrong_verdicts(sandgate, [(verdict, command.replace("\\|", "|")) for command, verdict in rows]) == []
