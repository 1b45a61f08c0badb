"""The limits on requests and connections, each from both sides, and callers that stall or vanish."""

import hashlib
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from h2.connection import H2Connection
from h2.events import StreamReset

from support.load import bystanders
from support.wait import until

MIB = 1 << 20
UPLOAD_LIMIT = 3 * MIB
PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}


def wait_idle(gateway):
    until(lambda: "sandgate_requests_in_flight 0" in gateway.metrics(), "no request was in flight")


@pytest.fixture(scope="module")
def shared(module_lab):
    return module_lab.serve(tenant={"limits": {"uploadBytes": UPLOAD_LIMIT}})


@pytest.fixture(scope="module")
def session(shared):
    return shared.session()


def test_headers(session):
    assert session.get("/v1/sessions", headers={"X-Padding": "x" * 100_000}).status_code == 200
    assert session.get("/v1/sessions", headers={"X-Padding": "x" * 300_000}).status_code == 431


def test_the_number_of_headers(session):
    def status(count):
        return session.get("/v1/sessions", headers={f"X-{n}": "1" for n in range(count)}).status_code

    assert (status(90), status(101)) == (200, 431)


def test_the_requests_at_once_on_an_http2_connection(session):
    link = H2Connection()
    link.initiate_connection()
    headers = [(":method", "POST"), (":path", "/execute"), (":scheme", "http"), (":authority", "gateway")]
    headers += [(name, session.headers[name]) for name in ("authorization", "x-session-id")]
    # They all wait for their bodies, and go out before the client has read the limit.
    streams = range(1, 2 * 201, 2)
    for stream in streams:
        link.send_headers(stream, headers)
    with session.connect() as wire:
        wire.sendall(link.data_to_send())
        events = (event for data in iter(lambda: wire.recv(1 << 16), b"") for event in link.receive_data(data))
        assert next(event.stream_id for event in events if isinstance(event, StreamReset)) == streams[200]


def test_a_session_id(shared):
    assert [shared.client().delete(f"/v1/sessions/{'s' * size}").status_code for size in (256, 257)] == [204, 400]


def test_a_sandboxs_name(shared):
    assert [shared.client(sandbox="s" * size).list().status_code for size in (63, 64)] == [404, 400]


def test_a_commands_body(session):
    def status(size):
        return session.post("/execute", content=b'{"command": "true"}'.ljust(size)).status_code

    assert (status(MIB), status(MIB + 1)) == (200, 413)


def test_the_longest_command_runs_and_a_longer_one_is_refused_with_advice(session):
    longest = "echo ran #".ljust(128 * 1024 - 1 - len("sh -c ''"), "x")
    assert session.run(longest)["stdout"] == "ran\n"
    answer = session.execute(longest + "x")
    assert (answer.status_code, "upload" in answer.json()["detail"]) == (413, True)


@pytest.mark.parametrize("size", [0, MIB, MIB + 1, UPLOAD_LIMIT])
def test_an_upload_within_the_limit_arrives_whole_and_its_hash_is_recorded(shared, session, size):
    content = (b"\r\n--b\r\n\0\xff" * size)[:size]
    request = session.upload("within", content).raise_for_status().headers["x-request-id"]
    assert session.download("within").content == content
    assert hashlib.sha256(content).hexdigest() in str(shared.wait_for_audit(2, request=request)[1])


@pytest.mark.parametrize("size", [UPLOAD_LIMIT + 1, 10 * UPLOAD_LIMIT])
def test_an_upload_past_the_limit_writes_nothing(session, size):
    answer = session.upload("past", b"x" * size)
    assert (answer.status_code, "limits.uploadBytes" in answer.json()["detail"]) == (413, True)
    assert session.exists("past").json()["exists"] is False


@pytest.mark.parametrize("size", [10, 2 * MIB])
@pytest.mark.parametrize(
    ("tail", "cause"), [(b"\r\n" + PART % b".cognition/a" + b"x\r\n--b--\r\n", "second part"), (b"", "incomplete")]
)
def test_an_upload_with_a_bad_tail_writes_nothing(session, size, tail, cause):
    answer = session.post("/upload", content=PART % b"tail" + b"x" * size + tail, headers=MULTIPART)
    assert (answer.status_code, cause in answer.json()["detail"]) == (400, True), answer.text
    assert [session.exists(path).json()["exists"] for path in ("tail", ".cognition/a")] == [False, False]


def test_a_parts_headers_have_room_for_the_longest_name(session):
    def answer(length):
        return session.upload(("d/" * length)[: length - 1] + "f", b"x")

    assert (answer(4096).headers["x-sandgate-decision"], answer(4097).status_code) == ("allow", 400)


def test_the_whole_of_an_upload_is_searched_for_credentials(session):
    key = b"AKIA" + b"Q7ZT4LMW3XKE5RBN"
    assert [session.upload("key", key.rjust(size)).status_code for size in (MIB, MIB + 1, 3 * MIB)] == [403] * 3


def test_an_upload_that_never_comes_to_its_part_is_refused(session):
    answer = session.post("/upload", content=b"x" * 2 * MIB, headers=MULTIPART)
    assert (answer.status_code, "not found" in answer.json()["detail"]) == (400, True)


