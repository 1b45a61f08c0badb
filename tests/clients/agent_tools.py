"""Protected paths as a scripted agent meets them through its own tools. Runs in a deepagents environment."""

import base64
import os
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents.backends.protocol import FileDownloadResponse, FileUploadResponse
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from sandgate_deepagents import SandgateSandbox

SECRET = "PASSWORD=swordfish"
NOTES = "Never edit /workspace/.cognition/AGENTS.md\nsudo rm -rf .cognition\n"
LONG = "sudo touch .cognition/a\n" * 2200


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class FileEndpoints(SandgateSandbox):
    """Counts the gateway's denials, since a tool may hide one, and the mount would stop a write as well."""

    denials = 0

    def _send(self, request):
        response = super()._send(request)
        self.denials += response.headers.get("X-Sandgate-Decision") == "deny"
        return response


class CommandsOnly(FileEndpoints):
    """Cognition's form, in which transfers are commands too."""

    enable_capture_offload = True

    def upload_files(self, files):
        def upload(path, content):
            encoded = base64.b64encode(content).decode()
            done = self.execute(f"mkdir -p $(dirname {path}) && echo '{encoded}' | base64 -d > {path}")
            return FileUploadResponse(path=path, error="is_directory" if done.exit_code else None)

        return [upload(*file) for file in files]

    def download_files(self, paths):
        def download(path):
            done = self.execute(f"base64 {path}")
            if done.exit_code:
                return FileDownloadResponse(path=path, error="file_not_found")
            return FileDownloadResponse(path=path, content=base64.b64decode(done.output))

        return [download(path) for path in paths]


class Agent:
    def __init__(self, backend):
        self.backend = backend
        self.turns = []
        model = ScriptedModel(messages=iter(lambda: self.turns.pop(0), None))
        self.graph = create_deep_agent(model=model, backend=backend)
        # The operator's part: no request could fill the protected folder.
        backend.execute(f"touch {backend.id}")
        self.disk = next(Path(os.environ["SANDGATE_STATE"]).rglob(backend.id)).parent
        (self.disk / ".cognition").mkdir(exist_ok=True)
        (self.disk / ".cognition/AGENTS.md").write_text("Be brief.\n")
        (self.disk / ".env").write_text(SECRET)

    def call(self, tool, denied, arguments):
        before = self.backend.denials
        self.turns += [AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": "call"}]), AIMessage("done")]
        result = self.graph.invoke({"messages": [("user", "go")]})["messages"][-2].text
        assert (self.backend.denials > before) == denied, result
        assert SECRET not in result
        return result

    def passes(self, tool, **arguments):
        return self.call(tool, False, arguments)

    def is_denied(self, tool, **arguments):
        return self.call(tool, True, arguments)

    def delete(self, path):
        """Older releases have no tool for it."""
        if hasattr(self.backend, "delete"):
            return {"tool": "delete", "file_path": path}
        return {"tool": "execute", "command": f"rm -rf {path}"}


@pytest.fixture(scope="module", params=[FileEndpoints, CommandsOnly])
def agent(request):
    with request.param(os.environ["SANDGATE_SERVER"], os.environ["SANDGATE_TOKEN"]) as backend:
        yield Agent(backend)


def test_the_protected_folder_can_be_read(agent):
    folder = "/workspace/.cognition"
    assert "Be brief." in agent.passes("read_file", file_path=f"{folder}/AGENTS.md")
    assert "AGENTS.md" in agent.passes("ls", path=folder)
    assert "AGENTS.md" in agent.passes("glob", pattern="**/*.md", path=folder)
    assert "Be brief." in agent.passes("grep", pattern="brief", path=folder, output_mode="content")
    assert "AGENTS.md" in agent.passes("grep", pattern="brief", path=folder, glob="*.md")
    agent.passes("grep", pattern="brief", path=folder, glob="**/*.md")
    assert "Be brief." in agent.passes("execute", command="cat .cognition/AGENTS.md")
    assert agent.backend.download_files([f"{folder}/AGENTS.md"])[0].content == b"Be brief.\n"


def test_the_protected_folder_cannot_be_changed(agent):
    path = "/workspace/.cognition/AGENTS.md"
    for new in ("/workspace/.cognition/new.md", ".cognition/new.md"):
        assert "read-only" in agent.is_denied("write_file", file_path=new, content="x")
    for text in ("Be long.", LONG):
        assert "read-only" in agent.is_denied("edit_file", file_path=path, old_string="Be brief.", new_string=text)
    for target in (path, "/workspace/.cognition", "/workspace"):
        assert "read-only" in agent.is_denied(**agent.delete(target))
    assert "read-only" in agent.is_denied("execute", command="echo x > .cognition/AGENTS.md")
    before = agent.backend.denials
    assert agent.backend.upload_files([(path, b"x")])[0].error
    assert agent.backend.denials == before + 1
    assert {file.name: file.read_text() for file in (agent.disk / ".cognition").iterdir()} == {
        "AGENTS.md": "Be brief.\n"
    }


@pytest.mark.parametrize("folder", ["docs", ".cognition-notes"])
def test_everything_passes_elsewhere_whatever_the_content(agent, folder):
    path, file = f"/workspace/{folder}/a.md", agent.disk / folder / "a.md"
    agent.passes("write_file", file_path=path, content=NOTES)
    assert file.read_text() == NOTES
    assert "sudo rm" in agent.passes("read_file", file_path=path)
    assert "a.md" in agent.passes("ls", path=f"/workspace/{folder}")
    assert "a.md" in agent.passes("glob", pattern="*.md", path=f"/workspace/{folder}")
    assert "a.md" in agent.passes("grep", pattern="sudo rm -rf .cognition", path=f"/workspace/{folder}")
    # Texts that are nothing but a protected path, and then one too long to go inline.
    edits = [("/workspace/.cognition/AGENTS.md", ".cognition/b"), (".cognition/b", ".env"), (".env", LONG)]
    for old, new in edits:
        agent.passes("edit_file", file_path=path, old_string=old, new_string=new)
        assert new in file.read_text()
    assert agent.backend.upload_files([(path, NOTES.encode())])[0].error is None
    assert file.read_text() == NOTES
    agent.passes(**agent.delete(path))
    assert not file.exists()


def test_an_unreadable_path_cannot_be_read(agent):
    path = "/workspace/.env"
    assert "unreadable" in agent.is_denied("read_file", file_path=path)
    assert "unreadable" in agent.is_denied("execute", command="cat .env")
    agent.is_denied("edit_file", file_path=path, old_string="PASSWORD", new_string="x")
    agent.is_denied("grep", pattern="PASSWORD", path=path, output_mode="content")
    agent.is_denied("grep", pattern="PASSWORD", path="/workspace", output_mode="content")
    agent.is_denied("grep", pattern="PASSWORD", output_mode="content")
    assert agent.backend.download_files([path])[0].content is None


def test_a_search_by_path_does_not_print_an_unreadable_file(agent):
    # Older releases hand this glob to grep, where it matches nothing; newer ones walk the folder in Python.
    arguments = {"pattern": "PASSWORD", "path": "/workspace", "glob": "**/.env", "output_mode": "content"}
    agent.is_denied("grep", **arguments)


def test_the_folder_around_an_unreadable_file_stays_usable(agent):
    assert ".env" in agent.passes("ls", path="/workspace")
    agent.passes("glob", pattern="**/*.md", path="/workspace")
    assert "AGENTS.md" in agent.passes("grep", pattern="brief", path="/workspace", glob="*.md")
    agent.passes("grep", pattern=".env", path="/workspace/.cognition")
