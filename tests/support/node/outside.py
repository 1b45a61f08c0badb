"""A web server outside the cluster. In the cluster's DNS, *.public.test and *.private.test lead to it."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.node.host import Host


@contextmanager
def web_server(
    host: Host, handler: Callable[..., BaseHTTPRequestHandler], tls: ssl.SSLContext | None = None, port: int = 0
) -> Iterator[int]:
    """Listens at both outside addresses, and gives its port. By default that is a free one."""
    with host.outside_network():
        server = ThreadingHTTPServer(("0.0.0.0", port), handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
