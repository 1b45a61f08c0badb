"""Steady traffic, beside which a test causes its fault."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

from support.client import Client
from support.gateway import Gateway
from support.wait import until

# Leaves a small machine's cores to the test itself.
PAUSE_SECONDS = 0.02


class Traffic:
    def __init__(self, calls: Sequence[Callable[[], Hashable]], pool: ThreadPoolExecutor, done: Event) -> None:
        def repeat(call: Callable[[], Hashable], results: list[Hashable]) -> None:
            while not done.wait(PAUSE_SECONDS):
                results.append(call())

        self._results: list[list[Hashable]] = [[] for _ in calls]
        self.callers = [pool.submit(repeat, *each) for each in zip(calls, self._results, strict=True)]

    @property
    def seen(self) -> Counter[Hashable]:
        """How often the calls have returned each result."""
        return Counter(result for results in self._results for result in results)

    def progress(self) -> None:
        """Waits until every caller has begun and ended another call. Raises what a call has raised."""
        before = list(map(len, self._results))

        def moved() -> bool:
            for caller in filter(Future.done, self.callers):
                caller.result()
            return all(len(results) > count + 1 for results, count in zip(self._results, before, strict=True))

        until(moved, "the background traffic")


@contextmanager
def steady(*calls: Callable[[], Hashable]) -> Iterator[Traffic]:
    """Repeats each call on a thread of its own, from before the block until after it."""
    done = Event()
    with ThreadPoolExecutor(len(calls)) as pool:
        try:
            traffic = Traffic(calls, pool, done)
            traffic.progress()
            yield traffic
            traffic.progress()
        finally:
            done.set()
    for caller in traffic.callers:
        caller.result()


@contextmanager
def bystanders(*gateways: Gateway, subject: str = "agent") -> Iterator[Traffic]:
    """Two sessions on each gateway run commands throughout, and every one must succeed."""

    def echo(session: Client) -> str:
        answer = session.execute("echo served")
        return str(answer.json().get("stdout") or answer.text)

    sessions = [gateway.session(subject=subject) for gateway in gateways * 2]
    with steady(*(partial(echo, session) for session in sessions)) as traffic:
        yield traffic
    print(f"bystanders saw {dict(traffic.seen)}")
    assert set(traffic.seen) == {"served\n"}, traffic.seen
