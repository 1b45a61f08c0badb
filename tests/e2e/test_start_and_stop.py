"""Where the gateway will listen, and how it stops."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx
from websockets.sync.client import connect

from support.wait import until


def test_dev_listens_on_loopback_only(sandgate):
    result = sandgate("dev", "--listen", "0.0.0.0:0")
    assert (result.returncode, "loopback only" in result.stderr) == (2, True)


def test_on_sigterm_readiness_drops_commands_finish_and_the_log_is_sealed(lab):
    gateway = lab.serve({"shutdown": {"delaySeconds": 3}})
    session = gateway.session()
    session.run("true")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, "sleep 4; exit 7")
        until(lambda: len(lab.router.commands) == 2, "the command started")
        gateway.process.terminate()
        until(lambda: httpx.get(f"{gateway.admin_url}/readyz").status_code == 503, "readiness dropped")
        assert gateway.client().get("/v1/sessions").headers["connection"] == "close"
        assert running.result()["exit_code"] == 7
    assert gateway.wait_exit() == 0
    assert len(gateway.audit(exit_code=7)) == 1
    assert gateway.audit()[-1]["type"] == "checkpoint"


def test_whatever_outlasts_the_grace_gets_its_outcome_before_the_seal(lab):
    gateway = lab.serve({"shutdown": {"graceSeconds": 1}}, {"routes": [{"path": "/live", "websocket": True}]})
    live = gateway.session("live")
    live.run("true")
    with live.stream("POST", "/execute", json={"command": "sleep 61"}):
        pass
    lab.cluster.controller.pause(lab.namespace)
    headers = {name: live.headers[name] for name in ("Authorization", "X-Session-ID")}
    with (
        ThreadPoolExecutor() as pool,
        connect(gateway.url.replace("http", "ws") + "/live", additional_headers=headers, proxy=None),
    ):
        pool.submit(live.execute, "sleep 62")
        pool.submit(gateway.session("live", http1=False, http2=True).execute, "sleep 63")
        pool.submit(gateway.session("cold").execute, "true")
        until(lambda: len(lab.router.commands) == 4, "the commands started")
        _, *running = gateway.wait_for_audit(6, type="decision")
        assert gateway.stop() == 0

    for decision in running:
        [outcome] = gateway.audit(type="outcome", request=decision["request"])
        assert "gateway stopped" in outcome["error"]
    assert gateway.audit()[-1]["reason"] == "shutdown"


def test_a_command_that_is_cut_off_gets_an_exit_code(lab):
    gateway = lab.serve({"shutdown": {"graceSeconds": 1}})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gateway.session().run, "sleep 600")
        until(lambda: lab.router.commands, "the command started")
        assert gateway.stop() == 0

    assert running.result()["exit_code"] == 125
    assert "gateway stopped" in running.result()["stderr"]


def test_a_connection_whose_head_went_out_before_sigterm_serves_its_next_request(lab):
    gateway = lab.serve()
    connection = HTTPConnection(gateway.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {gateway.token()}", "X-Session-ID": "s"}
    connection.request("POST", "/execute", '{"command": "until [ -e release ]; do sleep 0.1; done"}', headers)
    first = connection.getresponse()
    gateway.process.terminate()
    gateway.wait_for_log("shutting down")
    [sandbox] = lab.cluster.sandboxes(lab.namespace)
    lab.cluster.controller.pod(lab.namespace, sandbox["metadata"]["name"]).path("release").touch()
    assert (first.getheader("Connection"), json.load(first)["exit_code"]) == (None, 0)

    connection.request("POST", "/execute", '{"command": "echo next"}', headers)

    second = connection.getresponse()
    assert (second.getheader("Connection"), json.load(second)["stdout"]) == ("close", "next\n")
    assert gateway.wait_exit() == 0


def test_sigterm_stops_a_gateway_that_is_still_starting(lab):
    proxy = lab.api_proxy()
    held = proxy.hold("GET")
    gateway = lab.serve(kubeconfig=proxy.kubeconfig, wait=False)
    until(lambda: held.arrived, "the gateway asked the API server")

    assert gateway.stop() == 0
