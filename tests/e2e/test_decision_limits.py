"""The limits on what the effects and the built-in policies work out. Past each, they assume the worst."""

import pytest

from support.policies import assert_rules, configure, verdicts


def test_the_values_of_a_variable(lab):
    def command(count):
        branches = "".join(f"{number}) x=p{number};; " for number in range(1, count))
        return f'x=p0; case "$1" in {branches}esac; $x'

    assert [verdict["rule"] for verdict in verdicts(lab, map(command, (8, 9)))] == [None, "hidden-code"]


def test_the_variables_with_several_values_in_one_command(lab):
    def command(names):
        choices = "".join(f"{name}=a; test -e {name} && {name}=b; " for name in names)
        return choices + "".join(f"${name}" for name in names)

    assert [verdict["rule"] for verdict in verdicts(lab, map(command, ("wxyz", "vwxyz")))] == [None, "hidden-code"]


def places_of_f(lab, command):
    (verdict,) = verdicts(lab, [f"{command}; touch f"], "--effects")
    return {file["path"].removesuffix("/f") for file in verdict["effects"]["files"] if file["path"].endswith("/f")}


def test_the_places_that_failing_cds_lead_to(lab):
    assert places_of_f(lab, "cd /a; cd /b; cd /c") == {"/workspace", "/a", "/b", "/c"}
    assert places_of_f(lab, "cd /a; cd /b; cd /c; cd /d") == {"/…", "/a", "/b", "/c", "/d"}


def test_the_files_touched_between_making_a_folder_and_entering_it(lab):
    assert places_of_f(lab, "mkdir /a; touch /t{1..14}; cd /a") == {"/a"}
    assert places_of_f(lab, "mkdir /a; touch /t{1..15}; cd /a") == {"/a", "/workspace"}


def test_a_pattern_with_braces(lab):
    def command(length):
        return f"rg --hidden -g '{'*.{py,r'.ljust(length - 1, 's')}}}' KEY"

    config = configure(lab, "protected-paths", {"unreadable": [".env"]})
    assert_rules(lab, config, {command(255): None, command(256): "recursive-read"})


@pytest.mark.parametrize(("length", "code"), [(500, 1), (501, 2)])
def test_a_rules_message(lab, length, code):
    config = configure(lab, "command-filter", {"rules": [{"name": "r", "program": "nc", "message": "é" * length}]})
    checked = lab.sandgate("check", "--config", config, "nc")
    assert checked.returncode == code
    assert "é" * 500 in checked.stdout if code == 1 else "500 characters" in checked.stderr
