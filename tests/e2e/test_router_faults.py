"""A router that restarts, resets or trickles under load, and a sandbox whose answer is no result."""

import asyncio
import json
from itertools import count

import httpx
import pytest
from aiohttp import web

from support.load import steady
from support.server import Server, drop
from support.wait import until


class Unreliable(Server):
    """Answers with `pieces`, pausing between them, and then ends as `ending` says."""

    def __init__(self):
        self.commands = []
        self.behave([b'{"stdout": "", "stderr": "", "exit_code": 0}'])
        super().__init__()

    def behave(self, pieces, ending="finish", pause=0.0):
        self.plan = pieces, ending, pause

    async def handle(self, request):
        pieces, ending, pause = self.plan
        if request.method == "POST":
            self.commands.append((await request.json())["command"])
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(pause)
        if ending == "stall":
            await asyncio.Event().wait()
        if ending == "reset":
            drop(request)
        return response


@pytest.fixture(scope="module")
def unreliable():
    router = Unreliable()
    yield router
    router.stop()


@pytest.fixture(scope="module")
def shared(module_lab, unreliable):
    return module_lab.serve({"router": {"url": unreliable.url}})


@pytest.fixture(scope="module")
def session(shared):
    return shared.session()


def test_a_result_that_trickles_in_arrives_whole(unreliable, session):
    result = {"stdout": 'é"\n', "stderr": "", "exit_code": 3}
    unreliable.behave([bytes([byte]) for byte in json.dumps(result, ensure_ascii=False).encode()], pause=0.03)
    assert session.run("true") == result


@pytest.mark.parametrize(("ending", "code"), [("reset", 125), ("finish", 125), ("stall", 124)])
@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_result_that_breaks_off_is_still_json_with_an_exit_code(unreliable, session, size, ending, code):
    unreliable.behave([b'{"stdout": "' + b"x" * size + b"\\u00"], ending, pause=0.2)
    result = session.run("true", headers={"X-Sandbox-Timeout": "2" if ending == "stall" else "60"})
    assert (result["exit_code"], "may still be running" in result["stderr"]) == (code, True)
    assert set(result["stdout"]) == (set("x") if size > 10 else set())


@pytest.mark.parametrize("body", [b"", b"<html>Welcome</html>", b'{"stdout": ""}', b"[" * 2_000_000], ids=len)
def test_an_answer_that_is_no_result_is_a_failure(unreliable, session, body):
    unreliable.behave([body])
    assert session.run("true")["exit_code"] == 125


def test_a_download_that_breaks_off_never_looks_whole(unreliable, shared, session):
    unreliable.behave([b"half"], "reset", pause=0.2)
    with pytest.raises(httpx.TransportError):
        session.download("a")
    until(lambda: any("broke" in each.get("error", "") and "exit_code" not in each for each in shared.audit()))


def test_under_load_restarts_resets_and_trickles_run_no_command_twice_and_lose_no_record(lab):
    router, numbers = Unreliable(), count()
    gateway = lab.serve({"router": {"url": router.url}})
    session, good = gateway.session(), router.plan
    served, broken, trickled, refused = (200, 0), (200, 125), (200, 3), (503, None)

    def send():
        answer = session.execute(f"echo {next(numbers)}")
        return answer.status_code, answer.json().get("exit_code")

    def expect(result):
        before = traffic.seen[result]
        until(lambda: traffic.seen[result] > before + 10, f"answers like {result}")

    with steady(*[send] * 6) as traffic:
        for _ in range(3):
            router.behave([b'{"stdout": "'], "reset")
            expect(broken)
            router.behave([bytes([byte]) for byte in b'{"stdout": "", "stderr": "", "exit_code": 3}'], pause=0.005)
            expect(trickled)
            router.stop()
            expect(refused)
            router.plan = good
            router.start()
            expect(served)
    router.stop()
    print(f"the callers saw {dict(traffic.seen)}")
    assert set(traffic.seen) == {served, broken, trickled, refused}
    assert len(set(router.commands)) == len(router.commands) <= traffic.seen.total() - traffic.seen[refused]
    gateway.wait_for_audit(traffic.seen.total(), type="outcome")
