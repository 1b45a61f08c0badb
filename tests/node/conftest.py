"""The node suite's fixtures. tests/README.md describes them."""

import os
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from support.node import kept, outside, programs
from support.node.bootstrap import install_tools, running_node
from support.node.installation import Installation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Installation):
                report.sections.append((f"pods of {value.namespace}", value.describe()))
    return report


@pytest.fixture(scope="session")
def session_node():
    if missing := programs.missing_requirement():
        # A skip would let CI pass without the suite.
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"The node suite needs {missing}.")
    install_tools()
    with ExitStack() as cleanup:
        yield kept.find() or cleanup.enter_context(running_node())


@pytest.fixture(scope="module")
def node(session_node):
    """Puts the module's tests on the node's network, from which they reach its Services and pods and nothing else."""
    with session_node.host.network():
        yield session_node


@pytest.fixture(scope="module")
def open_installation(node, binary):
    """`with open_installation() as installation`, for a fixture that a module shares."""

    @contextmanager
    def open_installation():
        with ExitStack() as cleanup:
            yield Installation(node, binary, cleanup)

    return open_installation


@pytest.fixture
def installation(open_installation):
    """Its namespaces exist, and the test calls `install`."""
    with open_installation() as installation:
        yield installation


@pytest.fixture
def outside_port(node, tmp_path):
    """The port of a web server outside the cluster, which serves the files in `tmp_path`."""
    with outside.web_server(node.host, partial(SimpleHTTPRequestHandler, directory=tmp_path)) as port:
        yield port
