"""The programs that the node runs, installed under target/tools on first use."""

import os
import shutil
import subprocess
from pathlib import Path

from support import tools
from support.node import debian

GO_MODULE = Path(__file__).with_name("go")
UPSTREAM = "sigs.k8s.io/agent-sandbox"
# Without optimisation and debug information these compile much sooner, and no test depends on their speed.
GO_FLAGS = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]
NODE_PACKAGES = [
    *("bash", "catatonit", "coreutils", "dash", "findutils", "grep", "mount", "util-linux"),
    *("buildah", "containerd", "containernetworking-plugins", "netavark", "runc"),
    *("conntrack", "iproute2", "ipset", "iptables"),
]


def missing_requirement() -> str | None:
    """What this machine lacks to run a node."""
    requirements = {
        "root": os.geteuid() == 0,
        "Go on PATH": shutil.which("go"),
        "apt-get and the package debian-archive-keyring": shutil.which("apt-get") and debian.KEYRING.exists(),
        "cgroup v1": Path("/sys/fs/cgroup/memory/tasks").exists(),
    }
    return next((name for name, present in requirements.items() if not present), None)


def node_root() -> Path:
    """The node's root folder, with the container runtime and the network tools."""

    def build(folder: Path) -> None:
        root = folder / "root"
        debian.unpack(root, NODE_PACKAGES)
        for family in ("iptables", "ip6tables"):
            for suffix in ("", "-save", "-restore"):
                (root / f"usr/sbin/{family}{suffix}").symlink_to("xtables-legacy-multi")

    return tools.install("node-root", f"{debian.SOURCE} {NODE_PACKAGES}", build) / "root"


def go_tools() -> Path:
    """The folder with each `tool` of go/go.mod, and with upstream's source as `upstream`."""

    def build(folder: Path) -> None:
        _go("build", *GO_FLAGS, "-o", f"{folder}/", "tool")
        shutil.copytree(_go("list", "-m", "-f", "{{.Dir}}", UPSTREAM).strip(), folder / "upstream")

    sources = [file.read_text() for file in sorted(GO_MODULE.rglob("*")) if file.is_file()]
    return tools.install("node-go", f"{GO_FLAGS} {sources}", build)


def optimized_go_tools() -> Path:
    """sandboxd and the router (`cmd`) as upstream builds them, for benchmarks."""
    packages = [f"{UPSTREAM}/packages/sandboxd/cmd/sandboxd", f"{UPSTREAM}/sandbox-router/cmd"]

    def build(folder: Path) -> None:
        _go("build", "-o", f"{folder}/", *packages)

    return tools.install("bench-go", (GO_MODULE / "go.mod").read_text(), build)


def upstream_source() -> Path:
    return go_tools() / "upstream"


def go_program(name: str, source: str) -> Path:
    """Compiles one Go file, which may import upstream's SDK."""

    def build(folder: Path) -> None:
        folder.mkdir()
        (folder / "main.go").write_text(source)
        _go("build", *GO_FLAGS, "-o", folder / name, folder / "main.go")

    return tools.install(name, f"{go_tools()} {source}", build) / name


def vet() -> int:
    """With the flags of the build, go vet reuses the packages that the build compiles."""
    _go("vet", *GO_FLAGS, "./...")
    return subprocess.run(["gofmt", "-d", GO_MODULE], check=False).returncode


def _go(*arguments: str | Path) -> str:
    environment = {**os.environ, "CGO_ENABLED": "0"}
    command: list[str | Path] = ["go", "-C", GO_MODULE, *arguments]
    return subprocess.check_output(command, env=environment, text=True)
