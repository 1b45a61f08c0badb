"""`sandgate doctor` on the test cluster. Its fixes are run as it prints them."""

import json
import os
import re
import subprocess

import pytest
import yaml

from support import tools
from support.gateway import merge
from support.kube import TEMPLATE
from support.process import free_port
from support.tenant_policies import install_crd
from support.wait import until


@pytest.fixture
def doctor(lab):
    def doctor(namespace, *arguments, config=None, kubeconfig=None, **tenant):
        base = {"router": lab.router.config, "tenants": [{"name": "acme", "namespace": namespace, **tenant}]}
        file = lab.dir / "doctor.yaml"
        file.write_text(yaml.safe_dump(json.loads(json.dumps(merge(base, config), default=str))))
        return lab.sandgate("doctor", "--config", file, *arguments, env={"KUBECONFIG": kubeconfig or lab.kubeconfig})

    return doctor


def hardened(lab, workspace, *writable):
    """A namespace whose template has a read-only root, and volumes at the workspace and at `writable`."""
    namespace = lab.new_namespace(workspace=workspace, read_only=[".cognition"])
    pod = lab.cluster.get("SandboxTemplate", namespace, TEMPLATE)["spec"]["podTemplate"]
    (container,) = pod["spec"]["containers"]
    container["securityContext"] = {"readOnlyRootFilesystem": True}
    container["volumeMounts"] += [{"name": "empty", "mountPath": path} for path in (workspace, *writable)]
    lab.cluster.patch("SandboxTemplate", namespace, TEMPLATE, {"spec": {"podTemplate": pod}})
    return namespace


def failures(done):
    assert done.returncode == ("FAIL" in done.stdout), done.stdout + done.stderr
    return re.findall(r"^  FAIL  (.*)", done.stdout, re.MULTILINE)


def paste_fixes(cluster, done):
    commands = re.findall(r"^ +(?:fix: )?((?:printf|kubectl -n) .*)", done.stdout, re.MULTILINE)
    assert commands, done.stdout
    env = {"PATH": f"{tools.program('kubectl').parent}:{os.environ['PATH']}", "KUBECONFIG": cluster.kubeconfig}
    subprocess.run(["sh", "-ec", "\n".join(commands)], env=env | {"HOME": cluster.kubeconfig.parent}, check=True)


@pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])
def test_its_patch_mends_a_template_that_lacks_the_mounts(lab, cluster, doctor):
    namespace = lab.new_namespace(runtime="argv", service=False)
    paths = {"mounted": [".cognition"], "readOnly": ["~/it's", "*.pem", "vendor"]}
    config = {"policies": [{"name": "protected-paths", "settings": paths}]}
    done = doctor(namespace, config=config)
    assert failures(done) == [
        f"{path} is not mounted read-only" for path in ("/home/sandbox/it's", "/workspace/.cognition")
    ]
    assert "no mount can back the pattern *.pem" in done.stdout

    paste_fixes(cluster, done)
    done = doctor(namespace, config=config)
    assert failures(done) == []
    assert "no Service" not in done.stdout
    assert "note  /workspace/vendor has no mount" in done.stdout
    until(lambda: not cluster.claims(namespace), "the doctor's sandboxes to end")


def test_a_wrong_workspace_is_corrected(lab, doctor):
    namespace = hardened(lab, "/home/cognition", "/tmp")
    done = doctor(namespace)
    assert len(failures(done)) == 1
    assert "set `workspace: /home/cognition`" in done.stdout
    assert failures(doctor(namespace, workspace="/home/cognition")) == []


def test_a_volume_at_a_protected_path_must_be_read_only(lab, doctor):
    namespace = hardened(lab, "/workspace", "/tmp", "/workspace/vendor")
    config = {"policies": [{"name": "protected-paths", "settings": {"readOnly": ["vendor"]}}]}
    assert failures(doctor(namespace, config=config)) == ["/workspace/vendor is not mounted read-only"]


