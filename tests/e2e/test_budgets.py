"""One tenant over its budget gets 429, while another tenant and its own admin are served."""

from contextlib import ExitStack

import pytest

from support.load import bystanders
from support.wait import until

PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


@pytest.fixture
def limited(lab):
    """Starts a gateway on which the tenant acme has the given limits, beside a tenant with traffic of its own."""
    with ExitStack() as stack:

        def start(**limits):
            tenants = [lab.tenant(limits=limits), lab.tenant("beta", lab.new_namespace())]
            gateway = lab.serve({"tenants": tenants})
            stack.enter_context(bystanders(gateway, subject="beta-agent"))
            return gateway

        yield start


def refused_for(response, budget):
    return response.status_code == 429 and budget in response.json()["detail"]


def test_uploads_that_stall_use_up_the_tenants_memory_until_they_end(limited):
    gateway = limited(memoryBytes=4 << 20)
    session = gateway.session()
    content_type = "multipart/form-data; boundary=b"
    stalled = [session.begin("/upload", PART + bytes(1_000_000), 9 << 20, content_type) for _ in range(2)]

    until(lambda: refused_for(session.upload("b", bytes(1 << 20)), "limits.memoryBytes"), "the memory to run out")
    assert gateway.client("admin").get("/v1/policies").status_code == 200

    for connection in stalled:
        connection.close()
    until(lambda: session.upload("b", bytes(1 << 20)).status_code == 200, "the memory to be given back")


def test_large_commands_use_up_the_tenants_analysis_time_and_small_ones_still_run(limited):
    session = limited(analysisSecondsPerMinute=1).session()
    dense = "sudo id; " + "".join(f"cat a{number} | wc; " for number in range(6000))

    assert any(refused_for(session.execute(dense), "limits.analysisSecondsPerMinute") for _ in range(1000))
    assert session.run("echo small")["stdout"] == "small\n"


def test_large_records_use_up_the_tenants_audit_budget(limited):
    gateway = limited(auditBytesPerMinute=50_000)
    session = gateway.session()
    assert all(session.execute("true").status_code == 200 for _ in range(60))

    assert session.run("true # " + "long " * 20_000)["exit_code"] == 0

    assert refused_for(session.execute("true"), "limits.auditBytesPerMinute")
    assert session.end().status_code == 204


def test_callers_without_a_credential_cannot_hold_every_connection(lab):
    gateway = lab.serve({"limits": {"connections": 4}})
    member = gateway.session()
    member.run("true")
    strangers = [gateway.client(subject=None) for _ in range(3)]
    assert all(stranger.get("/healthz").is_success for stranger in strangers)

    assert gateway.session().run("echo in", timeout=30)["stdout"] == "in\n"


def test_a_revoked_credential_loses_its_audit_stream(lab):
    gateway = lab.serve()
    with gateway.client("auditor").stream("GET", "/v1/audit?follow=true", timeout=60) as stream:
        assert stream.status_code == 200
        members = [member for member in lab.tenant()["members"] if member["subject"] != "auditor"]
        gateway.reconfigure(tenant={"members": members})
        stream.read()

    assert gateway.audit(type="audit-read")[0]["subject"] == "auditor"


def test_a_refused_scope_header_is_recorded_with_its_tenant_and_peer(gateway):
    assert gateway.session().execute("true", headers={"X-Scope-org": "ops"}).status_code == 403

    [record] = gateway.wait_for_audit(type="refused")
    assert (record["tenant"], record["subject"], record["peer"]) == ("acme", "agent", "127.0.0.1")
