"""Protected paths under `sandgate dev`, met through deepagents' own tools."""

import pytest

from support import guides


@pytest.mark.parametrize("environment", ["deepagents-0.5.2", "deepagents-newest"])
def test_an_agent_s_tools_obey_protected_paths(dev, environment):
    gateway = dev(config={"policies": [{"name": "protected-paths", "settings": {"unreadable": [".env"]}}]})
    guides.run_tests(environment, "agent_tools.py", env=guides.settings(gateway) | {"SANDGATE_STATE": gateway.state})
