"""Modules that misbehave, uploads that are no policy, and what tenants cannot do to each other."""

import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from support.policies import python_example
from support.tenant_policies import install_crd, padded, push, pushed, rule, two_tenants, unruly

MODULE_BYTES = 1 << 20


@pytest.fixture(scope="module")
def module(binary):
    return unruly(binary)


@pytest.fixture(scope="module")
def gateway(module_lab):
    install_crd(module_lab.cluster)
    limits = {"moduleBytes": MODULE_BYTES, "tenantBytes": 100 << 20}
    return module_lab.serve({**two_tenants(module_lab), "policyLimits": limits})


@pytest.fixture(scope="module")
def session(gateway):
    session = gateway.session()
    session.run("true")
    return session


@pytest.fixture(autouse=True)
def guard(gateway, module, session):
    yield pushed(gateway, "guard", module=module, settings={"deny": "this"})
    for admin in (gateway.client("admin"), gateway.client("beta-admin")):
        for policy in admin.get("/v1/policies").json()["policies"]:
            admin.delete(f"/v1/policies/{policy['name']}").raise_for_status()


@pytest.mark.parametrize(
    ("order", "denied_by", "cause"),
    [
        ("loop", "time-limit", "100 ms of CPU time"),
        ("sleep", "forbidden-call", "tried to sleep"),
        ("recurse", "stack-limit", "recursed"),
        ("grow 64", "memory-limit", "67108864 bytes"),
        ("trap", "crash", "unreachable"),
        ("print 65537", "output-limit", "65536 bytes"),
        ("say 1100000", "answer-limit", "1048576 bytes"),
        ("files", "crash", "asking for files"),
        ("network", "forbidden-call", "use the network"),
        ("environment", "crash", "asking for the environment"),
        ("random 65537", "forbidden-call", "random bytes"),
        ("handles 1025", "crash", "handle"),
    ],
)
def test_a_module_that_misbehaves_denies_that_request_alone(module_lab, session, order, denied_by, cause):
    answer = session.run(f": {order}")
    assert (answer["exit_code"], answer["denial"]["policy"], answer["denial"]["rule"]) == (126, "guard", denied_by)
    assert cause in answer["stderr"]
    assert not any(order in command for command in module_lab.router.commands)
    assert rule(session.execute(": behave")) is None


def test_a_module_within_the_limits_is_left_alone(session):
    for order in ["work 3000000", "grow 60", "print 65536", "random 65536", "handles 1000", "flush"]:
        assert rule(session.execute(f": {order}")) is None


def test_a_message_is_one_line_of_bounded_length(session):
    assert session.run(": say 2048")["denial"]["message"] == "x" * 2048
    assert session.run(": say 1000000")["denial"]["message"] == "x" * 2047 + "…"
    assert session.run(": escape")["denial"]["message"] == "one two [2J"


def test_clocks_and_randomness_are_the_same_in_every_call(session):
    assert len({session.run(": dice")["denial"]["message"] for _ in range(3)}) == 1


def test_a_tenants_policies_share_one_budget_of_memory(gateway, module, session):
    pushed(gateway, "second", module=module)
    assert rule(session.execute(": grow 45")) is None
    assert "together" in session.run(": grow 10")["stderr"]
    pushed(gateway, "guard", "beta-admin", module=module)
    assert rule(gateway.session(subject="beta-agent").execute(": grow 60")) is None


def test_monitor_mode_only_records_a_failure(gateway, session):
    pushed(gateway, "guard", mode="monitor")
    answer = session.execute(": trap")
    assert rule(answer) is None
    [record] = gateway.wait_for_audit(type="decision", request=answer.headers["X-Request-ID"])
    assert {"policy": "guard", "mode": "monitor", "verdict": "failed"}.items() <= record["verdicts"][-1].items()


