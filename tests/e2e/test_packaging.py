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

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
CRATES = [ROOT / member for member in WORKSPACE["default-members"]]


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def inputs(crate):
    """Every file that a crate's build reads, as the crate names it."""
    others = [other for other in CRATES if other.parent == crate]
    found = {Path(folder, name) for folder, _, names in os.walk(crate, followlinks=True) for name in names}
    found = {file for file in found if not any(map(file.is_relative_to, others))}
    found = {file for file in found if file.parent != crate and "proptest-regressions" not in file.parts}
    for source in crate.glob("src/**/*.rs"):
        for name in re.findall(r'include_(?:str|bytes)!\(\s*"([^"]+)"', source.read_text()):
            found.add(Path(os.path.normpath(source.parent / name)))
    return found


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_the_package_holds_all_that_the_build_reads(crate):
    listed = output("cargo", "package", "--list", "--allow-dirty", "--offline", cwd=crate).splitlines()
    assert inputs(crate) - {crate / name for name in listed} == set()


def test_the_images_context_holds_all_that_the_build_reads():
    kept = [ROOT / line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    files = {ROOT / member / "Cargo.toml" for member in WORKSPACE["members"]}.union(*map(inputs, CRATES))
    assert [file for file in files if not any(map(file.resolve().is_relative_to, kept))] == []


def test_the_chart_and_the_image_match_the_crate(sandgate):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert sandgate("--version").stdout.split() == ["sandgate", chart["appVersion"]]
    assert chart["version"] == chart["appVersion"]
    assert f"FROM rust:{WORKSPACE['package']['rust-version']}-" in (ROOT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def release(binary, tmp_path_factory):
    """The folder of the unpacked archive."""
    folder = tmp_path_factory.mktemp("release")
    env = os.environ | {"SANDGATE_BIN": str(binary)}
    archive = Path(output(ROOT / "scripts/release-archive", folder, env=env).strip())
    output("shasum", "--check", f"{archive.name}.sha256", cwd=folder)
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def test_the_release_archive_unpacks_to_a_working_installation(release, lab):
    assert output(release / "sandgate", "--version").split()[1] in release.name
    assert (release / "charts/sandgate/crds").is_dir()
    completing = (
        "source completions/sandgate.bash; COMP_WORDS=(sandgate doc); COMP_CWORD=1; _sandgate sandgate doc sandgate"
    )
    assert output("bash", "-c", f'{completing}; echo "$COMPREPLY"', cwd=release) == "doctor\n"
    lab.binary = release / "sandgate"
    assert lab.dev().session().run("echo unpacked")["stdout"] == "unpacked\n"


def test_the_release_archive_holds_the_examples_with_the_sources_that_they_share(release):
    examples = output("git", "ls-files", "examples", cwd=ROOT).splitlines()
    assert [name for name in examples if not (release / name).exists()] == []
    assert (release / "examples/policies/allowed-hosts/sdk/wit/policy.wit").is_file()


def test_the_release_archive_has_no_dead_link(release):
    pattern = r"\]\((?!https?:)([^)#\s]+)"
    links = [page.parent / link for page in release.rglob("*.md") for link in re.findall(pattern, page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_configuration_reference_has_not_drifted(sandgate):
    reference = sandgate("reference", env={"COGNITION_K8S_SANDBOX_ROUTER_URL": None}).stdout
    assert reference == (ROOT / "docs/configuration.md").read_text(), "run: sandgate reference > docs/configuration.md"
    anchors = {
        re.sub(r"[^a-z0-9]", "", heading.lower()) for heading in re.findall(r"^## (.*)", reference, re.MULTILINE)
    }
    assert set(re.findall(r"\]\(#(.*?)\)", reference)) <= anchors
