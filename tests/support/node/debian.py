"""Root folders made of Debian's packages.

The packages are unpacked and their installation scripts are not run, which takes seconds where debootstrap takes
minutes. apt works in a folder of its own, so the machine's packages and settings are neither read nor changed.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from support import tools

SUITE = "trixie"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SOURCE = f"deb [signed-by={KEYRING}] http://deb.debian.org/debian {SUITE} main\n"
USERS = {"root": 0, "sandbox": 1000, "nonroot": 65532}


def unpack(root: Path, packages: Sequence[str]) -> None:
    """Fills `root` with the packages and all that they depend on."""
    root.mkdir(parents=True)
    downloads = root.with_name(f"{root.name}.downloads")
    (downloads / "partial").mkdir(parents=True)
    _apt(_index(), "install", "--download-only", f"--option=Dir::Cache::Archives={downloads}", "base-files", *packages)
    for package in sorted(downloads.glob("*.deb")):
        tools.run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(downloads)
    for unused in ("doc", "info", "locale", "man"):
        shutil.rmtree(root / "usr/share" / unused, ignore_errors=True)
    _write_users(root)
    _write_certificate_bundle(root)


def _index() -> Path:
    def build(folder: Path) -> None:
        for name in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "etc/apt/sources.list").write_text(SOURCE)
        settings = {
            "Dir": folder,
            "Dir::State::Status": folder / "status",
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
        }
        (folder / "apt.conf").write_text("".join(f'{name} "{value}";\n' for name, value in settings.items()))

    folder = tools.install("apt", SOURCE, build)
    # Debian removes a package's old versions, so an old index would name files that are gone.
    _apt(folder, "update", "--error-on=any")
    return folder


def _apt(folder: Path, *arguments: str) -> None:
    environment = {**os.environ, "APT_CONFIG": str(folder / "apt.conf")}
    subprocess.run(["apt-get", "-qq", *arguments], env=environment, check=True, stdout=sys.stderr)


def _write_users(root: Path) -> None:
    users = [f"{name}:x:{number}:{number}::/home/{name}:/bin/sh\n" for name, number in USERS.items()]
    groups = [f"{name}:x:{number}:\n" for name, number in USERS.items()]
    (root / "etc/passwd").write_text("".join(users))
    (root / "etc/group").write_text("".join(groups))


def _write_certificate_bundle(root: Path) -> None:
    certificates = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    if certificates:
        bundle = root / "etc/ssl/certs/ca-certificates.crt"
        bundle.write_text("".join(certificate.read_text() for certificate in certificates))
