"""`sandgate policy new|build|test`, outside the repository."""

import os
import re
import subprocess

import pytest
import yaml

from support import guides, tools
from support.policies import compilers, python_example, run_cases

FAULTY = """
use sandgate_policy::{Actions, Denial, Interests, Policy, Request};

/// Denies its second request, traps on `trap`, and means to deny downloads that it shows no interest in.
struct Faulty(std::cell::Cell<u32>);

impl Policy for Faulty {
    const NAME: &str = "faulty";
    const VERSION: &str = "1";
    const SUMMARY: &str = "";
    const SETTINGS_SCHEMA: &str = "{}";
    type Settings = std::collections::BTreeMap<String, u32>;

    fn new(_: Self::Settings) -> Result<Self, String> {
        Ok(Self(0.into()))
    }

    fn interests(&self) -> Interests {
        Interests { actions: Actions::EXECUTE, ..Interests::default() }
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        assert!(request.effects.runs.iter().all(|run| run.program != "trap"));
        let denied = self.0.replace(1) > 0 || request.effects.runs.is_empty();
        if denied { Err(Denial::new("again", "No.")) } else { Ok(()) }
    }
}

sandgate_policy::export!(Faulty);
"""


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def rust_project(module_lab):
    """Made by the guide's own commands."""
    (folder := module_lab.dir / "bin").mkdir()
    (folder / "sandgate").symlink_to(module_lab.binary)
    path = f"{folder}{os.pathsep}{compilers()['PATH']}"
    env = module_lab.environment(compilers() | {"PATH": path})
    script = ["sh", "-ec", guides.example("policy-authoring.md", "sh")]
    output = succeeded(subprocess.run(script, cwd=module_lab.dir, env=env, capture_output=True, text=True, check=False))
    assert "11 passed, 0 failed" in output
    return module_lab.dir / "my-policy"


def test_a_rust_project_s_module_can_join_the_platform_s_chain(lab, rust_project):
    entry = {"name": "hosts", "module": str(rust_project / "policy.wasm"), "settings": {"hosts": ["example.com"]}}
    (lab.dir / "config.yaml").write_text(yaml.safe_dump({"policies": [entry]}))
    assert lab.sandgate("check", "--config", "config.yaml", "curl example.com").returncode == 0
    denied = lab.sandgate("check", "--config", "config.yaml", "curl example.org")
    assert (denied.returncode, "other-host" in denied.stdout) == (1, True)


def test_the_guide_s_cases_pass(lab, rust_project):
    (lab.dir / "cases.yaml").write_text(guides.example("policy-authoring.md", "yaml"))
    assert "2 passed" in succeeded(lab.sandgate("policy", "test", rust_project, "--cases", "cases.yaml"))


def test_a_python_project_passes_its_cases_and_mypy(lab):
    succeeded(lab.sandgate("policy", "new", "pinned-installs", "--language", "python"))
    project = lab.dir / "pinned-installs"
    assert "10 passed" in succeeded(lab.sandgate("policy", "test", project, "--module", python_example(lab.binary)))

    bindings = [tools.prefix("componentize-py") / "bin/componentize-py", "-d", "wit", "-w", "policy", "bindings", "b"]
    subprocess.run(bindings, cwd=project, check=True)
    mypy = [tools.program("mypy"), "--strict", "--follow-imports=silent", "app.py"]
    subprocess.run(mypy, cwd=project, env=os.environ | {"MYPYPATH": "b"}, check=True)


def test_a_failing_case_says_what_came_instead(lab, rust_project):
    cases = [
        {"name": "wrong verdict", "command": "curl example.org", "expect": "allow"},
        {"command": "curl example.org", "expect": "deny", "rule": "detour"},
        {"command": "curl example.org", "expect": "deny", "message": "absent words"},
        {"command": "curl 'example.org", "expect": "deny"},
        {"open": "s1", "expect": "allow", "labels": {"a": "b"}},
        {"http": {"method": "GET", "path": "/a", "port": 80}, "expect": "allow"},
    ]
    tested = run_cases(lab, rust_project / "policy.wasm", {"hosts": ["example.com"]}, cases)
    assert tested.returncode == 1
    for part in ("wrong verdict", "example.org is not an allowed host", "absent words", "1 passed, 5 failed"):
        assert part in tested.stdout


def test_state_traps_and_narrow_interests_fail_a_case(lab):
    succeeded(lab.sandgate("policy", "new", "faulty"))
    (lab.dir / "faulty/src/lib.rs").write_text(FAULTY)
    succeeded(lab.sandgate("policy", "build", "faulty", env=compilers()))
    for case, cause in [
        ({"command": "ls", "expect": "allow"}, "reused instance"),
        ({"command": "trap", "expect": "deny"}, "the module failed"),
        ({"download": "a", "expect": "deny"}, "interests"),
    ]:
        tested = run_cases(lab, lab.dir / "faulty/policy.wasm", {}, [case])
        assert (tested.returncode, cause in tested.stdout) == (1, True), tested.stdout + tested.stderr


@pytest.mark.parametrize(
    ("settings", "cases", "cause"),
    [
        ({}, [{"command": "ls", "expect": "allow"}], "hosts"),
        ({"hosts": ["Example.com"]}, [{"command": "ls", "expect": "allow"}], "Example.com"),
        ({"hosts": ["a"]}, [], "no cases"),
        ({"hosts": ["a"]}, [{"command": "ls"}], "expect"),
        ({"hosts": ["a"]}, [{"comand": "ls", "expect": "allow"}], "comand"),
        ({"hosts": ["a"]}, [{"command": "ls", "upload": "a", "expect": "allow"}], "exactly one"),
        ({"hosts": ["a"]}, [{"command": "ls", "expect": "allow", "rule": "r"}], "`expect: deny`"),
    ],
)
def test_bad_settings_and_cases_are_errors(lab, rust_project, settings, cases, cause):
    refused = run_cases(lab, rust_project / "policy.wasm", settings, cases)
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stdout + refused.stderr


def test_files_may_have_a_byte_order_mark_and_crlf(lab):
    (lab.dir / "cases.yaml").write_bytes("\ufeff- command: sudo ls\r\n  expect: deny\r\n".encode())
    assert "1 passed" in succeeded(lab.sandgate("policy", "test", "--module", "command-filter"))


def test_each_step_says_what_is_missing(lab):
    succeeded(lab.sandgate("policy", "new", "a", "--language", "python"))
    (lab.dir / "a/app.py").write_text("mine")
    for arguments, cause in [
        (["new", "a"], "not empty"),
        (["new", "My Policy"], "lowercase"),
        (["build"], "sandgate policy new"),
        (["build", "a"], "pip install componentize-py"),
        (["test", "a"], "sandgate policy build"),
    ]:
        refused = lab.sandgate("policy", *arguments, env={"PATH": lab.dir})
        assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
    assert (lab.dir / "a/app.py").read_text() == "mine"


def test_the_templates_are_in_the_package():
    listing = ["cargo", "package", "--list", "--allow-dirty", "--offline", "--package", "sandgate"]
    packaged = subprocess.run(listing, cwd=tools.ROOT, capture_output=True, text=True, check=True).stdout.split()
    embedded = re.findall(r'<- "(.*)"', (tools.ROOT / "gateway/src/cli/policy/new.rs").read_text())
    assert "templates/sdk/lib.rs" in embedded
    assert set(embedded) <= set(packaged)
