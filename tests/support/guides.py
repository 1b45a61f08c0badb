"""Runs the examples in the guides, and programs like them."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from support.gateway import Gateway
from support.tools import ROOT, python

BACKEND = ROOT / "examples/deepagents/src"


def blocks(place: str, language: str) -> list[str]:
    """The code blocks in one language of `page.md`, or of `page.md#Heading` up to the next heading."""
    page, _, wanted = place.partition("#")
    found, heading = [], ""
    parts = r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```"
    for title, kind, code in re.findall(parts, (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE):
        heading = title or heading
        if kind == language and wanted in ("", heading):
            found.append(code)
    assert found, f"{place} has no {language} block"
    return found


def example(place: str, language: str) -> str:
    """Those blocks as one program."""
    return "".join(blocks(place, language))


def settings(gateway: Gateway) -> dict[str, str]:
    """The variables that the guides read."""
    return {"SANDGATE_SERVER": gateway.url, "SANDGATE_TOKEN": gateway.token()}


def run(*command: str | Path, env: Mapping[str, object], check: bool = True) -> str:
    """A client's output. It gets none of the user's proxies, credentials or clusters."""
    base = {"PATH": os.environ["PATH"], "HOME": os.devnull, "PYTHONPATH": BACKEND, "LANG": "C.UTF-8"}
    variables = {name: str(value) for name, value in {**base, **env}.items()}
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout


def run_tests(environment: str, file: str, *options: str, env: Mapping[str, object], check: bool = True) -> str:
    """Runs a file of tests/clients with the pytest of another environment."""
    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "--asyncio-mode=auto", "--tb=short"]
    return run(
        python(environment), "-m", "pytest", *alone, ROOT / "tests/clients" / file, *options, env=env, check=check
    )
