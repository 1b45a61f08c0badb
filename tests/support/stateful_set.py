"""A stand-in for the StatefulSet controller: it keeps a release's replicas running, so that `helm --wait` returns."""

import threading
from concurrent.futures import ThreadPoolExecutor

from support.kube import Object
from support.kubelet import Replica
from support.release import NAME, Installed


class StatefulSet:
    def __init__(self, release: Installed) -> None:
        self.replicas: list[Replica] = []
        self._release = release
        self._template: Object | None = None
        self._secrets: list[str] = []
        self._closing = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._following = self._thread.submit(self._follow)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        self._scale(0)
        self._following.result()

    def _follow(self) -> None:
        while not self._closing.wait(0.2):
            found = self._release.cluster.get("StatefulSet", self._release.namespace, NAME)
            # Replicas outlive it, as after `kubectl delete --cascade=orphan`.
            if found and "deletionTimestamp" not in found["metadata"]:
                self._reconcile(found)

    def _reconcile(self, found: Object) -> None:
        cluster, namespace = self._release.cluster, self._release.namespace
        spec, generation = found["spec"], found["metadata"]["generation"]
        secrets = [each["metadata"]["resourceVersion"] for each in cluster.list("Secret", namespace, "owner!=helm")]
        if spec["template"] != self._template:
            self._scale(0)
        elif secrets != self._secrets:
            for replica in self.replicas:
                replica.sync_volumes()
        self._template, self._secrets = spec["template"], secrets
        self._scale(spec["replicas"])
        if found["status"].get("observedGeneration") != generation:
            counts = ["replicas", "readyReplicas", "availableReplicas", "currentReplicas", "updatedReplicas"]
            status = {"observedGeneration": generation, **dict.fromkeys(counts, spec["replicas"])}
            cluster.patch("StatefulSet", namespace, NAME, {"status": status}, status=True)

    def _scale(self, count: int) -> None:
        while len(self.replicas) > count:
            replica = self.replicas.pop()
            replica.terminate()
            replica.wait_exit()
            replica.close()
        while len(self.replicas) < count:
            replica = Replica(self._release, len(self.replicas))
            replica.start()
            self.replicas.append(replica)
