"""Whatever a real shell runs or writes is in the effects, or the effects say that something is hidden."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from support.scripts import Generator, observe, shapes

FOLLOWED, UNSEEN = shapes("followed"), shapes("unseen")


def each(chosen):
    generator = Generator(1, FOLLOWED)
    return sorted({generator.script(shape, depth=0) for shape in chosen for _ in range(4)})


def effects_of(sandgate, scripts):
    """A script that is refused as unparsable or too complex has none."""
    lines = "".join(json.dumps({"command": script}) + "\n" for script in scripts)
    result = sandgate("check", "--jsonl", "--effects", input=lines)
    assert result.returncode == 0, result.stderr
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    return [None if verdict.get("policy") == "sandgate" else verdict["effects"] for verdict in verdicts]


def is_followed(effects):
    return effects is not None and not effects["hidden"]


def missing(effects, observed):
    written = [file["path"] for file in effects["files"] if file["access"] == "write"]

    def is_reported(path):
        return any(path == known or fnmatchcase(path, known.replace("…", "*")) for known in written)

    stubs = observed.stubs - {run["program"] for run in effects["runs"]}
    return stubs | {path for path in observed.files if not is_reported(path)}


@pytest.fixture
def compare(sandgate, tmp_path):
    """Asserts soundness under both shells, and gives the scripts that were followed to the end."""

    def compare(scripts):
        pairs = zip(scripts, effects_of(sandgate, scripts), strict=True)
        followed = {script: effects for script, effects in pairs if is_followed(effects)}
        for shell in ("dash", "bash"):
            observed = dict(zip(followed, observe(list(followed), shell, tmp_path / shell), strict=True))
            assert any(seen.stubs for seen in observed.values())
            misses = {script: missing(followed[script], seen) for script, seen in observed.items()}
            assert {script: miss for script, miss in misses.items() if miss} == {}, shell
        return set(followed)

    return compare


def test_every_shape_does_something_under_some_shell(tmp_path):
    generator = Generator(1, FOLLOWED)
    scripts = [generator.script(shape, depth=0) for shape in FOLLOWED + UNSEEN]
    dash, bash = (observe(scripts, shell, tmp_path / shell) for shell in ("dash", "bash"))
    runs = zip(scripts, dash, bash, strict=True)
    assert [script for script, *seen in runs if not any(one.stubs or one.files for one in seen)] == []


def test_ordinary_shapes_are_followed(compare):
    scripts = each(FOLLOWED)
    assert set(scripts) - compare(scripts) == set()


def test_tricky_shapes_are_followed_or_hidden(compare):
    compare(each(UNSEEN))


def test_shapes_inside_each_other(compare):
    generator = Generator(2, FOLLOWED)
    outer = [shape for shape in FOLLOWED if any(hole in shape for hole in ("‹command›", "‹quoted›", "‹base64›"))]
    scripts = [generator.script(generator.random.choice(outer), depth=3) for _ in range(300)]
    assert len(compare(scripts)) > 0.95 * len(set(scripts))


def test_a_cd_that_may_fail(compare):
    moves = ["cd a", "cd missing", "cd /tmp/missing", "cd missing/..", "cd a b", "cd -x a", 'cd "$u/x"', "pushd a"]
    moves.append("cd /tmp > missing/log")
    uses = [
        "@; #",
        "@ && mk0; #",
        "@ && mk1 || #",
        "@ || mk0; #",
        "@ || exit; #",
        "@ || cd b; #",
        "mk0 && @; #",
        "! @ && #",
        "! @; #",
        "if @ && mk0; then #; else #; fi; #",
        "if ! @; then mk0; fi; #",
        "until @; do #; break; done",
        "for i in 1 2; do @; #; done",
        "for i in 1; do @ || continue; done; #",
        "f() { @; }; f; #",
        "f() { @ || return; }; f; #",
        "{ @; mk0; } && #",
        "eval '@'; #",
        "@; cd b; #",
        "@; cd /tmp; cd -; #",
        "@; @; @; @; @; #",
        '@; : > "$PWD/f"',
        "@; sh -c '#'",
        "set -e; @; #",
        "set -e; @ && mk0; #",
        "set -e; { @; #; } || mk0",
        "set -e; v=$(@; #)",
        "set -e; sh -c '@; #'",
        "mk1 && set -e; @; #",
    ]
    scripts = {use.replace("@", move).replace("#", "echo > f") for use in uses for move in moves}
    assert compare(sorted(scripts)) == scripts


def test_shapes_with_a_stray_character(compare):
    # flock's lock file is no redirect, and a path is not known once a stray command's output is part of it.
    chosen = [shape for shape in FOLLOWED + UNSEEN if "flock" not in shape and "> $(" not in shape]
    generator = Generator(3, [shape for shape in chosen if shape in FOLLOWED])
    scripts = [generator.mutated(generator.script(generator.random.choice(chosen), depth=1)) for _ in range(1000)]
    # These shells have no home for a bare `cd` to go to.
    assert len(compare([script for script in scripts if not re.search(r"cd\s*[<>;&|#\n]", script)])) > 300
