"""The namespaces and cgroups that stand for the node's machine."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from support import tools
from support.node import programs
from support.process import Process
from support.wait import until

FILES = Path(__file__).with_name("files")
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
# files/init.sh assigns these.
NODE_ADDRESS = "10.200.0.1"
SERVICE_RANGE = "10.96.0.0/24"
PUBLIC_ADDRESS = "203.0.113.10"
PRIVATE_ADDRESS = "192.168.77.10"


class Host:
    """`folder` and target/tools have the same paths inside the node. Nothing else of the machine is visible there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pid = int((folder / "pid").read_text())

    def run(self, *command: str | Path) -> str:
        """The output of a command that runs on the node as root."""
        done = subprocess.run(self._inside(*command), env=ENVIRONMENT, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ctr(self, *arguments: str | Path) -> str:
        return self.run("ctr", "--namespace=k8s.io", *arguments)

    def spawn(self, program: str | Path, *arguments: str) -> Process:
        """Starts a daemon, which ends with the node."""
        log = self.folder / "logs" / Path(program).name
        log.parent.mkdir(exist_ok=True)
        # These live for one run, so they trade memory for less time in Go's collector.
        return Process(self._inside(program, *arguments), log, {**ENVIRONMENT, "GOGC": "300"})

    def network(self) -> AbstractContextManager[None]:
        """Puts this thread, and the threads and programs that it starts, on the node's network."""
        return enter_network(Path(f"/proc/{self._pid}/ns/net"))

    def outside_network(self) -> AbstractContextManager[None]:
        """The same for the outside. A socket that is opened within the block stays outside afterwards."""
        return enter_network(Path(f"/proc/{self._pid}/root/run/netns/outside"))

    def _inside(self, *command: str | Path) -> list[str | Path]:
        namespaces = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
        return [FILES / "join.sh", self.folder, "nsenter", f"--target={self._pid}", *namespaces, *command]


@contextmanager
def enter_network(namespace: Path) -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as previous, namespace.open() as wanted:
        os.setns(wanted, os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(previous, os.CLONE_NEWNET)


@contextmanager
def running_host(folder: Path) -> Iterator[Host]:
    """Makes the namespaces. Afterwards, everything in them has ended and `folder` is gone."""
    command = [FILES / "supervise.sh", folder, programs.node_root(), tools.TOOLS]
    # In a session of its own, the supervisor survives Ctrl-C and can clean up.
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, start_new_session=True) as supervisor:
        until(lambda: (folder / "pid").exists() or supervisor.poll() is not None, "the node's namespaces")
        if supervisor.returncode is not None:
            raise RuntimeError("The node's namespaces could not be made. The cause is on stderr.")
        yield Host(folder)
