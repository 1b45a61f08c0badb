"""Timeouts, commands that take long, and callers that leave."""

import json

import pytest

from support.wait import until

UNTIL_RELEASED = "touch started; until [ -e release ]; do sleep 0.1; done; echo done; exit 7"


@pytest.mark.parametrize("flavour", ["python-0.5", "go"])
def test_the_callers_timeout_is_passed_on_and_kept_even_if_the_router_ignores_it(lab, flavour):
    router = lab.new_router(flavour)
    gateway = lab.serve(router=router)

    response = gateway.session().execute("sleep 600", headers={"X-Sandbox-Timeout": "0.5"})

    assert response.json()["exit_code"] == 124
    assert "may still be running" in response.json()["stderr"]
    assert [seen.headers["X-Sandbox-Timeout"] for seen in until(lambda: router.seen)] == ["0.5"]
    assert gateway.wait_for_audit(type="outcome")[0]["exit_code"] == 124


def test_the_timeout_holds_for_files_and_must_be_a_positive_number(gateway, router):
    session = gateway.session()
    for bad in ("0", "-1", "soon", "nan"):
        response = session.execute("true", headers={"X-Sandbox-Timeout": bad})
        assert response.status_code == 400
        assert "x-sandbox-timeout" in response.json()["detail"].lower()
    assert session.run("true", headers={"X-Sandbox-Timeout": "1e300"})["exit_code"] == 0
    router.inject("stall")
    assert session.download("a", headers={"X-Sandbox-Timeout": "0.2"}).status_code == 504


def test_a_large_upload_keeps_the_callers_timeout(gateway, router):
    router.inject("stall")

    assert gateway.session().upload("a", bytes(3 << 20), headers={"X-Sandbox-Timeout": "1"}).status_code == 504


def test_a_command_that_never_ends_gives_up_its_slot_at_the_tenants_limit(serve):
    session = serve(tenant={"limits": {"commandSeconds": 1, "inFlight": 1}}).session()

    assert session.run("sleep 600")["exit_code"] == 124
    until(lambda: session.exists("a").status_code == 200, "the slot to be free")


def test_ending_a_session_ends_its_commands_even_when_every_slot_is_taken(serve, router):
    gateway = serve(tenant={"limits": {"inFlight": 1}})
    session = gateway.session()
    router.inject("stall", after_running=False)
    with session.stream("POST", "/execute", json={"command": "sleep 600"}) as response:
        assert session.execute("true").status_code == 429
        assert gateway.client("admin").get("/v1/policies").status_code == 200

        assert session.end().status_code == 204
        result = json.loads(response.read())

    assert (result["exit_code"], "session ended" in result["stderr"]) == (125, True)


def test_a_silent_command_sends_white_space_so_that_proxies_keep_waiting(gateway):
    session = gateway.session()
    with session.stream("POST", "/execute", json={"command": UNTIL_RELEASED}) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == b" "
        session.upload("release", b"")
        assert json.loads(b"".join(chunks))["exit_code"] == 7


@pytest.mark.portable
def test_a_silent_command_outlasts_the_limits_on_connections(serve):
    session = serve({"limits": {"headerSeconds": 2, "bodyStallSeconds": 2}}).session()

    assert session.run("sleep 5; echo done")["stdout"] == "done\n"


@pytest.mark.parametrize("way", ["session", "sandbox"])
def test_the_head_arrives_while_the_command_runs(gateway, cluster, namespace, way):
    client = gateway.session() if way == "session" else gateway.client(sandbox=cluster.create_sandbox(namespace))

    with client.stream("POST", "/execute", json={"command": UNTIL_RELEASED}) as response:
        assert response.status_code == 200
        client.upload("release", b"")
        assert json.loads(response.read()) == {"stdout": "done\n", "stderr": "", "exit_code": 7}


def test_a_command_keeps_its_slot_and_gets_its_record_after_its_caller_leaves(serve, cluster, namespace):
    gateway, sandbox = serve(tenant={"limits": {"inFlight": 1}}), cluster.create_sandbox(namespace)
    pod = cluster.controller.pod(namespace, sandbox)
    with gateway.client(sandbox=sandbox).stream("POST", "/execute", json={"command": UNTIL_RELEASED}) as response:
        request = response.headers["X-Request-ID"]
        until(pod.path("started").exists)

    client = gateway.client(sandbox=sandbox)
    assert [client.execute("true").status_code for _ in range(5)] == [429] * 5
    assert gateway.audit(type="outcome", request=request) == []

    pod.path("release").touch()
    assert gateway.wait_for_audit(type="outcome", request=request)[0]["exit_code"] == 7
    until(lambda: client.execute("true").status_code == 200, "the slot to be free")


@pytest.mark.portable
def test_a_large_result_arrives_whole(gateway):
    result = gateway.session().run("""yes 'é"\\' | head -n 500000; echo end >&2; exit 3""")

    assert result == {"stdout": 'é"\\\n' * 500_000, "stderr": "end\n", "exit_code": 3}


@pytest.mark.parametrize(
    "body", ["<html>", '{"stdout": "cut', "{}", '{"stdout": "' + "x" * 1_000_000, '{"exit_code": 0, nonsense}'], ids=len
)
def test_an_answer_that_is_no_result_becomes_an_exit_code(gateway, router, body):
    router.reply(200, body)

    assert gateway.session().run("true")["exit_code"] == 125
