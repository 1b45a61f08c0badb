"""`sandgate check`."""

import json
import re
import shlex

import pytest
import yaml

from support.policies import verdicts
from support.tools import ROOT

GUIDE = (ROOT / "docs/policies.md").read_text()


def test_the_guide_shows_the_real_output(sandgate):
    command, output = re.search(r"```console\n\$ sandgate (.*?)\n(.*?)```", GUIDE, re.DOTALL).groups()
    checked = sandgate(*shlex.split(command))
    assert (checked.returncode, checked.stdout) == (1, output)


@pytest.mark.parametrize("config", re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL), ids=lambda text: text.split()[3])
def test_the_guide_s_configurations_load(lab, config):
    (lab.dir / "config.yaml").write_text(config)
    checked = lab.sandgate("check", "--config", "config.yaml", "--scope", "user=a", "--scope", "org=lab-1", "ls")
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_an_allowed_command_is_shown_and_not_run(lab):
    checked = lab.sandgate("check", f"touch {lab.dir}/made")
    assert (checked.returncode, checked.stdout.splitlines()[0]) == (0, "allow")
    assert re.search(rf"write +{lab.dir}/made", checked.stdout)
    assert not (lab.dir / "made").exists()


def test_a_command_that_does_not_parse_is_denied(lab):
    assert lab.sandgate("check", "echo 'a").returncode == 1
    (verdict,) = verdicts(lab, ["echo 'a"])
    assert (verdict["decision"], verdict["policy"], verdict["rule"]) == ("deny", "sandgate", "unparsable")


def test_a_command_cannot_write_to_the_terminal(sandgate):
    shown = sandgate("check", "touch '.cognition/\x1b[2J\u202e\r\nallow'").stdout
    assert not re.search("[\x1b\u202e\r]|^allow", shown, re.MULTILINE)


def test_a_monitored_denial_is_shown_and_allows(lab):
    (lab.dir / "config.yaml").write_text("policies: [{name: command-filter, mode: monitor}]")
    checked = lab.sandgate("check", "--config", "config.yaml", "sudo ls")
    assert checked.returncode == 0
    assert re.search(r"command-filter +deny \(monitor\) +sudo", checked.stdout)


def test_the_tenant_gives_the_workspace(lab):
    tenants = [{"name": name, "namespace": name, "workspace": f"/srv/{name}"} for name in ("a", "b")]
    (lab.dir / "config.yaml").write_text(yaml.safe_dump({"tenants": tenants}))
    options = "check", "rm -rf /srv/b", "--config", "config.yaml"
    assert lab.sandgate(*options).returncode == 0
    assert lab.sandgate(*options, "--tenant", "b").returncode == 1
    unknown = lab.sandgate(*options, "--tenant", "c")
    assert (unknown.returncode, "a, b" in unknown.stderr) == (2, True)


def test_lines_may_bring_their_own_scope_and_be_saved_anywhere(sandgate):
    lines = '\ufeff{"command": "curl a", "id": 1}\r\n\r\n{"command": "curl a", "scope": {"org": "research"}}'
    checked = sandgate("check", "--jsonl", "--config", ROOT / "examples/policies/curl-for-research.yaml", input=lines)
    denied, allowed = map(json.loads, checked.stdout.splitlines())
    assert (checked.returncode, denied["policy"], denied["rule"]) == (0, "command-filter", "curl")
    assert allowed == {"decision": "allow", "policy": None, "rule": None, "message": None}


def test_lines_can_carry_the_effects(lab):
    (verdict,) = verdicts(lab, ['pip3 install -r "$f" > log'], "--effects")
    (run,) = verdict["effects"]["runs"]
    assert (run["program"], run["options"][0]["value"]) == ("pip", {"text": "", "certainty": "one-word"})
    assert ("/workspace/log", "write") in [(file["path"], file["access"]) for file in verdict["effects"]["files"]]


@pytest.mark.parametrize(
    ("arguments", "lines", "cause"),
    [
        (["--jsonl"], '{"command": "ls"}\n{"cmd": "ls"}\n', "line 2"),
        (["--jsonl"], '\n{"command": "ls",}\n', "trailing comma at column"),
        (["--scope", "org", "ls"], "", "KEY=VALUE"),
        ([], "", "COMMAND"),
        (["git", "push", "--force"], "", "sandgate check 'git push --force'"),
        (["ls", "-la"], "", "sandgate check 'ls -la'"),
    ],
)
def test_bad_input_is_an_error(sandgate, arguments, lines, cause):
    refused = sandgate("check", *arguments, input=lines)
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