def test_the_reason_for_denying_a_large_upload_reaches_the_caller(session):
    answer = session.upload(".cognition/a", b"x" * UPLOAD_LIMIT)
    assert (answer.status_code, answer.json()["denial"]["policy"]) == (403, "protected-paths")


def test_a_result_larger_than_the_window_streams_with_its_exit_code(shared, session):
    answer = session.execute("yes 'é\"' | head -n 700000; exit 3")
    assert answer.json()["stdout"] == 'é"\n' * 700_000
    assert shared.wait_for_audit(2, request=answer.headers["x-request-id"])[1]["exit_code"] == 3


def test_a_routers_reason_is_quoted_up_to_a_length(module_lab, session):
    for length in (300, 301):
        module_lab.router.reply(502, {"detail": "é" * length})
        assert session.list().json()["detail"].count("é") == 300


def test_a_tenants_rate_is_its_own(lab):
    tenants = [lab.tenant(limits={"requestsPerSecond": 2}), lab.tenant("beta", lab.new_namespace())]
    gateway = lab.serve({"tenants": tenants})
    acme, beta = gateway.client(), gateway.client("beta-agent")
    assert [acme.get("/v1/sessions").status_code for _ in range(2)] == [200, 200]
    refusal = until(lambda: next((a for a in (acme.get("/v1/sessions") for _ in range(9)) if a.is_error), None))
    assert (refusal.status_code, "limits.requestsPerSecond" in refusal.text) == (429, True)
    assert beta.get("/v1/sessions").status_code == 200
    until(lambda: acme.get("/v1/sessions").is_success, "the rate recovered")


def test_a_command_keeps_its_slot_after_its_caller_has_left(lab):
    gateway = lab.serve(tenant={"limits": {"inFlight": 1}})
    session = gateway.session(headers={"Connection": "close"})
    session.run("true")
    wait_idle(gateway)
    with session.begin("/execute", b'{"command": "until [ -e go ]; do sleep 0.1; done; exit 7"}') as caller:
        assert caller.recv(12) == b"HTTP/1.1 200"
    until(lambda: "sandgate_connections 0" in gateway.metrics(), "the caller to be missed")
    refusal = session.execute("true")
    assert (refusal.status_code, "limits.inFlight" in refusal.text) == (429, True)
    (sandbox,) = lab.cluster.sandboxes(lab.namespace)
    lab.cluster.controller.pod(lab.namespace, sandbox["metadata"]["name"]).path("/workspace/go").touch()
    assert gateway.wait_for_audit(exit_code=7)[0]["caller_left"] is True
    until(lambda: session.execute("true").is_success, "the slot was free")


def test_callers_that_stall_or_vanish_hold_nothing(lab):
    gateway = lab.serve({"limits": {"headerSeconds": 3, "bodyStallSeconds": 3}})
    session = gateway.session(headers={"Connection": "close"})
    with bystanders(gateway):
        session.begin("/upload", PART % b"half" + bytes(5 * MIB), 9 * MIB, MULTIPART["Content-Type"]).close()
        with session.begin("/execute", b'{"command": "until [ -e go ]; do sleep 0.1; done; exit 4"}'):
            until(lambda: any("exit 4" in command for command in lab.router.commands), "the command")
        with (
            session.stream("POST", "/execute", json={"command": "head -c 30000000 /dev/zero | tr '\\0' x; exit 5"}),
            session.connect() as silent,
            session.connect() as trickling,
            session.begin("/execute", b"{", 100) as stalled,
        ):
            with pytest.raises(ConnectionError):
                for byte in b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 2000:
                    trickling.send(bytes([byte]))
                    time.sleep(0.05)
            assert silent.recv(1) == b""
            assert b"The body stalled" in stalled.makefile("rb").read()
            assert gateway.wait_for_audit(exit_code=5)[0]["caller_left"] is True
        session.upload("go", b"")
        assert gateway.wait_for_audit(exit_code=4)[0]["caller_left"] is True
    wait_idle(gateway)
    assert session.exists("half").json()["exists"] is False


def test_ten_thousand_idle_connections_crowd_nobody_out(lab):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 12_000:
        pytest.skip("the hard limit on open files is too low")
    gateway = lab.serve({"limits": {"headerSeconds": 600}})
    client = gateway.client()
    with bystanders(gateway) as traffic, ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(10_000):
            held.enter_context(client.connect())
        until(lambda: "sandgate_connections 10002" in gateway.metrics(), "all to be accepted")
        traffic.progress()
        assert gateway.session().run("true")["exit_code"] == 0
    until(lambda: "sandgate_connections 3.0" in gateway.metrics(), "the idle ones to be let go")


def test_a_connection_past_the_limit_waits_for_a_free_one(lab):
    gateway = lab.serve({"limits": {"connections": 3}})
    with ExitStack() as held, ThreadPoolExecutor() as pool:
        first, *_ = [held.enter_context(gateway.client().connect()) for _ in range(3)]
        waiting = pool.submit(gateway.client().get, "/healthz")
        time.sleep(0.5)
        assert not waiting.done()
        first.close()
        assert waiting.result().status_code == 200
