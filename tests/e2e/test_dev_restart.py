"""`sandgate dev` keeps sessions and their files across a restart."""

import time

import pytest

from support.wait import until


def folders(gateway):
    return list((gateway.state / "sandboxes").iterdir())


@pytest.mark.parametrize("arguments", [(), ("--no-isolation",)])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_session_keeps_its_files_scope_and_identity(dev, how, arguments):
    gateway = dev(*arguments)
    first = gateway.session("kept", headers={"X-Scope-user": "alice"}).execute("echo a > a; echo b > ~/b")
    before = gateway.client().get("/v1/sessions/kept").json()
    getattr(gateway, how)()
    gateway.start()

    second = gateway.session("kept").execute("cat a ~/b")
    assert second.json()["stdout"] == "a\nb\n"
    assert second.headers["X-Sandgate-Sandbox"] == first.headers["X-Sandgate-Sandbox"]
    assert gateway.client().get("/v1/sessions/kept").json() == before
    assert gateway.audit(type="session-ended") == []


def test_a_session_that_ended_or_expired_does_not_come_back(dev):
    gateway = dev()
    gateway.session("ended").run("touch a")
    gateway.session("expired", headers={"X-Session-TTL": "3"}).run("touch a")
    gateway.session("ended").end()
    gateway.kill()
    time.sleep(5)
    gateway.start()

    assert gateway.client().get("/v1/sessions").json() == {"sessions": []}
    until(lambda: not folders(gateway), "the sandboxes' files to go")
    assert gateway.wait_for_audit(type="session-ended", session="expired")[0]["reason"] == "expired"


def test_a_folder_with_no_claim_is_removed_and_one_with_a_damaged_claim_is_kept(dev):
    gateway = dev()
    gateway.session().run("touch a")
    gateway.stop()
    (damaged,) = folders(gateway)
    (damaged / ".claim.json").write_text("{")
    (gateway.state / "sandboxes/from-0.1.sandbox/workspace").mkdir(parents=True)
    gateway.start()

    assert folders(gateway) == [damaged]
    gateway.wait_for_log(f"cannot read the session in {damaged}")


def test_a_new_mount_follows_no_link_and_empties_no_file_from_before_the_restart(dev, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/diary").write_text("private")
    gateway = dev()
    gateway.session("a").run(f"ln -s {tmp_path} ~/link; echo mine > ~/notes.txt")
    gateway.stop()
    settings = {"readOnly": ["~/link/inner", "~/notes.txt"]}
    gateway.reconfigure({"policies": [{"name": "protected-paths", "settings": settings}]})
    gateway.start()

    assert gateway.session("a").run("ls ~/link/inner; cat ~/notes.txt") == {
        "stdout": "mine\n",
        "stderr": "",
        "exit_code": 0,
    }
