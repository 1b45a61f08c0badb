"""Commands to send, and the requests that carry them. None of them is ever run."""

import json
import random
import shlex
from collections.abc import Mapping
from pathlib import Path

# Text, a number of filler bytes, and more text, as the rig reads it.
Request = tuple[str, int, str]

WORDS = ["config", "parser", "model", "field", "query", "cache", "index", "router", "session", "schema", "worker"]


def generate(count: int = 4000, seed: int = 1) -> list[str]:
    """A coding agent's mix: mostly reading and searching, with scripts written through heredocs and then run."""
    pick = random.Random(seed)

    def name() -> str:
        return "_".join(pick.sample(WORDS, 2))

    def path() -> str:
        return f"{'/'.join(pick.sample(WORDS, pick.randint(1, 3)))}/{name()}.py"

    def lines() -> str:
        start = pick.randint(1, 900)
        return f"'{start},{start + pick.randint(5, 80)}p'"

    def script() -> str:
        statements = (
            f"def {name()}({name()}):\n    return {name()}['{name()}'] + {pick.randint(1, 99)}\n"
            for _ in range(int(pick.lognormvariate(2.2, 0.8)) + 1)
        )
        return f"import os\nfrom {name()} import {name()}\n\n" + "\n".join(statements)

    shapes = {
        lambda: f"sed -n {lines()} {path()}": 20,
        lambda: f"nl -ba {path()} | sed -n {lines()}": 12,
        lambda: f'grep -rn "def {name()}" {pick.choice(WORDS)}': 16,
        lambda: f'find . -name "*.py" | xargs grep -l "{name()}" | head -20': 3,
        lambda: f"cat {path()}": 5,
        lambda: f"ls -la {pick.choice(WORDS)}": 3,
        lambda: f"cat <<'EOF' > {name()}.py\n{script()}EOF": 14,
        lambda: f"python3 {name()}.py": 11,
        lambda: f"python3 -c \"import {name()}; print({name()}.load('{path()}'))\"": 2,
        lambda: f"cd /workspace && PYTHONPATH=. python -m pytest -x {path()} 2>&1 | tail -n 30": 5,
        lambda: f"sed -i 's/{name()}/{name()}/g' {path()}": 4,
        lambda: f"rm {name()}.py {name()}.py": 2,
        lambda: f"git add -A && git diff --cached {path()}": 3,
    }
    return [shape() for shape in pick.choices(list(shapes), list(shapes.values()), k=count)]


def read(file: Path) -> list[str]:
    return [json.loads(line)["command"] for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def head(method: str, path: str, headers: Mapping[str, object]) -> str:
    fields = {"Host": "gateway", "User-Agent": "python-requests/2.34.2", "Accept": "*/*", **headers}
    return f"{method} {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items()) + "\r\n"


def execute(command: str, headers: Mapping[str, str], **options: object) -> Request:
    body = json.dumps({"command": f"sh -c {shlex.quote(command)}", **options})
    fields = {**headers, "Content-Type": "application/json", "Content-Length": len(body)}
    return head("POST", "/execute", fields) + body, 0, ""


def get(path: str, headers: Mapping[str, str]) -> Request:
    return head("GET", path, headers), 0, ""


def download(size: int, headers: Mapping[str, str]) -> Request:
    return get(f"/download/{size}", headers)


def output(size: int, headers: Mapping[str, str]) -> Request:
    """A command for which the stub makes up `size` bytes of output."""
    return execute(f"print-bytes {size}", headers)


def upload(size: int, headers: Mapping[str, str]) -> Request:
    opening, closing = '--b0\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', "\r\n--b0--\r\n"
    length = len(opening) + size + len(closing)
    fields = {**headers, "Content-Type": "multipart/form-data; boundary=b0", "Content-Length": length}
    return head("POST", "/upload", fields) + opening, size, closing
