"""What is shipped: the crate, the image's build context, the archive and the configuration reference."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
import tomllib
import yaml

from support.release import CHART
from support.tools import ROOT

CRATE = ROOT / "gateway"


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def inputs():
    """Every file that the build reads, as the crate names it."""
    found = {Path(folder, name) for folder, _, names in os.walk(CRATE, followlinks=True) for name in names}
    found = {file for file in found if file.parent != CRATE and "proptest-regressions" not in file.parts}
    for source in CRATE.glob("src/**/*.rs"):
        for name in re.findall(r'include_(?:str|bytes)!\(\s*"([^"]+)"', source.read_text()):
            found.add(Path(os.path.normpath(source.parent / name)))
    return found


def test_the_package_holds_all_that_the_build_reads(inputs):
    listed = output("cargo", "package", "--list", "--allow-dirty", "--offline", cwd=CRATE).splitlines()
    assert inputs - {CRATE / name for name in listed} == set()


def test_the_images_context_holds_all_that_the_build_reads(inputs):
    kept = [ROOT / line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    inputs = inputs | {ROOT / member / "Cargo.toml" for member in members}
    assert [file for file in inputs if not any(map(file.resolve().is_relative_to, kept))] == []


def test_the_chart_and_the_image_match_the_crate(sandgate):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert sandgate("--version").stdout.split() == ["sandgate", chart["appVersion"]]
    rust = re.search(r'rust-version = "(.*)"', (CRATE / "Cargo.toml").read_text())[1]
    assert f"FROM rust:{rust}-" in (ROOT / "Dockerfile").read_text()


def test_the_release_archive_unpacks_to_a_working_installation(binary, tmp_path):
    env = os.environ | {"SANDGATE_BIN": str(binary)}
    archive = Path(output(ROOT / "scripts/release-archive", tmp_path, env=env).strip())
    output("shasum", "--check", f"{archive.name}.sha256", cwd=tmp_path)
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    assert output(folder / "sandgate", "--version").split()[1] in folder.name
    assert (folder / "charts/sandgate/crds").is_dir()
    completing = (
        "source completions/sandgate.bash; COMP_WORDS=(sandgate doc); COMP_CWORD=1; _sandgate sandgate doc sandgate"
    )
    assert output("bash", "-c", f'{completing}; echo "$COMPREPLY"', cwd=folder) == "doctor\n"


def test_the_configuration_reference_has_not_drifted(sandgate):
    reference = sandgate("reference", env={"COGNITION_K8S_SANDBOX_ROUTER_URL": None}).stdout
    assert reference == (ROOT / "docs/configuration.md").read_text(), "run: sandgate reference > docs/configuration.md"
    anchors = {re.sub(r"[^a-z]", "", heading.lower()) for heading in re.findall(r"^## (.*)", reference, re.MULTILINE)}
    assert set(re.findall(r"\]\(#(.*?)\)", reference)) <= anchors
