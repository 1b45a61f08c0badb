"""The committed components are what their sources build."""

import os
import subprocess
from pathlib import Path

from support import tools

COMMITTED = tools.ROOT / "gateway/builtin"


def test_the_components_are_fresh_and_hold_no_local_path(tmp_path):
    subprocess.run([tools.ROOT / "policies/build", tmp_path], check=True)
    built = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert built.keys() == {file.name for file in COMMITTED.iterdir()}
    stale = [name for name, content in built.items() if content != (COMMITTED / name).read_bytes()]
    assert not stale, "run policies/build, and commit gateway/builtin"
    for local in (tools.ROOT / "policies", Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")), "registry/src"):
        assert not any(os.fsencode(local) in content for content in built.values())


def test_the_sdk_passes_its_unit_tests():
    command = ["cargo", "test", "--locked", "--release", "--lib", "--package", "sandgate-policy"]
    environment = tools.rust_environment() | {"CARGO_TARGET_DIR": str(tools.ROOT / "target/policies")}
    subprocess.run(command, cwd=tools.ROOT / "policies", env=environment, check=True)
