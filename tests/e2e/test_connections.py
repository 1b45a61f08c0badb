"""The gateway's connections: probes for peers that vanish, a proxy, and what is sent to the API server again."""

import os
from pathlib import Path

from support.process import free_port
from support.wait import until

ESTABLISHED, KEEPALIVE = "01", "02"


def seconds_to_each_probe(pid):
    """For each of the process's connections. Infinite while it has no probe planned."""
    own = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    timers = [row[5].split(":") for row in rows if row[3] == ESTABLISHED and f"socket:[{row[9]}]" in own]
    tick = os.sysconf("SC_CLK_TCK")
    return [int(left, 16) / tick if kind == KEEPALIVE else float("inf") for kind, left in timers]


def test_callers_the_router_and_the_api_server_are_all_probed_after_half_a_minute(lab):
    gateway = lab.serve()
    with gateway.session().stream("POST", "/execute", json={"command": "sleep 50"}):
        assert len(seconds_to_each_probe(gateway.process.pid)) >= 3
        until(lambda: max(seconds_to_each_probe(gateway.process.pid)) <= 30, "every connection had a probe planned")
    gateway.kill()


def test_the_api_server_is_reached_through_https_proxy_unless_no_proxy_names_it(lab):
    proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": None, "no_proxy": None}
    gateway = lab.serve(env={**proxy, "NO_PROXY": "127.0.0.1"})
    assert gateway.session().run("true")["exit_code"] == 0

    ran = lab.sandgate("doctor", "--config", gateway.config_file, env={**proxy, "KUBECONFIG": lab.kubeconfig})
    assert ran.returncode != 0
    assert "tunnel" in ran.stdout + ran.stderr


def test_a_create_is_sent_again_only_if_it_was_turned_away(lab):
    proxy = lab.api_proxy()
    gateway = lab.serve(kubeconfig=proxy.kubeconfig)
    proxy.fail("POST", 429, times=2)
    assert gateway.session().list().is_success

    creates = proxy.hold("POST")
    creates.release()
    proxy.fail("POST", 504, forward=True)
    assert gateway.session().list().is_success
    assert creates.arrived == 1
