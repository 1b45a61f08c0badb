"""`POST /v1/check` and `sandgate check --server`: a verdict that changes nothing."""

import json

import pytest

from support import guides
from support.tenant_policies import install_crd, pushed

RULES = [{"name": "once", "program": "tee", "limit": 1}, {"name": "deploy", "program": "terraform", "action": "ask"}]


@pytest.fixture(scope="module")
def gateway(module_lab):
    install_crd(module_lab.cluster)
    policies = [{"name": "command-filter", "settings": {"rules": RULES}}]
    gateway = module_lab.serve({"policies": policies}, {"scope": {"headers": ["user"]}})
    pushed(gateway, "own", module="command-filter", settings=json.dumps({"rules": [{"name": "no", "program": "nmap"}]}))
    return gateway


def check(client, command):
    return client.post("/v1/check", json={"command": command}).raise_for_status().json()


def test_a_check_claims_nothing_asks_nobody_and_is_recorded_as_advice(gateway, module_lab):
    session = gateway.session()
    claims = len(module_lab.cluster.claims(module_lab.namespace))

    verdicts = [check(session, command) for command in ("sh build.sh", "tee a", "terraform apply", "nmap host")]

    assert [verdict["decision"] for verdict in verdicts] == ["allow", "allow", "ask", "deny"]
    assert verdicts[-1]["policy"] == "own"
    assert len(module_lab.cluster.claims(module_lab.namespace)) == claims
    assert not gateway.audit(type="approval", session=session.session_id)
    assert [record.get("advice") for record in gateway.audit(session=session.session_id)] == [True] * 4


def test_a_check_uses_the_sessions_marks_and_scripts_and_changes_neither(gateway):
    session = gateway.session()
    session.upload("push.sh", b"git push --force\n")

    assert check(session, "sh push.sh")["decision"] == "deny"
    assert [check(session, "tee a")["decision"] for _ in range(2)] == ["allow", "allow"]
    assert not session.exists("a").json()["exists"]
    assert session.run("tee a")["exit_code"] == 0
    assert check(session, "tee a")["rule"] == "once"


def test_the_command_line_asks_a_gateway_only_when_it_is_told_to(gateway, sandgate):
    def run(*arguments, **options):
        return sandgate("check", *arguments, env=guides.settings(gateway), **options)

    server = ["--server", gateway.url]
    assert [run(*server, command).returncode for command in ("ls", "nmap host", "terraform apply")] == [0, 1, 3]
    assert run(*server, "nmap host").stdout.startswith("deny by own, rule no\n")
    assert run("nmap host").returncode == 0

    line = json.dumps({"command": "cat a | wc", "cwd": "src", "scope": {"user": "alice"}})
    remote, offline = (run(*where, "--jsonl", "--effects", input=line) for where in ([*server, "--session=c"], []))
    assert json.loads(remote.stdout) == json.loads(offline.stdout)
    assert gateway.audit(session="c", scope={"user": "alice"}, advice=True)
