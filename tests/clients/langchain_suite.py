"""LangChain's standard sandbox tests on examples/deepagents. Runs in a deepagents environment."""

import json
import os

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandgate_deepagents import SandgateSandbox


class TestSandgateSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        backend = SandgateSandbox(os.environ["SANDGATE_SERVER"], os.environ["SANDGATE_TOKEN"])
        # For the baseline, the server is a router, which needs to be told the sandbox.
        backend._http.headers.update(json.loads(os.environ.get("ROUTING_HEADERS", "{}")))
        return backend
