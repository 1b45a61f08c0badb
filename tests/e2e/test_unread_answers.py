"""An HTTP/2 caller that keeps its connection alive, and leaves an answer unread."""

import json
import socket

from h2.connection import H2Connection
from h2.events import DataReceived, StreamEnded, StreamReset


def test_a_stream_that_is_not_read_is_reset_and_its_neighbour_goes_on(lab):
    gateway = lab.serve({"limits": {"headerSeconds": 2}})
    gateway.session("s").run("head -c 4000000 /dev/zero > big")
    address, link = gateway.url.removeprefix("http://"), H2Connection()
    common = [(":scheme", "http"), (":authority", address)]
    common += [("authorization", f"Bearer {gateway.token()}"), ("x-session-id", "s")]
    link.initiate_connection()
    link.increment_flow_control_window(1 << 30)
    link.send_headers(1, [(":method", "GET"), (":path", "/download/big"), *common], end_stream=True)
    link.send_headers(3, [(":method", "POST"), (":path", "/execute"), *common, ("content-type", "application/json")])
    link.send_data(3, b'{"command": "sleep 4; echo done"}', end_stream=True)

    ends, result = {}, b""
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 60) as wire:
        while len(ends) < 2:
            wire.sendall(link.data_to_send())
            received = wire.recv(1 << 16)
            assert received, "the connection was closed"
            for event in link.receive_data(received):
                if isinstance(event, DataReceived) and event.stream_id == 3:
                    result += event.data
                elif isinstance(event, StreamEnded | StreamReset):
                    ends.setdefault(event.stream_id, type(event))

    assert ends == {1: StreamReset, 3: StreamEnded}
    assert json.loads(result)["stdout"] == "done\n"
    gateway.wait_for_audit(type="outcome", caller_left=True)
