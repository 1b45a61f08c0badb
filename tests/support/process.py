"""Child processes that never outlive the test run, and ports for them."""

import ctypes
import random
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import httpx

from support.wait import until

T = TypeVar("T")

PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
# Linux sends that signal when the forking thread ends, so one lasting thread does all forking.
_parent = ThreadPoolExecutor(1)
_reservations: deque[socket.socket] = deque(maxlen=200)


def free_port() -> int:
    """A port below the ephemeral range, which no concurrent run will pick and a restarted server can bind again."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0sandgate-test-port-{port}")
            # It does not listen: a child that is forked just now would keep the port until its exec.
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port


def answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).is_success
    except httpx.TransportError:
        return False


class Process:
    """A program whose output goes to `<log>.out` and `<log>.err`."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self._out, self._err = Path(f"{log}.out"), Path(f"{log}.err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = _parent.submit(
                lambda: subprocess.Popen(
                    command,
                    cwd=log.parent,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
                )
            ).result()

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    def wait_for(self, probe: Callable[[], T | None], what: str, timeout: float = 240) -> T:
        """Like `until`, but fails at once, with the program's last words, if it exits."""

        def checked() -> T | None:
            code = self.popen.poll()
            value = probe()
            if not value and code is not None:
                raise RuntimeError(f"exited with {code} before {what}:\n{self.stderr[-4000:]}")
            return value

        return until(checked, f"{what}; see {self._err}", timeout)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()
