"""A real Kubernetes control plane on loopback, with a stand-in for the sandbox controller."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx

from support import crds, tools
from support.certificates import Authority
from support.controller import Controller
from support.kube import GROUPS, Kube, Objects, write_kubeconfig
from support.process import Process, answers, free_port
from support.transport import PerThread

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"], "omitStages": ["RequestReceived"]}],
}


class Cluster(Kube):
    """`api` is "v1beta1", "v1alpha1", or "none" for a cluster without the CRDs."""

    def __init__(self, folder: Path, api: str, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self._processes: list[Process] = []
        self._port = free_port()
        self._authority = Authority(folder)
        self.url = f"https://127.0.0.1:{self._port}"
        self.ca_file = self._authority.ca_file
        self.tls = self._authority.context()
        self._server = {"server": self.url, "certificate-authority": str(self.ca_file)}

        token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        http = httpx.Client(
            base_url=self.url,
            transport=PerThread(verify=self.tls),
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )
        super().__init__(http, api, write_kubeconfig(folder / "admin.kubeconfig", self._server, token))

        self._certificate = self._authority.issue("kube-apiserver")
        self._etcd_url = self._start_etcd()
        self.start()
        for definition in crds.definitions(api):
            self.create(definition)
        self._wait_for_crds()
        # It looks for new kinds only twice a minute, so it starts after the CRDs.
        self._start_controller_manager()
        self.controller = Controller(self, folder / "pods")
        if api != "none":
            self.controller.start()
            cleanup.callback(self.controller.stop)

    def start(self) -> None:
        self._api_server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--tls-cert-file={self._certificate.cert_file}",
            f"--tls-private-key-file={self._certificate.key_file}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-jwks-uri={self.url}/openid/v1/jwks",
            f"--service-account-key-file={self._certificate.cert_file}",
            f"--service-account-signing-key-file={self._certificate.key_file}",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=requests.jsonl",
            "--enable-priority-and-fairness=false",
            # The cache needs progress notifications, which this etcd lacks.
            "--watch-cache=false",
        )
        self._api_server.wait_for(partial(answers, self.http, "/readyz"), "the API server was ready")

    def stop(self) -> None:
        """Stops the API server. Its data and the sandboxes stay."""
        self._api_server.kill()

    @contextmanager
    def outage(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()
            self._wait_for_crds()

    def give_way(self) -> None:
        """From now on the control plane runs only on a core that is idle, as if it had machines of its own."""
        for process in self._processes:
            for thread in Path(f"/proc/{process.popen.pid}").glob("task/*"):
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))

    def compact(self) -> None:
        """Drops etcd's history, so that the API server expires any watch that resumes from before now."""
        revision = self.request("GET", self.path("Namespace", None), params={"limit": 1})["metadata"]["resourceVersion"]
        compaction = {"revision": revision, "physical": True}
        httpx.post(f"{self._etcd_url}/v3/kv/compaction", json=compaction, trust_env=False).raise_for_status()

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        file = self._folder / f"{namespace}.{service_account}.kubeconfig"
        return write_kubeconfig(file, self._server, self.token(namespace, service_account), namespace)

    def requests(self, namespace: str, service_account: str) -> Objects:
        """What a ServiceAccount has asked of the API server, oldest first."""
        user = f'"system:serviceaccount:{namespace}:{service_account}"'
        with (self._folder / "requests.jsonl").open() as log:
            events = [json.loads(line) for line in log if user in line and line.endswith("\n")]
        # A watch is logged when it starts and again when it ends.
        return [
            {
                "verb": event["verb"],
                "code": event.get("responseStatus", {}).get("code"),
                "group": event.get("objectRef", {}).get("apiGroup", ""),
                **{
                    key: event.get("objectRef", {}).get(key) for key in ("resource", "subresource", "namespace", "name")
                },
            }
            for event in {event["auditID"]: event for event in events}.values()
        ]

    def _spawn(self, program: str, *arguments: str) -> Process:
        # These live for one run, so they trade memory for less time in Go's collector.
        process = Process([tools.program(program), *arguments], self._folder / program, {"GOGC": "300"})
        self._cleanup.callback(process.kill)
        self._processes.append(process)
        return process

    def _start_etcd(self) -> str:
        url = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        etcd = self._spawn(
            "etcd",
            "--data-dir=etcd-data",
            "--unsafe-no-fsync",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        with httpx.Client(trust_env=False) as http:
            etcd.wait_for(partial(answers, http, f"{url}/health"), "etcd was ready")
        return url

    def _wait_for_crds(self) -> None:
        for kind in GROUPS if self.api != "none" else ():
            self.wait_served(kind)

    def _start_controller_manager(self) -> None:
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=garbagecollector,resourcequota,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        )
