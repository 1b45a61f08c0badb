"""Writes container images in the format of `docker save`."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from support import tools

PATH = "PATH=/usr/local/bin:/usr/bin:/usr/sbin:/opt/nodejs/bin"


class Image(NamedTuple):
    """Each layer is a folder. `config` takes the keys of an OCI image's configuration, such as `User` and `Cmd`."""

    name: str
    layers: Sequence[Path]
    config: Mapping[str, Any]


def write(file: Path, images: Sequence[Image]) -> None:
    """A layer that several images share is stored once."""
    with tarfile.open(file, "w") as archive:
        layers = dict.fromkeys(layer for image in images for layer in image.layers)
        digests = {layer: _add_layer(archive, layer, file.with_suffix(".layer")) for layer in layers}
        manifest = [_add_image(archive, image, [digests[layer] for layer in image.layers]) for image in images]
        _add_json(archive, "manifest.json", manifest)


def _add_layer(archive: tarfile.TarFile, folder: Path, scratch: Path) -> str:
    tools.run("tar", "--create", "--numeric-owner", "--file", scratch, "--directory", folder, ".")
    with scratch.open("rb") as packed:
        digest = hashlib.file_digest(packed, "sha256").hexdigest()
    archive.add(scratch, f"{digest}.tar")
    scratch.unlink()
    return digest


def _add_image(archive: tarfile.TarFile, image: Image, digests: Sequence[str]) -> dict[str, Any]:
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": [PATH], **image.config},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        "history": [{"created_by": layer.name} for layer in image.layers],
    }
    name = f"{hashlib.sha256(json.dumps(config).encode()).hexdigest()}.json"
    _add_json(archive, name, config)
    return {"Config": name, "RepoTags": [image.name], "Layers": [f"{digest}.tar" for digest in digests]}


def _add_json(archive: tarfile.TarFile, name: str, value: object) -> None:
    content = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
