"""Mistakes that only a real runtime in a real pod shows."""

import re


def failures(installation):
    report = installation.doctor()
    assert report.returncode == 1, report.stdout + report.stderr
    return report.stdout


def test_doctor_names_a_workspace_that_hides_the_runtimes_code(installation):
    installation.install(tenant={"workspace": "/app", "readySeconds": 5})

    report = failures(installation)

    assert re.search(r"FAIL.*no ready sandbox", report), report
    assert "the volume at /app hides the image's files" in report, report


def test_a_copy_of_the_images_files_lets_the_workspace_be_the_runtimes_folder(installation):
    installation.install({"sandbox": {"copyFromImage": ["home", "workspace"]}}, tenant={"workspace": "/app"})

    assert installation.session().run("touch notes; pwd; ls main.py notes")["stdout"] == "/app\nmain.py\nnotes\n"
    assert "Failed checks: 0" in installation.doctor().stdout


def test_doctor_names_a_runtime_with_a_shell_that_is_set_to_argv(installation):
    installation.install(tenant={"runtime": "argv"})

    assert "set `runtime: shell`" in failures(installation)
