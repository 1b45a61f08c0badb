"""A command runs once, though the older SDKs send a POST up to six times."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from support import tools
from support.kube import TEMPLATE
from support.wait import until

VERSIONS = {"sdk-0.3.10": ("v1alpha1", "python-0.3"), "sdk-0.5.6": ("v1beta1", "python-0.5")}


class Sdk:
    def __init__(self, lab, process):
        self.process = process
        self.pod = lab.cluster.controller.pod(lab.namespace, self.result())

    def start(self, command, timeout=60):
        print(json.dumps({"command": command, "timeout": timeout}), file=self.process.stdin, flush=True)

    def result(self):
        return json.loads(self.process.stdout.readline())

    def runs(self, name):
        """How many lines the commands have appended to a file."""
        file = self.pod.path(name)
        return file.read_text().count("\n") if file.exists() else 0


@contextmanager
def open_sdk(lab, version, url, token=""):
    netrc = lab.dir / "netrc"
    netrc.write_text(f"machine 127.0.0.1 login agent password {token}\n" if token else "")
    command = [tools.python(version), tools.ROOT / "tests/clients/run_once.py", url, TEMPLATE, lab.namespace]
    env = lab.environment({"KUBECONFIG": lab.kubeconfig, "NETRC": netrc})
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Sdk(lab, process)
        finally:
            process.kill()


@pytest.fixture(scope="module", params=VERSIONS)
def world(request, open_lab):
    api, flavour = VERSIONS[request.param]
    with open_lab(api) as lab:
        lab.router = lab.new_router(flavour)
        gateway = lab.serve()
        with open_sdk(lab, request.param, gateway.url, gateway.token()) as sdk:
            yield lab.router, gateway, sdk


@pytest.mark.parametrize("version", VERSIONS)
def test_without_the_gateway_a_502_runs_the_command_again(open_lab, version):
    api, flavour = VERSIONS[version]
    with open_lab(api) as lab:
        router = lab.new_router(flavour)
        with open_sdk(lab, version, router.url) as sdk:
            router.inject("502")
            sdk.start("echo ran >> log")

            assert sdk.result()["exit_code"] == 0
            assert sdk.runs("log") == 2


@pytest.mark.parametrize(("fault", "code"), [("500", 125), ("502", 125), ("503", 125), ("504", 124), ("drop", 125)])
def test_a_router_that_fails_after_running_the_command(world, fault, code):
    router, _, sdk = world
    router.inject(fault)

    sdk.start(f"echo ran >> after-{fault}")

    result = sdk.result()
    assert result["exit_code"] == code
    assert "may still be running" in result["stderr"]
    assert sdk.runs(f"after-{fault}") == 1


def test_a_router_that_stalls_past_the_clients_timeout(world):
    router, _, sdk = world
    router.inject("stall")

    sdk.start("echo ran >> stalled", timeout=4)

    result = sdk.result()
    assert "error" in result or result["exit_code"] == 124
    assert until(lambda: sdk.runs("stalled")) == 1
    assert sum("stalled" in command for command in router.commands) == 1


def test_a_gateway_that_is_killed_in_mid_command_and_comes_back(world):
    _, gateway, sdk = world
    sdk.start("echo ran >> killed; until [ -e release ]; do sleep 0.1; done")
    until(lambda: sdk.runs("killed"))

    gateway.kill()
    gateway.start()
    sdk.pod.path("release").touch()

    assert "error" in sdk.result()
    assert sdk.runs("killed") == 1
    sdk.start("echo again")
    assert sdk.result()["stdout"] == "again\n"
