"""Marks: what a policy remembers about a session."""

from concurrent.futures import ThreadPoolExecutor


def policies(message):
    rule = {"name": "installs", "program": "tee", "limit": 3, "message": message}
    return [{"name": "command-filter", "settings": {"rules": [rule]}}]


def test_a_limit_holds_across_replicas_races_a_restart_and_new_settings_and_replays(lab):
    replicas = [lab.serve({"policies": policies("Enough")}) for _ in range(2)]
    sessions = [replica.session("s") for replica in replicas]

    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(lambda number: sessions[number % 2].run("echo ran | tee -a runs"), range(10)))

    assert sorted(result["exit_code"] for result in results) == [0] * 3 + [126] * 7
    assert sessions[0].run("cat runs")["stdout"] == "ran\n" * 3
    replicas[0].stop()
    replicas[0].start()
    replicas[1].reconfigure({"policies": policies("No more")})
    replicas[1].wait_for_log("reloaded")
    assert [replica.session("s").run("tee a")["denial"]["rule"] for replica in replicas] == ["installs"] * 2
    assert replicas[0].session("other").run("tee a")["exit_code"] == 0

    for replica in replicas:
        replica.stop()
        replayed = lab.sandgate("policy", "replay", replica.audit_file, "--config", replica.config_file)
        assert replayed.returncode == 0, replayed.stdout + replayed.stderr


def test_a_request_that_changes_no_mark_makes_no_call_to_the_api_server(lab):
    session = lab.serve({"policies": policies("Enough")}).session()
    session.run("tee a")
    before = len(lab.api_requests("patch", "sandboxclaims"))

    assert all(session.run("echo plain")["exit_code"] == 0 for _ in range(5))

    assert len(lab.api_requests("patch", "sandboxclaims")) == before
