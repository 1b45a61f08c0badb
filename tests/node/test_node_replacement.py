"""`X-Sandgate-Sandbox` changes exactly when the workspace is lost."""

import json

import pytest

from support.kube import readiness
from support.wait import until

HEADER = "X-Sandgate-Sandbox"


@pytest.fixture(scope="module")
def installation(open_installation):
    with open_installation() as installation:
        installation.install()
        yield installation


def wait_until_served(session):
    """The first response from a working sandbox. Until then the gateway may report that the pod is gone."""

    def served():
        response = session.execute("ls")
        return response if response.json().get("exit_code") == 0 else None

    return until(served, "the sandbox to serve again")


def test_a_replaced_pod_gives_a_new_value_and_the_old_value_runs_nothing(node, installation):
    namespace = installation.tenant_namespace
    session = installation.session()
    old_value = session.execute("touch notes").headers[HEADER]
    name = installation.sandbox_pod(session)
    old_pod = node.wait_for_pod(namespace, name)

    def is_replaced():
        pod = node.get("Pod", namespace, name)
        return pod and pod["metadata"]["uid"] != old_pod["metadata"]["uid"] and readiness(pod).get("status") == "True"

    node.delete("Pod", namespace, name)
    until(is_replaced, "the controller to replace the pod")

    assert session.execute("touch stale", headers={HEADER: old_value}).status_code == 410
    response = wait_until_served(session)
    new_value = response.headers[HEADER]
    assert new_value != old_value
    assert response.json()["stdout"] == ""
    assert session.run("true", headers={HEADER: new_value})["exit_code"] == 0
    until(lambda: new_value in json.dumps(installation.records()), "the new value in the audit log")


def test_a_session_whose_pod_was_evicted_goes_on_in_a_new_sandbox(node, open_installation):
    with open_installation() as installation:
        installation.install({"sandbox": {"workspaceSize": "1Mi"}})
        session = installation.session()
        name = installation.sandbox_pod(session)
        old_value = session.execute("head -c 5M /dev/zero > large").headers[HEADER]

        def is_evicted():
            pod = node.get("Pod", installation.tenant_namespace, name)
            return not pod or pod["status"]["phase"] in ("Failed", "Succeeded")

        until(is_evicted, "the kubelet to evict the pod", timeout=300)

        response = wait_until_served(session)
        assert response.json()["stdout"] == ""
        assert response.headers[HEADER] != old_value
        assert session.execute("true", headers={HEADER: old_value}).status_code == 410


def test_a_restarted_container_keeps_its_workspace_and_its_value(node, installation):
    session = installation.session()
    value = session.execute("touch notes").headers[HEADER]
    name = installation.sandbox_pod(session)

    def restarts():
        return node.wait_for_pod(installation.tenant_namespace, name)["status"]["containerStatuses"][0]["restartCount"]

    node.exec(installation.tenant_namespace, name, "kill", "1")
    until(restarts, "the container to restart")

    response = wait_until_served(session)
    assert response.json()["stdout"] == "notes\n"
    assert response.headers[HEADER] == value
