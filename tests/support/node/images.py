"""The images that every node starts with. No registry is reachable, so they are assembled from packages."""

import shutil
from pathlib import Path

from support import tools
from support.node import archive, debian, programs
from support.node.archive import Image

# Upstream's Python runtime, which runs commands with `sh -c` and keeps its code in /app.
PYTHON_RUNTIME = "registry.example/python-runtime:1"
SANDBOXD = "registry.example/sandboxd:1"
CONTROLLER = "registry.example/controller:1"
ROUTER = "registry.example/router:1"
COREDNS = "registry.example/coredns:1"
PAUSE = "registry.example/pause:1"

PYTHON = "3.13"
SANDBOX_PACKAGES = [
    *("bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "mawk", "procps", "sed", "tar"),
    *("ca-certificates", "curl", "git", "netbase", "python3", "python3-pip", "python3-venv"),
]
RUNTIME_PINS = tools.REQUIREMENTS / "node-runtime.txt"
SANDBOX_USER = debian.USERS["sandbox"]


def archive_file() -> Path:
    inputs = [programs.go_tools(), programs.node_root(), tools.prefix("coredns"), tools.prefix("nodejs")]
    sources = [Path(file).read_text() for file in (__file__, archive.__file__, debian.__file__, RUNTIME_PINS)]
    return tools.install("node-images", f"{inputs} {sources}", _build) / "images.tar"


def _build(folder: Path) -> None:
    layers = folder / "layers"
    base = [_debian_layer(layers / "debian"), _nodejs_layer(layers / "nodejs")]
    go = programs.go_tools()

    def single_program(name: str, program: Path, *arguments: str) -> Image:
        layer = _file_layer(layers / program.name, program, program.name)
        return Image(name, [layer], {"User": "65532", "Entrypoint": [f"/{program.name}", *arguments]})

    uvicorn = ["python3", "-m", "uvicorn", "main:app", "--host", "0.0.0.0", "--port", "8888"]
    runtime = _runtime_layer(layers / "runtime", base[0])
    sandboxd = _file_layer(layers / "sandboxd", go / "sandboxd", "usr/local/bin/sandboxd")
    user = str(SANDBOX_USER)
    images = [
        Image(PYTHON_RUNTIME, [*base, runtime], {"User": user, "WorkingDir": "/app", "Cmd": uvicorn}),
        Image(SANDBOXD, [*base, sandboxd], {"User": user, "WorkingDir": "/workspace", "Entrypoint": ["sandboxd"]}),
        single_program(CONTROLLER, go / "agent-sandbox-controller"),
        # Go names a program after its folder, and the router's is sandbox-router/cmd.
        single_program(ROUTER, go / "cmd"),
        single_program(COREDNS, tools.program("coredns")),
        single_program(PAUSE, programs.node_root() / "usr/bin/catatonit", "-P"),
    ]
    archive.write(folder / "images.tar", images)
    shutil.rmtree(layers)


def _file_layer(layer: Path, file: Path, path: str) -> Path:
    (layer / path).parent.mkdir(parents=True)
    shutil.copy(file, layer / path)
    return layer


def _debian_layer(layer: Path) -> Path:
    debian.unpack(layer, SANDBOX_PACKAGES)
    (layer / "usr/bin/awk").symlink_to("mawk")
    # Python's own images allow `pip install`, and agents expect that.
    (layer / f"usr/lib/python{PYTHON}/EXTERNALLY-MANAGED").unlink()
    _compile_python(layer, f"/usr/lib/python{PYTHON}")
    shutil.copytree(layer / "etc/skel", layer / "home/sandbox")
    (layer / "workspace").mkdir()
    tools.run("chown", "-R", f"{SANDBOX_USER}:{SANDBOX_USER}", layer / "home/sandbox", layer / "workspace")
    return layer


def _nodejs_layer(layer: Path) -> Path:
    unused = shutil.ignore_patterns("conda-meta", "include", "share", "*.a", "lib?san.so*", "libhwasan.so*")
    shutil.copytree(tools.prefix("nodejs"), layer / "opt/nodejs", symlinks=True, ignore=unused)
    return layer


def _runtime_layer(layer: Path, debian_layer: Path) -> Path:
    _file_layer(layer, programs.upstream_source() / "examples/python-runtime-sandbox/main.py", "app/main.py")
    shutil.chown(layer / "app", SANDBOX_USER, SANDBOX_USER)
    # The libraries are compiled by the image's own Python, and then moved out of its layer.
    libraries = f"usr/local/lib/python{PYTHON}/dist-packages"
    uv = [tools.installer("uv"), "--quiet", f"--cache-dir={tools.TOOLS / 'cache/uv'}"]
    options = [f"--python={tools.python('python')}", f"--python-version={PYTHON}", "--link-mode=copy"]
    tools.run(*map(str, uv), "pip", "install", *options, "--target", debian_layer / libraries, "-r", RUNTIME_PINS)
    _compile_python(debian_layer, f"/{libraries}")
    (layer / libraries).parent.mkdir(parents=True)
    (debian_layer / libraries).rename(layer / libraries)
    return layer


def _compile_python(root: Path, folder: str) -> None:
    """A sandbox's root is read-only, so without this each start would compile every module again."""
    tools.run("chroot", root, "/usr/bin/python3", "-m", "compileall", "-q", folder)
