"""What examples/deepagents promises beyond LangChain's standard tests. Runs in a deepagents environment."""

import os

import httpx
import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from sandgate_deepagents import SandgateError, SandgateSandbox

SERVER, TOKEN = os.environ["SANDGATE_SERVER"], os.environ["SANDGATE_TOKEN"]


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def inspect(backend):
    return httpx.get(f"{SERVER}/v1/sessions/{backend.id}", headers={"Authorization": f"Bearer {TOKEN}"})


@pytest.fixture
def backend():
    with SandgateSandbox(SERVER, TOKEN, scope={"user": "zoë@example.com"}, ttl=120) as backend:
        yield backend


def test_it_is_lazy_and_passes_scope_and_ttl(backend):
    assert inspect(backend).status_code == 404
    backend.execute("true")
    session = inspect(backend).json()
    assert (session["scope"], session["ttl_seconds"]) == ({"user": "zoë@example.com"}, 120)


def test_the_same_id_finds_the_sandbox_until_it_is_terminated():
    first, second = (SandgateSandbox(SERVER, TOKEN, session_id="team/a?b") for _ in range(2))
    first.execute("touch here")
    assert second.execute("ls").output == "here\n"
    second.terminate()
    second.terminate()
    assert first.execute("ls").output == ""


def test_odd_file_names_arrive_as_they_are(backend):
    path = "/workspace/é \"a\" 'b' 100% ?#.txt"
    assert backend.upload_files([(path, b"\xff")])[0].error is None
    assert backend.execute("printf %s /workspace/*").output == path
    assert backend.download_files([path])[0].content == b"\xff"


def test_a_denied_upload_gives_the_reason(backend):
    assert "protected-paths" in backend.upload_files([("/workspace/.cognition/a", b"")])[0].error


def test_a_command_is_given_up_at_its_time_limit(backend):
    assert backend.execute("sleep 60", timeout=1).exit_code == 124


def test_a_bad_credential_is_raised():
    with pytest.raises(SandgateError):
        SandgateSandbox(SERVER, "wrong").execute("true")


def test_an_agent_reads_results_and_denials(backend):
    calls = [
        ("write_file", {"file_path": "/workspace/a.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "python3 a.py"}),
        ("write_file", {"file_path": ".cognition/a", "content": "x"}),
    ]
    turns = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": str(i)}]) for i, (n, a) in enumerate(calls)]
    agent = create_deep_agent(model=ScriptedModel(messages=iter([*turns, AIMessage("done")])), backend=backend)
    messages = agent.invoke({"messages": [("user", "go")]})["messages"]
    _, ran, denied = (message.text for message in messages if message.type == "tool")
    assert "42" in ran
    assert "protected-paths" in denied
