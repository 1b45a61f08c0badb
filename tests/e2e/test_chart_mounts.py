"""The mounts that protected paths get, in the chart's template and under `dev` alike."""

import json
import subprocess
from pathlib import PurePosixPath

import pytest
import yaml

from support import tools
from support.gateway import merge
from support.release import CHART, SANDBOX, documents, render, sandbox_pod

WRITABLE = {"/workspace", "/home/sandbox", "/tmp", "/large_tool_results", "/conversation_history"}
# Settings of protected-paths, and what each mount that they add is.
CASES = [
    ({}, {}),
    ({"readOnly": [".github/workflows", "/workspace/vendor", "*.pem", "/etc"]}, {}),
    ({"readOnly": ["~/.ssh"], "action": "ask"}, {}),
    ({"rules": [{"name": "keys", "readOnly": ["~/.ssh"], "when": {"user": "ada"}}]}, {}),
    ({"mounted": [".cognition"]}, {"/workspace/.cognition": "folder"}),
    ({"mounted": ["a/b/", "a/b/c"]}, {"/workspace/a": "writable", "/workspace/a/b": "folder"}),
    ({"readOnly": ["~/.ssh", "/tmp/y"]}, {"/home/sandbox/.ssh": "folder", "/tmp/y": "folder"}),
    ({"readOnly": ["~/.gitconfig", "~/.tool/"]}, {"/home/sandbox/.gitconfig": "file", "/home/sandbox/.tool": "folder"}),
    ({"readOnly": ["~/.kube/config"]}, {"/home/sandbox/.kube": "writable", "/home/sandbox/.kube/config": "file"}),
    (
        {"mounted": ["Makefile", "uv.lock", "config", "conf.d"]},
        {
            "/workspace/Makefile": "file",
            "/workspace/uv.lock": "file",
            "/workspace/config": "folder",
            "/workspace/conf.d": "folder",
        },
    ),
]


def protecting(settings, **entry):
    return {"policies": [{"name": "protected-paths", "settings": settings, **entry}]}


@pytest.fixture
def pod(tmp_path):
    return lambda values: sandbox_pod(documents(render(tmp_path, merge(SANDBOX, values))))


def read_only(pod):
    return {mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"] if mount.get("readOnly")}


def prepare(pod, root):
    """Runs the init container with `root` as its image. Gives the source of each of the sandbox's mounts."""
    (container,) = pod["initContainers"]
    volumes = {mount["name"]: root / mount["mountPath"][1:] for mount in container["volumeMounts"]}
    for volume in volumes.values():
        volume.mkdir(parents=True)
    arguments = [f"{root}{word}" if word.startswith("/") else word for word in container["args"]]
    subprocess.run([*container["command"], *arguments], check=True)
    mounts = pod["containers"][0]["volumeMounts"]
    return {mount["mountPath"]: volumes[mount["name"]] / mount["subPath"] for mount in mounts if "subPath" in mount}


@pytest.mark.parametrize(("settings", "expected"), CASES)
def test_the_chart_mounts_these(pod, tmp_path, settings, expected):
    spec = pod(protecting(settings))
    sources = prepare(spec, tmp_path / "image")
    paths = [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]]
    assert paths == sorted(WRITABLE | set(expected), key=PurePosixPath)
    assert read_only(spec) == {path for path, kind in expected.items() if kind != "writable"}
    for path, kind in expected.items():
        assert sources[path].is_file() if kind == "file" else sources[path].is_dir(), path


@pytest.mark.parametrize(("settings", "expected"), CASES)
def test_dev_mounts_the_same(dev, settings, expected):
    session = dev(config=protecting(settings)).session()
    rows = [line.split() for line in session.download("/proc/self/mounts").text.splitlines()]
    options = {row[1]: row[3] for row in rows if any(row[1].startswith(f"{folder}/") for folder in WRITABLE)}

    def kind(path):
        if options[path].startswith("rw"):
            return "writable"
        return "file" if session.run(f"test -f {path}")["exit_code"] == 0 else "folder"

    assert {path: kind(path) for path in options} == expected