@pytest.mark.parametrize(
    ("fields", "status", "advice"),
    [
        ({"module": b"#!/bin/sh\n"}, 400, "not WebAssembly"),
        ({"module": b""}, 400, "not WebAssembly"),
        ({"module": b"\0asm\1\0\0\0"}, 400, "not a component"),
        ({"module": b"\0asm\r\0\1\0"}, 400, "does not implement the world"),
        ({"module": b"\0asm\r\0\1\0\1\x7f"}, 400, "does not compile"),
        ({"module": bytes(MODULE_BYTES + 1)}, 413, "larger than 1048576 bytes"),
        ({"module": "comand-filter"}, 400, "command-filter"),
        ({"module": "sha256:" + "0" * 64}, 400, "upload it"),
        ({"settings": {"deny": 3}}, 400, "settings/deny"),
        ({"settings": {"denny": "x"}}, 400, "[deny, example, examples, labels, start]"),
        ({"settings": "[1]"}, 400, "object"),
        ({"settings": {"deny": "x" * (128 << 10)}}, 400, "larger than 131072 bytes"),
        ({"settings": {"start": "dice"}}, 400, "refuses its settings"),
        ({"settings": {"start": "loop"}}, 400, "1000 ms of CPU time"),
        ({"settings": {"examples": 1, "deny": "behave"}}, 400, "must pass, but is denied"),
        ({"mode": "audit"}, 400, "enforce, monitor or off"),
        ({"setings": "{}"}, 400, "setings is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_says_what_to_fix_and_changes_nothing(gateway, session, fields, status, advice):
    answer = push(gateway, "guard", **fields)
    assert answer.status_code == status, answer.text
    assert advice in answer.json()["detail"]
    assert gateway.client("admin").get("/v1/policies/guard").json()["revision"] == 1
    assert rule(session.execute(": this")) == "said"


def test_the_largest_module_and_settings_are_taken(gateway, module):
    largest = padded(module, bytes(MODULE_BYTES - len(module) - 8))
    pushed(gateway, "guard", module=largest, settings={"deny": "x" * ((128 << 10) - len('{"deny":""}'))})


@pytest.mark.parametrize(
    ("limit", "advice"),
    [({"compileSeconds": 4}, "4 s of CPU"), ({"compileBytes": 100 << 20}, "104857600 bytes of memory")],
    ids=["time", "memory"],
)
def test_compiling_has_limits(lab, binary, module, limit, advice):
    lab.sandgate("check", "true")  # The built-ins must be in the cache, and the two modules must not.
    gateway = lab.serve({"policyLimits": limit})
    pushed(gateway, "guard", module=padded(module, os.urandom(8)))
    answer = push(gateway, "guard", module=padded(python_example(binary).read_bytes(), os.urandom(8)))
    assert (answer.status_code, advice in answer.json()["detail"]) == (400, True), answer.text


def test_checking_settings_against_a_schema_is_limited_in_time(gateway, module):
    [schema] = re.findall(rb'{\s+"additionalProperties.*?\n    }', module, re.DOTALL)
    backtracking = rb'{"additionalProperties": {"items": {"not": {"pattern": "^(a*)*\\1b"}}}}'
    slow = module.replace(schema, backtracking.ljust(len(schema)))
    pushed(gateway, "guard", module=slow, settings={"texts": ["a" * 16]})
    assert "5 s of CPU time" in push(gateway, "guard", settings={"texts": ["a" * 16] * 5000}).json()["detail"]


def test_a_tenant_that_fills_its_queue_waits_alone(lab, module):
    gateway = lab.serve({**two_tenants(lab), "policyLimits": {"callMilliseconds": 600_000}})
    pushed(gateway, "guard", module=module)
    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(gateway.session().execute, ": loop") for _ in range(2)]
        try:
            assert rule(gateway.session(subject="beta-agent").execute("true")) is None
            refused = next(as_completed(loops)).result()
            assert (refused.status_code, "slow policy calls" in refused.text) == (429, True)
        finally:
            gateway.kill()


def test_a_monitored_policy_that_fills_its_queue_denies_nothing(lab, module):
    gateway = lab.serve({"policyLimits": {"callMilliseconds": 600_000}})
    pushed(gateway, "guard", module=module, mode="monitor")
    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(gateway.session().execute, ": loop") for _ in range(2)]
        try:
            assert rule(next(as_completed(loops)).result()) is None
        finally:
            gateway.kill()


@pytest.mark.parametrize(("count", "status"), [(1000, 200), (1001, 400)])
def test_examples_are_limited_in_number(gateway, count, status):
    assert push(gateway, "guard", settings={"examples": count}).status_code == status


def test_only_admins_use_the_api(gateway):
    for subject in ("agent", "auditor", "platform-auditor"):
        client = gateway.client(subject)
        answers = [client.get("/v1/policies"), client.delete("/v1/policies/guard")]
        answers += [client.post("/v1/policies/guard/rollback"), push(gateway, "guard", subject, mode="off")]
        assert {answer.status_code for answer in answers} == {403}


def test_a_module_never_sees_another_tenants_requests(gateway, module, session):
    beta = gateway.session(subject="beta-agent")
    assert rule(beta.execute(": this")) is None
    pushed(gateway, "guard", "beta-admin", module=module, settings={"deny": "this"})
    session.run(": ours")
    beta.run(": theirs")
    told = {name: client.run(": tell")["denial"]["message"] for name, client in [("acme", session), ("beta", beta)]}
    assert {seen.split()[0] for seen in told["acme"].split(", ")} == {"acme"}
    assert {seen.split()[0] for seen in told["beta"].split(", ")} == {"beta"}


def test_a_tenant_cannot_reach_anothers_policy_or_module(gateway, module):
    private = padded(module, b"private")
    pushed(gateway, "guard", module=private)
    beta = gateway.client("beta-admin")
    assert beta.get("/v1/policies").json()["policies"] == []
    assert beta.delete("/v1/policies/guard").status_code == 404
    assert push(gateway, "x", "beta-admin", module="sha256:" + hashlib.sha256(private).hexdigest()).status_code == 400


def test_a_tenant_cannot_loosen_the_platforms_chain(gateway, module, session):
    pushed(gateway, "command-filter", mode="off", order=-1)
    pushed(gateway, "protected-paths", module=module, order=-1)
    assert session.run("sudo true")["denial"]["policy"] == "command-filter"
    assert session.run("touch .cognition/a")["denial"]["policy"] == "protected-paths"


@pytest.mark.parametrize(
    "key", ["cognition.io/session", "cognition.io/org", "sandgate.dev/session", "agents.x-k8s.io/claim-uid", "a b"]
)
def test_a_tenant_cannot_forge_labels(gateway, key):
    pushed(gateway, "guard", settings={"labels": {key: "forged"}})
    assert rule(gateway.session().execute("true")) == "bad-label"


def test_a_tenants_own_labels_reach_the_claim(module_lab, gateway):
    pushed(gateway, "guard", settings={"labels": {"acme.example/team": "red"}})
    gateway.session("labelled").run("true")
    [claim] = module_lab.cluster.list("SandboxClaim", module_lab.namespace, "acme.example/team=red")
    assert claim["metadata"]["labels"]["cognition.io/session"] == "labelled"
