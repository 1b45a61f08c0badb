"""Where the gateway will listen, and how it stops."""

from concurrent.futures import ThreadPoolExecutor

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
