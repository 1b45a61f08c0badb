from contextlib import ExitStack
from pathlib import Path

import pytest

from racing import workload
from racing.proxies import Field
from racing.rig import Rig


def pytest_addoption(parser):
    parser.addoption("--workload", type=Path, help='a file of {"command"} lines, in place of generated commands')


@pytest.fixture(scope="session")
def commands(request):
    file = request.config.getoption("--workload")
    return workload.read(file) if file else workload.generate()


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    yield rig
    rig.stop()


@pytest.fixture
def field(lab, rig):
    with ExitStack() as cleanup:
        yield Field(lab, rig, cleanup)
        # A run writes gigabytes of records.
        for log in [*lab.dir.rglob("audit*.jsonl*"), *lab.dir.glob("envoy-access.jsonl")]:
            cleanup.callback(log.unlink, missing_ok=True)
