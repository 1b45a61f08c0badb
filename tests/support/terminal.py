"""The shell of someone who follows the cluster guides, with the real Helm and kubectl on the test cluster."""

import json
import os
import subprocess

import yaml

from support import guides, tools
from support.gateway import merge
from support.kube import Object
from support.lab import Lab
from support.release import NAME, Installed, loopback
from support.stateful_set import StatefulSet

# Only what needs a kubelet is replaced. A forwarded port is the first replica's own.
PRELUDE = r"""
helm() {
  case $1 in
    install | upgrade) command helm "$@" --values stand-ins.json ;;
    *) command helm "$@" ;;
  esac
}
kubectl() {
  case $1:$3 in
    -n:port-forward) command kubectl -n "$2" get "$4" > /dev/null ;;
    -n:exec) sh "$HOME/pods/$2/$4/exec" "${@:6}" ;;
    *) command kubectl "$@" ;;
  esac
}
"""
FORWARDED = "http://127.0.0.1:8080"


class Terminal:
    """It works in a folder like a clone, and keeps exported variables from one script to the next."""

    def __init__(self, lab: Lab) -> None:
        self.release = Installed(lab, NAME)
        self.pods = StatefulSet(self.release)
        self.folder = lab.dir / "clone"
        (self.folder / "bin").mkdir(parents=True)
        (self.folder / "bin/sandgate").symlink_to(lab.binary)
        for name in ("charts", "examples"):
            (self.folder / name).symlink_to(tools.ROOT / name)
        stand_ins = merge(loopback(lab), {"shutdown": {"delaySeconds": 0}})
        (self.folder / "stand-ins.json").write_text(json.dumps(stand_ins))
        path = [self.folder / "bin", tools.program("helm").parent, os.environ["PATH"]]
        self.env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(lab.dir),
            "KUBECONFIG": str(lab.cluster.kubeconfig),
            "XDG_CACHE_HOME": str(tools.TOOLS / "cache"),
        }
        self.values: Object = {}
        self._followed: set[str] = set()

    def close(self) -> None:
        self.pods.close()
        self.release.helm("uninstall", NAME)

    def follow(self, place: str, *numbers: int) -> str:
        """Runs a section's shell blocks, or those with these numbers."""
        blocks = guides.blocks(place, "sh")
        chosen = [blocks[number] for number in numbers] or blocks
        self._followed.update(chosen)
        return self.run("".join(chosen))

    def skipped(self, page: str) -> list[str]:
        return [block for block in guides.blocks(page, "sh") if block not in self._followed]

    def add_values(self, place: str) -> None:
        """Merges a section's YAML into values.yaml."""
        self.values = merge(self.values, yaml.safe_load(guides.example(place, "yaml")))
        (self.folder / "values.yaml").write_text(yaml.safe_dump(self.values))

    def run(self, script: str) -> str:
        """The output of a script whose every command must succeed."""
        if FORWARDED in script:
            script = script.replace(FORWARDED, self.pods.replicas[0].url)
        command = ["bash", "-eo", "pipefail", "-c", f"{PRELUDE}\n{script}\nenv -0 > .variables"]
        options: Object = {"cwd": self.folder, "env": self.env, "input": ""}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, script + done.stdout + done.stderr
        self.env = dict(pair.split("=", 1) for pair in (self.folder / ".variables").read_text().split("\0") if pair)
        return done.stdout
