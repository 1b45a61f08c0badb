"""Builds the gateway's image from the Dockerfile with buildah, on local stand-ins for its two base images.

The stand-in for the Rust image has no compiler. Its `cargo` (files/cargo) hands over the binary under test.
"""

import fcntl
import hashlib
import re
import shutil
from pathlib import Path

from support import tools
from support.node import archive, debian
from support.node.archive import Image
from support.node.host import FILES, Host

REPOSITORY = "registry.example/sandgate"
DOCKERFILE = tools.ROOT / "Dockerfile"
# The libraries and data that distroless's `cc` image holds.
DISTROLESS_PACKAGES = ["ca-certificates", "libc6", "libgcc-s1", "libgomp1", "libstdc++6", "netbase", "tzdata"]


def base_images() -> Path:
    """An archive of the stand-ins, which have the names that the Dockerfile asks for."""
    rust, distroless = _base_names()

    def build(folder: Path) -> None:
        builder = folder / "layers/builder"
        debian.unpack(builder, ["coreutils", "dash"])
        shutil.copy(FILES / "cargo", builder / "usr/bin")
        runtime = folder / "layers/runtime"
        debian.unpack(runtime, DISTROLESS_PACKAGES)
        # Distroless has no programs, and these came only as dependencies of the packages' installation scripts.
        for programs in ("usr/bin", "usr/sbin"):
            shutil.rmtree(runtime / programs)
            (runtime / programs).mkdir()
        images = [Image(rust, [builder], {}), Image(distroless, [runtime], {"User": "65532"})]
        archive.write(folder / "images.tar", images)
        shutil.rmtree(folder / "layers")

    pins = f"{debian.SOURCE} {rust} {distroless} {DISTROLESS_PACKAGES} {(FILES / 'cargo').read_text()}"
    return tools.install("node-bases", pins, build) / "images.tar"


def build(host: Host, binary: Path) -> str:
    """Builds the image with this binary, unless the node already has it, and returns its tag."""
    with binary.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(DOCKERFILE.read_bytes())
    tag = digest.hexdigest()[:12]
    name = f"{REPOSITORY}:{tag}"
    with (host.folder / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if name not in host.ctr("images", "list", "--quiet").split():
            _build(host, binary, name)
    return tag


def _build(host: Host, binary: Path, name: str) -> None:
    work = host.folder / "build"
    shutil.rmtree(work, ignore_errors=True)
    _copy_checkout(work / "context")
    (work / "prebuilt").mkdir()
    # Symbols are half of a debug binary, and each step below copies the binary.
    tools.run("strip", "-o", work / "prebuilt/sandgate", binary)

    buildah = ["buildah", f"--root={work}/storage", f"--runroot={work}/run", "--storage-driver=overlay"]
    for index in range(len(_base_names())):
        host.run(*buildah, "pull", "--quiet", f"docker-archive:{base_images()}:@{index}")
    options = ["--pull=never", "--isolation=chroot", f"--volume={work}/prebuilt:/prebuilt:ro"]
    # buildah's own limits are higher than a machine without CAP_SYS_RESOURCE can grant.
    options += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
    output = f"--tag=docker-archive:{work}/image.tar:{name}"
    host.run(*buildah, "build", *options, output, work / "context")
    host.ctr("images", "import", work / "image.tar")
    host.run("rm", "-rf", work / "image.tar", work / "context", work / "prebuilt")


def _copy_checkout(folder: Path) -> None:
    """The node sees only its own folder and the tools, so it needs a copy. buildah then applies .dockerignore."""
    shutil.copytree(tools.ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns("target", ".git"))


def _base_names() -> list[str]:
    return re.findall(r"^FROM (\S+)", DOCKERFILE.read_text(), re.MULTILINE)
