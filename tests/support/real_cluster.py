"""A cluster of the user's own, for the tests that are marked `portable`."""

import os
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, cast

import httpx
import pytest
import yaml

from support import tools
from support.kube import GROUPS, TEMPLATE, Kube, Object
from support.lab import Lab
from support.process import Process, answers
from support.router import Router
from support.wait import until

VARIABLE = "SANDGATE_REAL_CLUSTER"


class RealCluster(Kube):
    """Reads the file that the variable names. tests/README.md lists its keys."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        settings = yaml.safe_load(Path(os.environ[VARIABLE]).read_text())
        self.tenant: Object = settings.get("tenant", {})
        self.router = settings.get("router", {})
        # No default is safe for these: the tests delete the namespace's claims.
        if not (settings.get("kubeconfig") and self.router.get("url") and self.tenant.get("namespace")):
            raise ValueError(f"the file in {VARIABLE} needs kubeconfig, router.url and tenant.namespace")
        kubeconfig = Path(settings["kubeconfig"]).expanduser().resolve()

        # kubectl knows every way of logging in.
        socket = str(folder / "api")
        command = [str(tools.program("kubectl")), f"--kubeconfig={kubeconfig}", "proxy", f"--unix-socket={socket}"]
        proxy = Process(command, folder / "kubectl")
        cleanup.callback(proxy.kill)
        http = httpx.Client(transport=httpx.HTTPTransport(uds=socket), base_url="http://localhost", timeout=60)
        proxy.wait_for(partial(answers, http, "/version"), "the cluster answered", timeout=30)

        api = "v1beta1" if answers(http, f"/apis/{GROUPS['SandboxClaim']}/v1beta1") else "v1alpha1"
        template = self.tenant.get("template", TEMPLATE)
        super().__init__(http, api, kubeconfig, self.tenant.get("warmPool", template) if api == "v1beta1" else template)
        if self.claims(self.tenant["namespace"]):
            raise ValueError(f"namespace {self.tenant['namespace']} has claims already; the tests need one without any")


class RealLab(Lab):
    """A lab whose gateways use the user's cluster, namespace and router."""

    @cached_property
    def _real(self) -> RealCluster:
        return cast(RealCluster, self.cluster)

    @cached_property
    def namespace(self) -> str:
        name = str(self._real.tenant["namespace"])
        self._cleanup.callback(self._empty, name)
        return name

    @cached_property
    def kubeconfig(self) -> Path:
        return self._real.kubeconfig

    def new_namespace(self, *arguments: Any, **options: Any) -> NoReturn:
        pytest.skip("needs a namespace of its own")

    def new_router(self, *arguments: Any, **options: Any) -> NoReturn:
        pytest.skip("needs the stand-in router")

    def tenant(self, name: str = "acme", namespace: str | None = None, **settings: Any) -> Object:
        return super().tenant(name, namespace) | self._real.tenant | settings

    def _placement(self, router: Router | None) -> Object:
        return {"router": self._real.router, "namespace": self.namespace}

    def _empty(self, namespace: str) -> None:
        self.cluster.delete("SandboxClaim", namespace)
        until(lambda: not self.cluster.claims(namespace), "the claims to go", timeout=180)
