"""Starts Kubernetes on a host, and installs DNS and agent-sandbox's controller."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from string import Template

from support import tools
from support.certificates import Authority, Certificate
from support.kube import readiness, write_kubeconfig
from support.node import gateway_image, images, programs, upstream
from support.node.cluster import API_URL, Node
from support.node.host import FILES, NODE_ADDRESS, SERVICE_RANGE, Host, running_host
from support.process import answers

ETCD_URL = "http://127.0.0.1:2379"
# files/pods.conflist assigns these.
POD_RANGE = "10.244.0.0/22"
# The images take most of this. On a full disk the kubelet evicts pods, and each test would wait for its timeout.
DISK_GIGABYTES = 3


def install_tools() -> None:
    """No registry is reachable from the node's network, so this comes first."""
    with ThreadPoolExecutor() as pool:
        compiling = pool.submit(programs.go_tools)
        tools.prefix("cluster")
        programs.node_root()
        gateway_image.base_images()
        compiling.result()
    images.archive_file()


@contextmanager
def running_node(folder: Path | None = None) -> Iterator[Node]:
    """Afterwards the node and its folder are gone."""
    install_tools()
    if shutil.disk_usage(tools.TOOLS).free < DISK_GIGABYTES * 10**9:
        raise RuntimeError(f"The node needs {DISK_GIGABYTES} GB of free disk space in {tools.TOOLS}.")
    with running_host(folder or Path(tempfile.mkdtemp(prefix="sandgate-node-", dir=tools.TOOLS))) as host:
        authority = Authority(host.folder)
        shutil.copy(authority.ca_file, host.folder / "ca.crt")
        token = secrets.token_hex(16)
        (host.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": API_URL, "certificate-authority": str(authority.ca_file)}
        write_kubeconfig(host.folder / "kubeconfig", server, token)
        node = Node(host)

        names = ["kubernetes.default.svc", "kubernetes.default.svc.cluster.local"]
        certificate = authority.issue("kube-apiserver", dns=names, addresses=[NODE_ADDRESS, "10.96.0.1"])
        with host.network():
            with ThreadPoolExecutor() as pool:
                runtime = pool.submit(_start_runtime, host)
                _start_control_plane(node, certificate)
                runtime.result()
            _start_node_daemons(node)
            node.kubectl("apply", "-f", FILES / "addons.yaml")
            upstream.install_controller(node)
            node.wait_for_rollout("kube-system", "deployment/coredns")
        yield node


def _configure(host: Host, name: str) -> Path:
    file = host.folder / name
    template = Template((FILES / name).read_text())
    file.write_text(template.substitute(folder=host.folder, ca_file=host.folder / "ca.crt"))
    return file


def _start_runtime(host: Host) -> None:
    (host.folder / "cni").mkdir()
    shutil.copy(FILES / "pods.conflist", host.folder / "cni")
    containerd = host.spawn("containerd", f"--config={_configure(host, 'containerd.toml')}")
    containerd.wait_for(lambda: "containerd successfully booted" in containerd.stderr, "containerd was ready")
    host.ctr("images", "import", images.archive_file())


def _start_control_plane(node: Node, certificate: Certificate) -> None:
    host = node.host
    host.spawn(tools.program("etcd"), "--data-dir=/run/etcd", "--unsafe-no-fsync")
    api_server = host.spawn(
        tools.program("kube-apiserver"),
        f"--etcd-servers={ETCD_URL}",
        f"--advertise-address={NODE_ADDRESS}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        f"--tls-cert-file={certificate.cert_file}",
        f"--tls-private-key-file={certificate.key_file}",
        f"--token-auth-file={host.folder}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--kubelet-client-certificate={certificate.cert_file}",
        f"--kubelet-client-key={certificate.key_file}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        f"--service-account-key-file={certificate.cert_file}",
        f"--service-account-signing-key-file={certificate.key_file}",
        "--enable-priority-and-fairness=false",
        # These two need progress notifications, which this etcd lacks.
        "--watch-cache=false",
        "--feature-gates=WatchList=false",
    )
    api_server.wait_for(partial(answers, node.http, "/readyz"), "the API server was ready")
    # The garbage collector looks for new kinds only twice a minute, so it starts after the CRDs.
    upstream.install_crds(node)
    common = [f"--kubeconfig={node.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    host.spawn(tools.program("kube-scheduler"), *common)
    host.spawn(
        tools.program("kube-controller-manager"),
        *common,
        f"--root-ca-file={host.folder}/ca.crt",
        "--kube-api-qps=200",
        "--kube-api-burst=200",
        # On a loaded machine the kubelet can be late, and its pods must not be marked as not ready for that.
        "--node-monitor-grace-period=10m",
    )


def _start_node_daemons(node: Node) -> None:
    host = node.host
    kubeconfig = f"--kubeconfig={node.kubeconfig}"
    config = f"--config={_configure(host, 'kubelet.yaml')}"
    kubelet = host.spawn(tools.program("kubelet"), kubeconfig, config, f"--node-ip={NODE_ADDRESS}")

    def is_ready() -> bool:
        return readiness(node.get("Node", None, "node") or {}).get("status") == "True"

    kubelet.wait_for(is_ready, "the node was ready")
    host.spawn(
        tools.program("kube-proxy"),
        kubeconfig,
        "--proxy-mode=iptables",
        f"--cluster-cidr={POD_RANGE}",
        "--oom-score-adj=0",
        # Zero leaves these settings of the kernel alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--iptables-localhost-nodeports=false",
    )
    netpol = host.spawn(programs.go_tools() / "netpol", kubeconfig, f"--service-range={SERVICE_RANGE}")
    netpol.wait_for(lambda: "KUBE-ROUTER-FORWARD" in host.run("iptables-save"), "NetworkPolicy was enforced")
