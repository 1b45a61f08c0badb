"""A workspace's id changes exactly when its files do, and every replica agrees on it."""

import pytest

from support.wait import until


def workspace(gateway):
    answer = gateway.client().put("/v1/sessions/s")
    return answer.json()["workspace"] if answer.is_success else None


def next_workspace(gateway, previous):
    return until(lambda: (found := workspace(gateway)) != previous and found, "a new workspace")


@pytest.mark.parametrize("change", ["replace", "suspend", "adopt"])
def test_a_new_pod_is_a_new_workspace_on_every_replica_and_in_the_log(serve, cluster, namespace, change):
    cluster.controller.make_pod_objects(namespace)
    one, other = serve(), serve()
    first = workspace(one)
    assert workspace(other) == first
    session = one.client().get("/v1/sessions/s").json()
    if change == "replace":
        cluster.controller.replace_pod(namespace, session["sandbox"], keep_address=True)
    elif change == "adopt":
        cluster.delete("Sandbox", namespace, session["sandbox"], propagationPolicy="Foreground")
    else:
        cluster.patch("Sandbox", namespace, session["sandbox"], {"spec": {"operatingMode": "Suspended"}})
        until(lambda: one.client().get("/v1/sessions/s").json()["state"] == "suspended", "the suspension")
        cluster.patch("Sandbox", namespace, session["sandbox"], {"spec": {"operatingMode": "Running"}})

    second = next_workspace(one, first)
    assert next_workspace(other, first) == second == workspace(serve())
    (record,) = one.wait_for_audit(type="workspace-replaced")
    assert record["claim_uid"] == session["uid"]
    assert (record["old_workspace_id"], record["workspace_id"]) == (first, second)


def test_a_loss_of_readiness_keeps_the_workspace(gateway, cluster, namespace):
    cluster.controller.make_pod_objects(namespace)
    first = workspace(gateway)
    cluster.controller.fail(namespace, "DependenciesNotReady")
    until(lambda: gateway.client().get("/v1/sessions/s").json()["state"] == "pending", "the loss of readiness")
    cluster.controller.fail(namespace, None)
    assert workspace(gateway) == first


def test_without_the_right_to_list_pods_a_new_address_is_a_new_workspace(lab, serve, cluster, namespace):
    cluster.controller.make_pod_objects(namespace)
    proxy = lab.api_proxy()
    proxy.fail("GET", 403, "pods", times=1000)
    gateway = serve(kubeconfig=proxy.kubeconfig)
    gateway.wait_for_log("a replaced pod is noticed only by its new address")
    first = workspace(gateway)
    assert first
    cluster.controller.replace_pod(namespace, gateway.client().get("/v1/sessions/s").json()["sandbox"])
    next_workspace(gateway, first)
