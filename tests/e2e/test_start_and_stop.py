"""Where the gateway will listen, and how it stops."""

from concurrent.futures import ThreadPoolExecutor

import httpx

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
