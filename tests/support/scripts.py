"""Seeded shell scripts of harmless stub programs, and what real shells do with them."""

import base64
import random
import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from support import tools

SHAPES = Path(__file__).with_name("shapes")
STUBS = 100
FOLDERS = ("a", "b", "a/a", "a/b")

# What a mutation inserts: the pieces on which parsers disagree.
NOISE = [*"'\"`\\#;&|(){}<>$!=*[] \t\n", "\\\n", "$'", '$"', "$(", "${", "$((", "))", "<<E\n", "\nE\n", "\r", "é"]

# Runs each case with its own folder as the workspace. The pipe waits for background processes.
DRIVER = """
ulimit -f 100
for case in /cases/*; do
    mv "$case/workspace" /workspace && cd /workspace && IFS= read -rd '' script < "$case/script"
    : > /ran
    rm -rf /tmp/*
    timeout -s KILL 5 /stubs/sh -c "$script" 9>&1 </dev/null >/dev/null 2>&1 | cat >/dev/null
    mv /workspace /ran "$case"
done
"""


@dataclass(frozen=True)
class Observed:
    """The stubs that ran, and the files that were made."""

    stubs: set[str]
    files: set[str]


def shapes(name: str) -> list[str]:
    lines = (SHAPES / f"{name}.txt").read_text().splitlines()
    return [line.replace("⏎", "\n").replace("⇥", "\t") for line in lines if line and not line.startswith("##")]


class Generator:
    """Fills in the shapes. The head of `shapes/followed.txt` explains their holes."""

    def __init__(self, seed: int, inner: list[str]) -> None:
        self.random = random.Random(seed)
        self._inner = inner
        self._numbers: Iterator[int] = count()

    def script(self, shape: str, depth: int) -> str:
        self._numbers = count(self.random.randrange(2))
        return self._fill(shape, depth)

    def mutated(self, script: str) -> str:
        at = self.random.randrange(len(script) + 1)
        inserted = self.random.choice(NOISE) if self.random.random() < 0.8 else ""
        return script[:at] + inserted + script[at + (not inserted) :]

    def _fill(self, shape: str, depth: int) -> str:
        own = next(self._numbers)

        def hole(match: re.Match[str]) -> str:
            if match[1] == "id":
                return str(own)
            if match[1] in ("stub", "buts", "file"):
                stub = f"mk{next(self._numbers) % STUBS}"
                return {"stub": stub, "buts": stub[::-1], "file": stub.replace("mk", "f")}[match[1]]
            nests = depth > 0 and self.random.random() < 0.7
            inner = self._fill(self.random.choice(self._inner) if nests else "‹stub›", depth - 1)
            if match[1] == "base64":
                return base64.b64encode(inner.encode()).decode()
            if match[1] == "quoted":
                return shlex.quote(inner)
            return f"{{ {inner}\n}}" if nests else inner

        return re.sub("‹(\\w+)›", hole, shape)


def observe(scripts: list[str], shell: str, root: Path) -> list[Observed]:
    """Runs the scripts with `shell` as `sh`, with no network, and with nothing writable but `root`."""
    stubs = root / "stubs"
    stubs.mkdir(parents=True)
    (root / "tmp").mkdir()
    (stubs / "sh").symlink_to(f"/bin/{shell}")
    # Odd stubs fail, so that both sides of a branch get taken.
    for number in range(STUBS):
        (stubs / f"mk{number}").write_text(f"#!/bin/dash\necho mk{number} >> /ran\nexit {number % 2}\n")
        (stubs / f"mk{number}").chmod(0o755)
    cases = [root / f"cases/{index:06}" for index in range(len(scripts))]
    for case, script in zip(cases, scripts, strict=True):
        for folder in FOLDERS:
            (case / "workspace" / folder).mkdir(parents=True)
        (case / "script").write_bytes(script.encode())

    words = [str(tools.program("bwrap")), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--clearenv"]
    words += ["--bind", str(root), "/", "--dev", "/dev", "--proc", "/proc"]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
        words += ["--ro-bind-try", path, path]
    words += ["--ro-bind", str(stubs), "/stubs", "--setenv", "PATH", "/stubs:/usr/bin:/bin"]
    subprocess.run([*words, "/bin/bash", "-c", DRIVER], capture_output=True, check=True)

    def made(case: Path) -> set[str]:
        return {f"/{path.relative_to(case)}" for path in (case / "workspace").rglob("*") if path.is_file()}

    return [Observed(set((case / "ran").read_text().split()), made(case)) for case in cases]
