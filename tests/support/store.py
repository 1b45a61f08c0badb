"""A cache of cluster objects that watches keep current, with one thread that acts on it."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from support.kube import ApiError, Kube, Object, Objects
from support.server import LOOP


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str


def key_of(resource: Object) -> Key:
    return Key(resource["kind"], resource["metadata"]["namespace"], resource["metadata"]["name"])


def owner_of(resource: Object) -> Object:
    return next(iter(resource["metadata"].get("ownerReferences", [])), {})


def _version(resource: Object) -> int:
    return int(resource["metadata"]["resourceVersion"])


class Store:
    """Calls `reconcile` for each object that `affected` names after a change, and again if the API server refuses."""

    def __init__(
        self, kube: Kube, affected: Callable[[Object], Iterable[Key]], reconcile: Callable[[Key], None]
    ) -> None:
        self._kube = kube
        self._affected = affected
        self._reconcile = reconcile
        self._objects: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
        self._owned: dict[str | None, dict[Key, Object]] = defaultdict(dict)
        self._queued: set[Key] = set()
        self._worker = ThreadPoolExecutor(1, "controller")
        self._stopped = threading.Event()

    def watch(self, kind: str) -> None:
        def follow() -> None:
            while not self._stopped.wait(0.2):
                with suppress(httpx.HTTPError, ApiError):
                    for event, content in self._kube.watch(kind):
                        self._submit(self._apply, kind, event, content)

        threading.Thread(target=follow, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._worker.shutdown(cancel_futures=True)

    def call(self, work: Callable[[], object]) -> None:
        """Runs `work` on the store's thread, where the methods below belong, and waits for it."""
        self._worker.submit(work).result()

    def get(self, key: Key) -> Object | None:
        return self._objects[key.kind, key.namespace].get(key.name)

    def all(self, kind: str, namespace: str) -> Objects:
        return list(self._objects[kind, namespace].values())

    def owned_by(self, owner: Object) -> Objects:
        return list(self._owned[owner["metadata"]["uid"]].values())

    def keep(self, resource: Object) -> Object:
        """Caches what a write returned, unless the watch is ahead."""
        key = key_of(resource)
        known = self.get(key)
        if not known or _version(known) < _version(resource):
            if known:
                self._forget(known)
            self._objects[key.kind, key.namespace][key.name] = resource
            self._owned[owner_of(resource).get("uid")][key] = resource
            self._changed(resource)
        return resource

    def queue(self, key: Key) -> None:
        if key not in self._queued:
            self._queued.add(key)
            self._submit(self._work, key)

    def queue_later(self, key: Key, seconds: float) -> None:
        LOOP.call_soon_threadsafe(LOOP.call_later, seconds, self._submit, self.queue, key)

    def _submit(self, work: Callable[..., None], *arguments: Any) -> None:
        def report(done: Future[None]) -> None:
            if not done.cancelled() and (error := done.exception()):
                logging.error("the stand-in controller failed", exc_info=error)

        # Raised once the worker has shut down.
        with suppress(RuntimeError):
            self._worker.submit(work, *arguments).add_done_callback(report)

    def _work(self, key: Key) -> None:
        self._queued.discard(key)
        try:
            self._reconcile(key)
        except (httpx.TransportError, ApiError):
            self.queue_later(key, 0.2)

    def _apply(self, kind: str, event: str, content: Any) -> None:
        if event == "LISTED":
            listed = set(map(key_of, content["items"]))
            cached = [each for group in self._objects.values() for each in group.values() if each["kind"] == kind]
            for resource in cached:
                # A write of the store's own can be newer than the list.
                if key_of(resource) not in listed and _version(resource) <= _version(content):
                    self._forget(resource)
            for resource in content["items"]:
                self.keep(resource)
        elif event == "DELETED":
            self._forget(content)
        else:
            self.keep(content)

    def _forget(self, resource: Object) -> None:
        key = key_of(resource)
        known = self.get(key)
        if known and known["metadata"]["uid"] == resource["metadata"]["uid"]:
            del self._objects[key.kind, key.namespace][key.name]
            del self._owned[owner_of(known).get("uid")][key]
            self._changed(known)

    def _changed(self, resource: Object) -> None:
        for key in self._affected(resource):
            self.queue(key)
