"""docs/tutorial.md, followed from top to bottom."""

import os
import re
import subprocess

import yaml

from support import guides


def test_the_tutorial_does_what_it_says(lab):
    gateway = lab.dev(config=yaml.safe_load(guides.example("tutorial.md", "yaml")))
    (lab.dir / ".sandgate").symlink_to(gateway.state)
    (lab.dir / "bin").mkdir()
    (lab.dir / "bin/sandgate").symlink_to(lab.binary)
    script = guides.example("tutorial.md", "sh").replace("http://127.0.0.1:8080", gateway.url)
    env = lab.environment({"PATH": f"{lab.dir / 'bin'}{os.pathsep}{os.environ['PATH']}"})

    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=lab.dir, env=env, capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"\[exit (\d+)\]", done.stdout) == ["0", "0", "0", "126", "0", "126", "126", "0", "126"]
    for said in ("hello\n", "push.sh", "A person has been asked", "Say hello", "keep-hello"):
        assert said in done.stdout
    assert "git-force-push" in (lab.dir / "report.html").read_text()
