"""A pod of the chart's StatefulSet, run under bubblewrap as a kubelet would run it.

It has the pod's arguments, variables, user, volumes and read-only root, and in-cluster credentials.
"""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from support import tools
from support.gateway import Gateway
from support.kube import Object
from support.release import NAME, Installed

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# What the image's base holds.
IMAGE = ["/lib", "/lib64", "/usr/lib", "/etc/ssl/certs", "/usr/share/ca-certificates"]


def project(folder: Path, files: Mapping[str, bytes]) -> None:
    """Changes all of a volume's files at once, by the kubelet's swap of one link."""
    folder.mkdir(exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (version / name).write_bytes(content)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")


class Replica(Gateway):
    """Its subjects are the roles that have a generated key."""

    def __init__(self, release: Installed, ordinal: int) -> None:
        self._release = release
        self._name = f"{NAME}-{ordinal}"
        stateful_set = release.cluster.get("StatefulSet", release.namespace, NAME)
        assert stateful_set
        self._pod: Object = stateful_set["spec"]["template"]["spec"]
        (self._container,) = self._pod["containers"]
        # A pod that replaces this one finds its volumes.
        folder = release.lab.dir / "pods" / release.namespace / self._name
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__([], folder, {"admin": {"listen": ""}}, self._variables(), release.key)
        self.sync_volumes()
        self._command = [*self._bubblewrap(), "sandgate", *self._container["args"]]
        inside = ["env", "-i", *(f"{name}={value}" for name, value in self.env.items()), *self._bubblewrap()]
        (folder / "exec").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, inside))} "$@"\n')
        release.lab.gateways.append(self)

    @property
    def audit_file(self) -> Path:
        return self.folder / "audit/audit/audit.jsonl"

    def terminate(self) -> None:
        # Bubblewrap passes no signal on.
        child = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        os.kill(int(child), signal.SIGTERM)

    def exec(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["sh", self.folder / "exec", *words], capture_output=True, text=True, check=False)

    def sync_volumes(self) -> None:
        cluster, namespace = self._release.cluster, self._release.namespace
        token = cluster.token(namespace, self._pod["serviceAccountName"])
        account = {"token": token.encode(), "namespace": namespace.encode(), "ca.crt": cluster.ca_file.read_bytes()}
        project(self.folder / "account", account)
        for volume in filter(lambda volume: "projected" in volume, self._pod["volumes"]):
            files: dict[str, bytes] = {}
            for source in volume["projected"]["sources"]:
                data, items = self._release.secret(source["secret"]["name"]), source["secret"].get("items")
                files |= {item["path"]: data[item["key"]] for item in items} if items else data
            project(self.folder / volume["name"], files)

    def _variables(self) -> dict[str, str]:
        fields = {"metadata.name": self._name, "status.podIP": "127.0.0.1"}
        own = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in self._container["env"]
        }
        port = str(urlsplit(self._release.cluster.url).port)
        return {"PATH": "/usr/local/bin", "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port} | own

    def _bubblewrap(self) -> list[str | Path]:
        user = str(self._pod["securityContext"]["runAsUser"])
        words: list[str | Path] = [tools.program("bwrap"), "--die-with-parent", "--cap-drop", "ALL"]
        words += ["--unshare-user", "--uid", user, "--unshare-uts", "--hostname", self._name]
        words += ["--dev", "/dev", "--bind", "/proc", "/proc", "--ro-bind", self.folder / "account", ACCOUNT]
        words += ["--ro-bind", self._release.lab.binary, "/usr/local/bin/sandgate"]
        for path in IMAGE:
            words += ["--ro-bind-try", path, path]
        for mount in self._container["volumeMounts"]:
            volume = self.folder / mount["name"]
            if mount["name"] == "cache":
                # Shared between tests, so that each does not compile the policies again.
                volume = tools.TOOLS / "cache/sandgate"
            volume.mkdir(parents=True, exist_ok=True)
            words += ["--ro-bind" if mount.get("readOnly") else "--bind", volume, mount["mountPath"]]
        return [*words, "--remount-ro", "/", "--chdir", "/", "--"]
