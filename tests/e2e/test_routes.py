"""Paths, ports and WebSocket beyond the five endpoints."""

from http.client import HTTPConnection

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

ROUTES = [{"path": "/agent"}, {"path": "/", "port": 3000}, {"path": "/live", "websocket": True}]


@pytest.fixture(scope="module")
def shared(module_lab):
    return module_lab.serve(tenant={"routes": ROUTES})


def open_socket(gateway, path, **options):
    headers = {"Authorization": f"Bearer {gateway.token()}", "X-Session-ID": "routes"}
    return connect(gateway.url.replace("http", "ws") + path, additional_headers=headers, proxy=None, **options)


def status_of_verbatim(gateway, method, path, **headers):
    """httpx would tidy the path."""
    connection = HTTPConnection(gateway.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {gateway.token()}", "X-Session-ID": "routes", **headers}
    connection.request(method, path, b'{"command": "sudo id"}', headers)
    with connection.getresponse() as response:
        return response.status


def test_a_listed_path_is_forwarded_and_recorded(shared):
    response = shared.session("routes").post("/agent/run?step=1&q=a%20b", json={"task": "x"}, headers={"Cookie": "a"})

    echo = response.json()
    assert (echo["method"], echo["path"], echo["port"]) == ("POST", "/agent/run?step=1&q=a%20b", 8888)
    assert echo["body"] == '{"task":"x"}'
    assert echo["headers"]["content-type"] == "application/json"
    assert "cookie" not in echo["headers"]
    [decision] = shared.audit(type="decision", request=response.headers["X-Request-ID"])
    assert decision["action"] == "http"


def test_the_headers_of_mcp_reach_a_server_in_the_sandbox(shared):
    sent = {"mcp-session-id": "s", "mcp-protocol-version": "2025-11-25", "mcp-method": "tools/call", "mcp-name": "add"}

    echo = shared.session("routes").post("/agent/mcp", json={}, headers=sent).json()

    assert sent.items() <= echo["headers"].items()


def test_a_listed_port_is_forwarded(shared):
    echo = shared.session("routes").get("/index.html", headers={"X-Sandbox-Port": "3000"}).json()

    assert (echo["path"], echo["port"]) == ("/index.html", 3000)


@pytest.mark.parametrize(
    ("path", "port"),
    [
        ("/other", 8888),
        ("/agents", 8888),
        ("/", 8888),
        ("/agent", 22),
        ("/execute", 22),
        ("/agent/../execute", 8888),
        ("/agent/%2e%2e/execute", 8888),
        ("/agent/..%2Fexecute", 8888),
        ("/agent/%252e%252e/execute", 8888),
        ("/agent%3F/../execute", 8888),
        ("/%65xecute", 8888),
        ("/execute/", 8888),
        ("//execute", 8888),
    ],
)
def test_anything_else_is_refused(module_lab, shared, path, port):
    before = len(module_lab.router.seen)

    assert status_of_verbatim(shared, "POST", path, **{"X-Sandbox-Port": port}) in (400, 403, 404)
    assert len(module_lab.router.seen) == before


def test_listing_the_root_opens_no_way_round_the_policies(serve, router):
    gateway = serve(tenant={"routes": [{"path": "/"}]})

    for path in ["/%65xecute", "/execute/", "//execute", "/./execute", "/a/../execute", "/%2565xecute", "/execute%3F"]:
        assert status_of_verbatim(gateway, "POST", path) in (400, 403, 404), path
    assert router.seen == []


def test_the_sandbox_cannot_speak_for_the_gateway(module_lab, shared):
    module_lab.router.reply(200, {}, {"X-Sandgate-Decision": "deny", "X-Request-ID": "forged", "Set-Cookie": "a=b"})

    headers = shared.session("routes").get("/agent").headers

    assert headers["X-Sandgate-Decision"] == "allow"
    assert "forged" not in headers["X-Request-ID"]
    assert "Set-Cookie" not in headers


def test_a_websocket_carries_both_kinds_of_message_and_is_recorded_when_it_ends(shared):
    with open_socket(shared, "/live/feed", subprotocols=["chat"]) as socket:
        request = socket.response.headers["X-Request-ID"]
        assert socket.subprotocol == "chat"
        for message in ("héllo", bytes(range(256)) * 2000):
            socket.send(message)
            assert socket.recv(60) == message
        assert shared.audit(type="outcome", request=request) == []

    assert shared.wait_for_audit(type="outcome", request=request)[0]["status"] == 101


@pytest.mark.parametrize("path", ["/agent", "/other"])
def test_a_websocket_needs_a_route_that_allows_it(shared, path):
    with pytest.raises(InvalidStatus) as refusal:
        open_socket(shared, path)

    assert refusal.value.response.status_code == 403
