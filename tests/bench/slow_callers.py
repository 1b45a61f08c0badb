"""Limits on callers that take too long for the test suite."""

import time

import pytest


def test_a_refused_caller_may_go_on_sending_for_ten_seconds(gateway):
    def send(connection, seconds):
        for _ in range(seconds * 10):
            connection.sendall(bytes(1000))
            time.sleep(0.1)

    with gateway.session().begin("/execute", b"", 1 << 30) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
        send(connection, 8)
        with pytest.raises(ConnectionError):
            send(connection, 8)
