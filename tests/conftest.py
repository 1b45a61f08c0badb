"""The fixtures. tests/README.md describes them."""

import os
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from support import real_cluster, tools
from support.cluster import Cluster
from support.lab import Lab

REAL = bool(os.environ.get(real_cluster.VARIABLE))


def pytest_collection_modifyitems(config, items):
    if REAL:
        config.hook.pytest_deselected(items=[item for item in items if not item.get_closest_marker("portable")])
        items[:] = [item for item in items if item.get_closest_marker("portable")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        labs = [value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Lab)]
        for gateway in (gateway for lab in labs for gateway in lab.gateways):
            report.sections.append((f"stderr of {gateway.folder}", gateway.stderr[-4000:]))
    return report


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("SANDGATE_BIN", tools.ROOT / "target/debug/sandgate")).resolve()


@pytest.fixture(scope="session")
def data():
    """The folder of measuring data, which is not part of the repository."""
    if not os.environ.get("SANDGATE_DATA"):
        pytest.skip("SANDGATE_DATA is not set")
    return Path(os.environ["SANDGATE_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def open_lab(tmp_path_factory, binary):
    """`with open_lab(api) as lab`, for a fixture of any scope. Labs share one cluster for each version of the CRDs."""
    with ExitStack() as clusters:

        @cache
        def start_cluster(api):
            folder = tmp_path_factory.mktemp("cluster")
            return real_cluster.RealCluster(folder, clusters) if REAL else Cluster(folder, api, clusters)

        @contextmanager
        def open_lab(api="v1beta1"):
            kind = real_cluster.RealLab if REAL else Lab
            with ExitStack() as cleanup:
                yield kind(tmp_path_factory.mktemp("lab"), binary, lambda: start_cluster(api), cleanup)

        yield open_lab


@pytest.fixture
def api():
    """The version of the CRDs. A test chooses others by parametrising this name."""
    return "v1beta1"


@pytest.fixture
def lab(open_lab, api):
    with open_lab(api) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(open_lab):
    with open_lab() as lab:
        yield lab


@pytest.fixture
def cluster(lab):
    return lab.cluster


@pytest.fixture
def namespace(lab):
    return lab.namespace


@pytest.fixture
def router(lab):
    return lab.router


@pytest.fixture
def issuer(lab):
    return lab.issuer


@pytest.fixture
def sandgate(lab):
    return lab.sandgate


@pytest.fixture
def serve(lab):
    return lab.serve


@pytest.fixture
def dev(lab):
    return lab.dev


@pytest.fixture
def gateway(lab):
    return lab.serve()
