"""Each router, each way of logging in to one, and each kind of runtime."""

import pytest

from support.wait import until

ROUTERS = [
    ("python-0.3", None),
    ("python-0.5", "token"),
    ("go", "tokenreview"),
    ("go", "scoped"),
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
    assert sdk.run(command)["stdout"] == {"shell": "it's 2\nb\n", "argv": "it's $((1 + 1)) ; echo b\n"}[configured]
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
