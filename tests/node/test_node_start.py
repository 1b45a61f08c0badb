"""The gateway as a container's first process, to which the kernel sends no signal that it does not handle."""

import socket

from support.node.host import PRIVATE_ADDRESS
from support.node.installation import NAME
from support.wait import until


def test_sigterm_stops_a_gateway_that_is_still_starting(node, installation):
    installation.install({"sandbox": {"warm": 0}})
    namespace = installation.namespace
    with node.host.outside_network():
        silent_api_server = socket.create_server((PRIVATE_ADDRESS, 0))
    silent_api_server.settimeout(300)

    spec = node.get("StatefulSet", namespace, NAME)["spec"]["template"]["spec"]
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 20}
    spec["volumes"].append({"name": "audit", "emptyDir": {}})
    spec["containers"][0]["env"] += [
        {"name": "KUBERNETES_SERVICE_HOST", "value": PRIVATE_ADDRESS},
        {"name": "KUBERNETES_SERVICE_PORT", "value": str(silent_api_server.getsockname()[1])},
    ]
    # The finalizer keeps the pod's status readable after its deletion.
    metadata = {"namespace": namespace, "name": "starting", "finalizers": ["sandgate.dev/test"]}
    node.create({"kind": "Pod", "metadata": metadata, "spec": spec})

    def termination():
        statuses = node.get("Pod", namespace, "starting")["status"].get("containerStatuses")
        return statuses and statuses[0]["state"].get("terminated")

    try:
        with silent_api_server, silent_api_server.accept()[0]:
            node.delete("Pod", namespace, "starting")
            ended = until(termination, "the container to end")
    finally:
        node.patch("Pod", namespace, "starting", {"metadata": {"finalizers": None}})

    assert ended["exitCode"] == 0
