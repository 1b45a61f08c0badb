"""How long a gateway that is told to stop waits for its audit log."""

import os
from contextlib import suppress

import pytest


@pytest.mark.parametrize("moves_again", [True, False])
def test_the_seal_waits_a_while_for_a_blocked_sink(serve, moves_again):
    gateway = serve({"audit": None})
    gateway.stop()
    pipe = gateway.folder / "sandgate.out"
    pipe.unlink()
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as both_ends:
        gateway.start()
        with suppress(BlockingIOError):
            while True:
                os.write(both_ends.fileno(), b"\n")
        gateway.process.terminate()
        gateway.wait_for_log("stdout is blocked")
        read = both_ends.read() if moves_again else b""
        gateway.wait_exit()
        assert (b'"reason":"shutdown"' in read + (both_ends.read() or b"")) == moves_again
    assert ("was not sealed" in gateway.stderr) != moves_again
