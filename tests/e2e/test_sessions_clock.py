"""A replica whose clock is wrong uses the API server's clock for sessions."""

import subprocess
import time
from datetime import datetime

import pytest

from support.tools import ROOT
from support.wait import until


@pytest.mark.parametrize("offset", [7200, -7200])
@pytest.mark.parametrize("when", ["at start", "while running"])
def test_a_wrong_clock_deletes_no_session_and_gives_right_expiries(lab, serve, cluster, namespace, offset, when):
    library, offset_file = lab.dir / "clock.so", lab.dir / "offset"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/clock_offset.c"], check=True)
    offset_file.write_text(str(offset if when == "at start" else 0))
    token = lab.issuer.token("agent", exp=int(time.time()) + 86400)
    old = serve().client(token=token).put("/v1/sessions/old").json()
    # The proxy speaks plain HTTP, so that the wrong clock does not make the API server's certificate invalid.
    wrong = serve(env={"LD_PRELOAD": library, "CLOCK_OFFSET_FILE": offset_file}, kubeconfig=lab.api_proxy().kubeconfig)
    offset_file.write_text(str(offset))

    def seconds_left(name):
        expiry = cluster.get("SandboxClaim", namespace, name)["spec"]["lifecycle"]["shutdownTime"]
        return datetime.fromisoformat(expiry).timestamp() - time.time()

    client = wrong.client(token=token)
    new = client.put("/v1/sessions/new").json()
    assert 3600 < seconds_left(new["claim"]) < 3965
    wrong.wait_for_log("sessions use the API server's clock")

    soon = datetime.fromtimestamp(time.time() + 1000).astimezone().isoformat(timespec="seconds")
    cluster.patch("SandboxClaim", namespace, old["claim"], {"spec": {"lifecycle": {"shutdownTime": soon}}})
    until(lambda: client.put("/v1/sessions/old").is_success and seconds_left(old["claim"]) > 3600, "a renewal")
    assert seconds_left(old["claim"]) < 3965
    assert client.get("/v1/sessions/old").json()["uid"] == old["uid"]
    assert lab.api_requests("delete", "sandboxclaims") == []
