"""Installs agent-sandbox's controller and Go router from upstream's own manifests."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import yaml

from support.kube import GROUPS, Object, Objects
from support.node import images, programs
from support.node.cluster import Node

NAMESPACE = "agent-sandbox-system"
ROUTER_SERVICE = "sandbox-router-svc"
ROUTER_FILES = "/etc/router"


def install_crds(node: Node) -> None:
    node.kubectl("create", "-f", programs.upstream_source() / "k8s/crds")
    for kind in GROUPS:
        node.wait_served(kind)


def install_controller(node: Node) -> None:
    manifests = [item for item in _render(node, "k8s") if item["kind"] != "CustomResourceDefinition"]
    container = _pod_spec(manifests)["containers"][0]
    container["image"] = images.CONTROLLER
    # On a loaded machine the controller could lose its lease, and would then exit.
    container["args"].append("--leader-elect=false")
    node.apply(*manifests)
    node.wait_for_rollout(NAMESPACE, "deployment/agent-sandbox-controller")


@contextmanager
def router(
    node: Node, namespace: str, arguments: Sequence[str] = (), files: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Starts one replica, with `files` in ROUTER_FILES. Nothing waits for it to be ready.

    Upstream's NetworkPolicy is left out, as docs/install.md advises, because it admits every namespace.
    """
    manifests = [item for item in _render(node, "sandbox-router/deploy") if item["kind"] != "NetworkPolicy"]
    for item in manifests:
        _move(item, namespace)
    _only(manifests, "Deployment")["spec"]["replicas"] = 1
    pod = _pod_spec(manifests)
    pod["volumes"].append({"name": "files", "secret": {"secretName": "router-files"}})
    container = pod["containers"][0]
    container["image"] = images.ROUTER
    container["args"] += arguments
    container["volumeMounts"].append({"name": "files", "mountPath": ROUTER_FILES})
    container["resources"]["requests"] = {"cpu": "10m"}
    container["readinessProbe"] |= {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 10}
    del container["livenessProbe"]
    metadata = {"namespace": namespace, "name": "router-files"}
    node.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}, *manifests)
    try:
        yield
    finally:
        node.delete("ClusterRoleBinding", None, _only(manifests, "ClusterRoleBinding")["metadata"]["name"])
        node.delete("Deployment", namespace, "sandbox-router")


def _render(node: Node, folder: str) -> Objects:
    text = node.kubectl("kustomize", programs.upstream_source() / folder)
    return list(yaml.load_all(text, yaml.CSafeLoader))


def _only(manifests: Objects, kind: str) -> Object:
    (found,) = (item for item in manifests if item["kind"] == kind)
    return found


def _pod_spec(manifests: Objects) -> Object:
    spec: Object = _only(manifests, "Deployment")["spec"]["template"]["spec"]
    return spec


def _move(item: Object, namespace: str) -> None:
    """Lets several routers run side by side, each in its own namespace."""
    if item["kind"] == "ClusterRoleBinding":
        item["metadata"]["name"] += f"-{namespace}"
        item["subjects"][0]["namespace"] = namespace
    elif "namespace" in item["metadata"]:
        item["metadata"]["namespace"] = namespace
