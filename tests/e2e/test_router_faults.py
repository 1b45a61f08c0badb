"""A router that restarts, resets or trickles under load, and a sandbox whose answer is no result."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import httpx
import pytest
from aiohttp import web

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
    with pytest.raises(httpx.RemoteProtocolError):
        session.download("a")
    until(lambda: any("broke" in each.get("error", "") and "exit_code" not in each for each in shared.audit()))


def test_under_load_restarts_and_resets_run_no_command_twice_and_lose_no_record(lab):
    router, numbers, done = Unreliable(), count(), Event()
    gateway = lab.serve({"router": {"url": router.url}}, {"limits": {"requestsPerSecond": 100_000}})
    session, good = gateway.session(), router.plan

    def send():
        answers = []
        while not done.is_set():
            answers.append(session.execute(f"echo {next(numbers)}"))
        return answers

    def serves_some():
        seen = len(router.commands)
        until(lambda: len(router.commands) > seen + 20, "commands arrived")

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(send) for _ in range(6)]
        try:
            for _ in range(3):
                serves_some()
                router.behave([b'{"stdout": "'], "reset")
                serves_some()
                router.plan = good
                router.stop()
                time.sleep(0.3)
                router.start()
            serves_some()
        finally:
            done.set()
    router.stop()
    answers = [answer for caller in callers for answer in caller.result()]
    assert {(each.status_code, each.json().get("exit_code")) for each in answers} == {(200, 0), (200, 125), (503, None)}
    assert len(set(router.commands)) == len(router.commands)
    assert sum(answer.status_code == 200 for answer in answers) >= len(router.commands)
    gateway.wait_for_audit(len(answers), type="outcome")
