"""Marks are stored on the claim, so they hold across replicas and restarts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

RULE = {"name": "three-runs", "program": "seq", "limit": 3}
CONFIG = {"policies": [{"name": "command-filter", "settings": {"rules": [RULE]}}]}


@pytest.mark.parametrize("creator", ["gateway", "sdk"])
def test_a_limit_holds_across_two_replicas(serve, cluster, namespace, creator):
    target = {"session": "s"} if creator == "gateway" else {"sandbox": cluster.create_sandbox(namespace)}
    replicas = [serve(CONFIG), serve(CONFIG)]
    clients = [replicas[n % 2].client(**target) for n in range(12)]
    with ThreadPoolExecutor(12) as pool:
        codes = sorted(pool.map(lambda client: client.run("seq 1")["exit_code"], clients))
    assert codes == [0] * 3 + [126] * 9
    assert "sandgate.dev/marks" in cluster.claims(namespace)[0]["metadata"]["annotations"]


def test_dev_keeps_marks_across_a_restart(dev):
    gateway = dev(config=CONFIG)
    assert [gateway.session("s").run("seq 1")["exit_code"] for _ in range(2)] == [0, 0]
    gateway.kill()
    gateway.start()
    assert [gateway.session("s").run("seq 1")["exit_code"] for _ in range(2)] == [0, 126]
