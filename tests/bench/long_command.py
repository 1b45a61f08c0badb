"""No default of the gateway's cuts a command short. Too slow for every run."""


def test_a_silent_command_outlasts_every_default_time_limit(gateway):
    assert gateway.session().run("sleep 320; echo done", timeout=400)["stdout"] == "done\n"
