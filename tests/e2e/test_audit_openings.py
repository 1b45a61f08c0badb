"""Each session's opening is recorded once, whatever becomes of the call that made its claim."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.wait import until


def openings(gateway):
    return sorted(record["session"] for record in gateway.audit(type="session-opened"))


@pytest.mark.parametrize("status", [409, 504])
def test_the_answer_is_lost_and_the_claim_cannot_be_read_back(lab, status):
    proxy = lab.api_proxy()
    gateway = lab.serve(kubeconfig=proxy.kubeconfig)
    proxy.fail("POST", status, forward=True)
    proxy.fail("GET", 500, path="sandboxclaims/")
    gateway.session("s").execute("true")

    gateway.wait_for_audit(type="session-opened")
    gateway.session("s").run("true")
    gateway.stop()
    assert openings(gateway) == ["s"]


def test_the_replica_is_killed_and_makes_the_record_good_when_it_starts(lab):
    proxy = lab.api_proxy()
    gateway, other = lab.serve(kubeconfig=proxy.kubeconfig), lab.serve()
    gateway.session("recorded").run("true")
    other.session("anothers").run("true")
    create = proxy.hold("POST")
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.session("unrecorded").execute, "true")
        create.wait()
        gateway.kill()
    create.release()
    until(lambda: len(lab.cluster.claims(lab.namespace)) == 3, "the claim")

    gateway.start()
    gateway.wait_for_audit(type="session-opened", session="unrecorded")
    gateway.stop()
    assert (openings(gateway), openings(other)) == (["recorded", "unrecorded"], ["anothers"])
