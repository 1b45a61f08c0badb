"""Each router, each way of logging in to one, and each kind of runtime."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from support.wait import until

ROUTERS = [
    ("python-0.3", None),
    ("python-0.5", "token"),
    ("go", "tokenreview"),
    ("go", "scoped"),
    ("go", "scoped-v2"),
    ("go", "mtls"),
]


@pytest.mark.parametrize(("flavour", "auth"), ROUTERS)
def test_every_endpoint_works_and_the_callers_headers_stay_behind(lab, cluster, namespace, flavour, auth):
    router = lab.new_router(flavour, auth)
    gateway = lab.serve(router=router)
    token, sandbox = gateway.token(), cluster.create_sandbox(namespace)
    private = {"X-Sandbox-Pod-IP": "198.19.0.9", "X-Sandbox-UID": "another", "Cookie": "a=b", "X-Custom": "c"}

    for target in ({"session": "one"}, {"sandbox": sandbox}):
        client = gateway.client(token=token, headers=private, **target)
        assert client.upload("notes/a b.txt", b"hello").status_code == 200
        assert client.run("cat 'notes/a b.txt'")["stdout"] == "hello"
        assert client.download("notes/a b.txt").content == b"hello"
        assert client.exists("notes/a b.txt").json()["exists"]
        assert [entry["name"] for entry in client.list("notes").json()] == ["a b.txt"]

    assert len(router.seen) == 10
    for seen in router.seen:
        assert [name for name in [*private, "X-Session-ID"] if name in seen.headers] == []
        assert token not in str(seen.headers)
        assert (seen.headers["X-Sandbox-Namespace"], seen.headers["X-Sandbox-Port"]) == (namespace, "8888")


@pytest.mark.parametrize("auth", ["scoped", "scoped-v2"])
def test_scoped_tokens_reach_a_sandbox_that_has_no_service(lab, auth):
    namespace = lab.new_namespace(service=False)
    gateway = lab.serve(tenant={"namespace": namespace}, router=lab.new_router("go", auth))

    assert gateway.session().run("echo ok")["stdout"] == "ok\n"


def test_the_first_command_waits_until_the_runtime_listens(gateway, router):
    router.runtimes_listen = False
    session = gateway.session()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(session.run, "echo ok")
        until(lambda: router.probes > 2, "the gateway kept probing")
        assert router.seen == []
        router.runtimes_listen = True
        assert first.result()["stdout"] == "ok\n"

    probes = router.probes
    session.run("true")
    assert (router.probes, len(router.commands)) == (probes, 2)


def test_a_runtime_that_never_listens_gets_no_command(serve, router):
    session = serve(tenant={"readySeconds": 3}).session()
    until(lambda: session.put(f"/v1/sessions/{session.session_id}").is_success, "the sandbox to be ready")
    router.runtimes_listen = False

    response = session.execute("true")

    assert (response.status_code, router.seen) == (503, [])
    assert "runtime did not answer" in response.json()["detail"]


def test_the_go_routers_timeout_is_named_and_the_command_is_not_sent_again(gateway, router):
    router.reply(502, {"detail": "Could not connect to the backend sandbox: box"}, delay=2.5)

    result = gateway.session().run("sleep 600")

    assert (result["exit_code"], len(router.seen)) == (124, 1)
    assert "--response-header-timeout" in result["stderr"]


def test_a_download_passes_its_range_on_and_is_recorded_with_its_hash(gateway, router):
    router.reply(206, b"bcd", {"Content-Range": "bytes 1-3/5"})

    response = gateway.session().download("a", headers={"Range": "bytes=1-3"})

    assert (response.status_code, response.headers["Content-Range"]) == (206, "bytes 1-3/5")
    assert router.seen[0].headers["Range"] == "bytes=1-3"
    [outcome] = gateway.wait_for_audit(type="outcome")
    assert (outcome["size"], outcome["sha256"]) == (3, sha256(b"bcd").hexdigest())


def test_a_key_for_scoped_tokens_has_32_bytes(lab):
    def serve(length):
        (key := lab.dir / f"key-{length}").write_text("k" * length + "\n")
        return lab.serve({"router": {"tokenFile": None, "scopedTokenKeyFile": key}})

    assert serve(32).client().get("/healthz").is_success
    with pytest.raises(RuntimeError, match="at least 32 bytes"):
        serve(31)


def test_a_rotated_router_token_is_picked_up(gateway, router):
    session = gateway.session()
    assert session.run("true")["exit_code"] == 0

    router.auth.rotate()

    until(lambda: session.run("true")["exit_code"] == 0, "the new token to be used")


def test_a_router_that_refuses_the_gateway_is_not_blamed_on_the_caller(lab):
    wrong = lab.dir / "wrong-token"
    wrong.write_text("wrong")
    session = lab.serve({"router": {"tokenFile": wrong}}).session()

    result, listing = session.run("true"), session.list()

    assert (result["exit_code"], listing.status_code) == (125, 502)
    assert "401" in result["stderr"]
    assert "401" in listing.json()["detail"]


def test_a_router_with_an_untrusted_certificate_gets_nothing(lab):
    router = lab.new_router("go", "mtls")
    gateway = lab.serve({"router": {"caFile": lab.authority().ca_file}}, router=router)

    response = gateway.session().execute("true")

    assert response.status_code == 503
    assert "certificate" in response.json()["detail"]
    assert router.seen == []


def test_an_unreachable_router_is_a_warning_and_then_a_503_until_it_returns(serve, router):
    router.stop()
    gateway = serve()
    gateway.wait_for_log("router")
    session = gateway.session()

    for _ in range(2):
        for response in (session.execute("true"), session.list()):
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        router.start()
        assert session.run("echo back")["stdout"] == "back\n"
        router.stop()


def test_a_router_url_that_leads_to_a_gateway_is_fatal(serve, gateway):
    looped = serve({"router": {"url": gateway.url}}, wait=False)

    assert looped.wait_exit() != 0
    assert "router.url" in looped.stderr


@pytest.mark.parametrize("configured", ["shell", "argv"])
@pytest.mark.parametrize("actual", ["shell", "argv"])
def test_a_command_means_what_was_checked_whichever_runtime_gets_it(lab, cluster, configured, actual):
    namespace = lab.new_namespace(runtime=actual)
    gateway = lab.serve(tenant={"namespace": namespace, "runtime": configured})
    session, sdk = gateway.session(), gateway.client(sandbox=cluster.create_sandbox(namespace))
    command = """echo "it's" $((1 + 1)) ; echo b"""

    assert session.run(command)["stdout"] == "it's 2\nb\n"
    result = sdk.run(command)
    if (configured, actual) == ("argv", "shell"):
        assert (result["exit_code"], "set the tenant's runtime to shell" in result["stderr"]) == (125, True)
        assert sdk.run("echo 'a && b'")["stdout"] == "a && b\n"
    else:
        assert result["stdout"] == {"shell": "it's 2\nb\n", "argv": "it's $((1 + 1)) ; echo b\n"}[configured]
    for client in (session, sdk):
        assert client.run("sh -c 'echo a | tr a A'")["stdout"] == "A\n"
        assert lab.router.commands[-1] == "sh -c 'echo a | tr a A'"
        client.run("echo ; mkdir .cognition")
        assert not client.exists(".cognition").json()["exists"]


@pytest.mark.parametrize(("fault", "status"), [("500", 502), ("502", 502), ("504", 504), ("drop", 502)])
def test_a_failed_file_request_is_reported_and_not_sent_again(gateway, router, fault, status):
    session = gateway.session()
    router.inject(fault, times=2)

    assert [session.upload("a", b"x").status_code, session.download("a").status_code] == [status, status]
    assert len(router.seen) == 2
