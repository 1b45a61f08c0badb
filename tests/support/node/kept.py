"""One node that stays up between test runs: `tests/run --node`."""

import fcntl
import shutil
import signal
import sys

from support import tools
from support.node import programs
from support.node.bootstrap import running_node
from support.node.cluster import Node
from support.node.host import Host
from support.wait import until

FOLDER = tools.TOOLS / "kept-node"
# The keeper holds this lock for as long as it lives.
LOCK = tools.TOOLS / ".kept-node.lock"
READY = FOLDER / "ready"


def is_kept() -> bool:
    with LOCK.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def find() -> Node | None:
    """The kept node, if there is one. Waits for a node that is still starting."""
    until(lambda: READY.exists() or not is_kept(), "the kept node to start", timeout=1800)
    return Node(Host(FOLDER)) if is_kept() else None


def keep() -> None:
    if missing := programs.missing_requirement():
        sys.exit(f"The node needs {missing}.")
    if is_kept():
        sys.exit(f"A node is already kept in {FOLDER}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, lambda *_: sys.exit())
    with LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(mode=0o700)
        with running_node(FOLDER) as node:
            READY.touch()
            kubectl = f"{tools.program('kubectl')} --kubeconfig={node.kubeconfig}"
            print("The node is ready, and test runs will use it. Ctrl-C removes it. To look inside:")
            print(f"nsenter --net --target={(FOLDER / 'pid').read_text().strip()} {kubectl} get pods -A", flush=True)
            signal.pause()


if __name__ == "__main__":
    keep()
