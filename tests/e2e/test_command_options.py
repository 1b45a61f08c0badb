"""The fields of `/execute` beside `command`, the tenant's shell, and results as server-sent events."""

import json

import pytest

TEXT = """it's "$HOME" `id` \\n %s é"""


@pytest.fixture(scope="module", params=["shell", "argv", "dev"])
def session(request, module_lab):
    if request.param == "dev":
        return module_lab.dev().session()
    namespace = module_lab.new_namespace(runtime=request.param)
    return module_lab.serve(tenant={"namespace": namespace, "runtime": request.param}).session()


def run(session, **body):
    return session.post("/execute", json=body).raise_for_status().json()


def test_the_directory_variables_and_input_reach_the_command(session):
    session.run("mkdir -p 'a b'")

    result = run(session, command='printf "%s|%s|" "$PWD" "$A"; cat; exit 3', cwd="a b", env={"A": TEXT}, stdin=TEXT)

    assert result == {"stdout": f"/workspace/a b|{TEXT}|{TEXT}", "stderr": "", "exit_code": 3}


def test_nothing_runs_in_another_folder_when_the_directory_is_missing(session):
    result = run(session, command="touch ran", cwd="missing")

    assert result["exit_code"] != 0
    assert "missing" in result["stderr"]
    assert not session.exists("ran").json()["exists"]


@pytest.mark.parametrize(
    ("body", "policy"),
    [
        ({"command": "touch a", "cwd": ".cognition"}, "protected-paths"),
        ({"command": "sh", "stdin": "git push --force"}, "command-filter"),
        ({"command": "git push $HOW", "env": {"HOW": "--force"}}, "command-filter"),
        ({"command": "bash -c true", "env": {"BASH_ENV": "$(sudo id)"}}, "command-filter"),
    ],
)
def test_policies_see_the_directory_variables_and_input(session, body, policy):
    assert run(session, **body)["denial"]["policy"] == policy


def test_timeout_seconds_ends_the_wait_on_every_runtime(session):
    result = run(session, command="sleep 600", timeout_seconds=1)

    assert (result["exit_code"], result["timed_out"]) == (124, True)


@pytest.mark.parametrize(("command", "code"), [("echo a; exit 3", 3), ("git push --force", 126)])
def test_an_event_stream_ends_with_the_result(session, command, code):
    response = session.execute(command, headers={"Accept": "text/event-stream"})

    assert response.headers["Content-Type"] == "text/event-stream"
    name, data = response.text.removesuffix("\n\n").split("\n\n")[-1].split("\n")
    assert (name, json.loads(data.removeprefix("data: "))["exit_code"]) == ("event: result", code)


def test_a_tenant_can_choose_bash(lab):
    session = lab.serve(tenant={"shell": "bash"}).session()

    assert session.run("set -o pipefail; false | true")["exit_code"] == 1