def test_git_works_under_dev_and_the_paths_without_a_mount_are_listed(dev):
    gateway = dev(config=protecting({"readOnly": [".github/workflows", "~/.gitconfig"]}))
    for path in (".cognition", ".github/workflows"):
        gateway.wait_for_log(f'"/workspace/{path}" has no mount')
    session = gateway.session()
    commit = "git -c user.name=Ada -c user.email=ada@example.org commit -q"
    origin = "git init -q /tmp/origin && cd /tmp/origin && mkdir -p .github/workflows && echo a > .github/workflows/ci"
    assert session.run(f"{origin} && git add . && {commit} -m First")["exit_code"] == 0

    cloned = session.run("git clone -q /tmp/origin . && git status --short && cat .github/workflows/ci")
    assert cloned == {"stdout": "a\n", "stderr": "", "exit_code": 0}
    assert session.run("echo b > .github/workflows/ci")["exit_code"] == 126


def test_serve_lists_the_paths_without_a_mount(serve):
    gateway = serve(protecting({"readOnly": ["vendor", "*.pem"], "mounted": [".cognition"]}))
    gateway.wait_for_log('"/workspace/vendor" has no mount')
    gateway.wait_for_log('no mount can back the protected path "*.pem"')
    assert ".cognition" not in gateway.stderr


def test_the_mount_rules_have_the_default_of_the_policy():
    schema = json.loads((tools.ROOT / "policies/protected-paths/settings.schema.json").read_text())
    rules = yaml.safe_load((CHART / "files/mounts.yaml").read_text())
    assert rules["defaults"] == schema["properties"]["readOnly"]["default"]


def test_a_second_entry_of_the_module_adds_its_mounts(pod):
    values = protecting({"mounted": ["a"]})
    values["policies"].append({"name": "more-paths", "module": "protected-paths", "settings": {"mounted": ["b"]}})
    assert read_only(pod(values)) == {"/workspace/a", "/workspace/b"}


def test_a_monitored_policy_gets_no_mount(pod):
    assert read_only(pod(protecting({"mounted": ["a"]}, mode="monitor"))) == set()


@pytest.mark.parametrize("path", ["/workspace/.cognition", "/workspace/.cognition/skills"])
def test_a_protected_path_that_a_volume_fills_is_read_only(pod, path):
    own = {
        "volumes": [{"name": "skills", "configMap": {"name": "skills"}}],
        "volumeMounts": [{"name": "skills", "mountPath": path}],
    }
    assert read_only(pod({"sandbox": own})) == {"/workspace/.cognition", path}


@pytest.fixture
def image(tmp_path):
    root = tmp_path / "image"
    for name in ("home/sandbox/.gitconfig", "home/sandbox/tools", "home/sandbox/.local/bin/tool", "app/main.py"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("from the image")
    return root


def test_home_keeps_the_images_files_and_the_workspace_starts_empty(pod, image):
    values = {"tenants": [{"name": "a", "namespace": "a", "workspace": "/app"}]}
    sources = prepare(pod(values | protecting({"readOnly": ["~/.gitconfig", "~/tools"]})), image)
    assert (sources["/home/sandbox"] / ".local/bin/tool").read_text() == "from the image"
    assert sources["/home/sandbox/.gitconfig"].read_text() == "from the image"
    assert sources["/home/sandbox/tools"].read_text() == "from the image"
    assert list(sources["/app"].iterdir()) == []


def test_the_workspace_can_keep_the_runtimes_code(pod, image):
    tenant = {"name": "a", "namespace": "a", "workspace": "/app", "sandbox": {"copyFromImage": ["workspace"]}}
    sources = prepare(pod({"tenants": [tenant]}), image)
    assert (sources["/app"] / "main.py").read_text() == "from the image"
    assert list(sources["/home/sandbox"].iterdir()) == []


def test_a_sandbox_is_ready_only_once_its_runtime_listens(pod):
    spec = pod({"tenants": [{"name": "a", "namespace": "a", "port": 9000}]})
    assert spec["containers"][0]["readinessProbe"]["tcpSocket"] == {"port": 9000}
