"""The keys of `cases.yaml`, tried on the built-ins."""

import contextlib
import os
import shutil
import subprocess

import pytest

from support.policies import run_cases
from support.tenant_policies import padded
from support.tools import ROOT

PASSING = {
    "protected-paths": (
        {"readOnly": ["vendor"]},
        [
            {"delete": "vendor/a", "expect": "deny"},
            {"delete": {"path": "src", "recursive": False}, "expect": "allow"},
            {"move": {"source": "vendor/a", "destination": "b"}, "expect": "deny"},
            {"copy": {"source": "vendor/a", "destination": "b"}, "expect": "allow"},
            {"makeFolder": "vendor/a", "expect": "deny"},
            {"extract": {"path": "vendor", "members": [{"name": "a"}]}, "expect": "deny"},
            {"input": "hello", "expect": "allow"},
            {"signal": "SIGTERM", "expect": "allow", "time": "2027-01-05T09:00:00Z"},
        ],
    ),
    "egress": (
        {"allow": ["a.example", {"host": "b.example", "methods": ["GET"]}, {"host": "c.example", "action": "ask"}]},
        [
            {"egress": "a.example", "expect": "allow", "grant": True, "inspect": False},
            {"egress": "b.example", "expect": "allow", "inspect": True},
            {"egress": {"host": "b.example", "method": "PUT", "path": "/"}, "expect": "deny"},
            {"egress": "c.example", "expect": "ask", "tenantMayApprove": False},
            {"command": "ls", "marks": {"a": "1"}, "expect": "allow", "setsMarks": {"a": "1"}},
        ],
    ),
}


@pytest.mark.parametrize("module", PASSING)
def test_every_kind_of_request_can_be_a_case(lab, module):
    settings, cases = PASSING[module]
    tested = run_cases(lab, module, settings, cases)
    assert f"{len(cases)} passed, 0 failed" in tested.stdout, tested.stdout + tested.stderr


def test_each_wrong_expectation_fails(lab):
    cases = [
        {"egress": "a.example", "expect": "ask"},
        {"egress": "a.example", "expect": "allow", "grant": False},
        {"egress": "a.example", "expect": "allow", "inspect": True},
        {"egress": "a.example", "expect": "allow", "setsMarks": {"a": "1"}},
        {"egress": "c.example", "expect": "deny"},
        {"egress": "c.example", "expect": "ask", "tenantMayApprove": True},
    ]
    assert "0 passed, 6 failed" in run_cases(lab, "egress", PASSING["egress"][0], cases).stdout


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"egress": {"host": "a", "prot": 80}}, "no field `prot`"),
        ({"move": "a"}, "destination"),
        ({"delete": "a", "cwd": "/"}, "belong to a `command`"),
        ({"command": "ls", "grant": True}, "need `egress`"),
        ({"command": "ls", "time": "noon"}, "year"),
    ],
)
def test_a_mistake_in_a_case_is_named(lab, case, cause):
    refused = run_cases(lab, "secrets", {}, [{**case, "expect": "allow"}])
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr


def test_a_module_s_own_name_gives_it_no_rights(lab):
    module = shutil.copy(ROOT / "gateway/builtin/scope-labels.wasm", lab.dir)
    tested = run_cases(lab, module, {}, [{"open": "s1", "scope": {"user": "a"}, "expect": "allow"}])
    assert (tested.returncode, "reserved prefix" in tested.stdout) == (1, True), tested.stdout
    assert lab.sandgate("policy", "test", "--module", module, "--platform").returncode == 0


def test_compiling_shows_progress_only_on_a_terminal(lab):
    module = lab.dir / "new.wasm"
    module.write_bytes(padded((ROOT / "gateway/builtin/secrets.wasm").read_bytes(), os.urandom(8)))
    (lab.dir / "cases.yaml").write_text("[{command: ls, expect: allow}]")
    screen, terminal = os.openpty()
    command = [lab.binary, "policy", "test", "--module", module]
    shown = b""
    with subprocess.Popen(command, cwd=lab.dir, env=lab.environment({"TERM": "xterm"}), stderr=terminal) as process:
        os.close(terminal)
        # Reading a terminal fails once its last writer has exited.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert (process.returncode, b"Compiling policies" in shown) == (0, True), shown
    assert lab.sandgate("policy", "test", "--module", module).stderr == ""