@pytest.mark.parametrize(
    ("real", "configured", "said"),
    [
        ("shell", "shell", "ok    the runtime runs commands in a shell"),
        ("argv", "argv", "ok    the runtime splits commands into words"),
        ("shell", "argv", "FAIL  .*\n +fix: set `runtime: shell`"),
        ("argv", "shell", "warn  .*\n +fix: set `runtime: argv`"),
    ],
)
def test_the_runtime_setting_is_compared_with_the_real_runtime(lab, doctor, real, configured, said):
    done = doctor(lab.new_namespace(runtime=real), runtime=configured)
    assert re.search(said, done.stdout), done.stdout
    assert len(failures(done)) == said.count("FAIL")


@pytest.mark.parametrize("api", ["v1beta1", "v1alpha1"])
@pytest.mark.parametrize("workspace", ["/workspace", "/app"])
def test_a_pool_with_no_ready_sandbox_fails_and_a_hidden_runtime_is_named(lab, cluster, doctor, workspace):
    namespace = hardened(lab, workspace, "/tmp")
    cluster.controller.pause(namespace)
    cluster.patch("SandboxWarmPool", namespace, TEMPLATE, {"spec": {"replicas": 1}})
    pool, *causes = failures(doctor(namespace, workspace=workspace, warmPool=TEMPLATE, readySeconds=2))
    assert "has no ready sandbox" in pool
    assert ["/app hides" in cause for cause in causes] == [True] * (workspace == "/app")


def test_advice_to_work_in_app_keeps_the_runtimes_code(lab, doctor):
    done = doctor(lab.new_namespace(workspace="/app"))
    assert re.search("set `workspace: /app`.*sandbox.copyFromImage", done.stdout), done.stdout


def test_its_patch_adds_the_folders_that_must_be_writable(lab, cluster, doctor):
    namespace = hardened(lab, "/workspace")
    done = doctor(namespace)
    assert failures(done) == ["/tmp is not writable"]
    assert "warn  /large_tool_results is not writable" in done.stdout
    paste_fixes(cluster, done)
    assert "not writable" not in doctor(namespace).stdout


def test_a_missing_pool_and_template_are_named(lab, cluster, doctor):
    namespace = lab.new_namespace(template=None)
    done = doctor(namespace)
    assert failures(done) == [f"{namespace} has no SandboxWarmPool {TEMPLATE}"]
    paste_fixes(cluster, done)
    assert failures(doctor(namespace)) == [f"{namespace} has no SandboxTemplate {TEMPLATE}"]


def test_missing_rights_are_named_with_a_role_that_grants_them(cluster, namespace, doctor):
    install_crd(cluster)
    kubeconfig = cluster.kubeconfig_for(namespace, "powerless")
    done = doctor(namespace, kubeconfig=kubeconfig)
    assert any("create,patch,delete sandboxclaims" in failure for failure in failures(done))
    paste_fixes(cluster, done)
    for role in cluster.list("Role", namespace):
        name = role["metadata"]["name"]
        cluster.kubectl(
            "-n", namespace, "create", "rolebinding", name, "--role", name, f"--serviceaccount={namespace}:powerless"
        )
    until(lambda: "may not" not in doctor(namespace, kubeconfig=kubeconfig).stdout, "the rights to be granted")


def test_a_router_that_is_down_or_refuses_the_token_fails(lab, namespace, doctor):
    (down,) = failures(doctor(namespace, config={"router": {"url": f"http://127.0.0.1:{free_port()}"}}))
    assert "health check" in down
    (refused,) = failures(doctor(namespace, config={"router": {"tokenFile": None}}))
    assert "401" in refused


def test_a_sandbox_that_never_starts_gives_the_controllers_reason(cluster, namespace, doctor):
    cluster.controller.fail(namespace, "DependenciesNotReady", "image cannot be pulled")
    (stuck,) = failures(doctor(namespace, readySeconds=3))
    assert "did not become ready" in stuck
    cluster.controller.fail(namespace, "InvalidConfiguration", "no such runtime class")
    assert "no such runtime class" in failures(doctor(namespace))[0]


@pytest.mark.parametrize("api", ["none"])
def test_a_cluster_without_agent_sandbox_gets_the_install_commands(namespace, doctor):
    done = doctor(namespace)
    assert failures(done) == ["agent-sandbox is not usable"]
    assert "kubectl apply -f" in done.stdout


def test_an_unknown_tenant_is_an_error(namespace, doctor):
    done = doctor(namespace, "--tenant", "nobody")
    assert done.returncode == 2
    assert "no such tenant" in done.stderr
